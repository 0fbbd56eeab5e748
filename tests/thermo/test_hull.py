import numpy as np
import pytest
from ase import Atoms
from hypothesis import given
from hypothesis import strategies as st

from eform.structure.record import as_crystal
from eform.thermo import hull
from eform.thermo.hull import Hull
from eform.thermo.references.sources import open_reference


def crystal(formula):
    return as_crystal(Atoms(formula, cell=[9] * 3, pbc=True))


def hull_of(energies):
    rows = [
        {"id": f"row-{i}", "formula": crystal(formula).formula, "e_form": energy}
        for i, (formula, energy) in enumerate(energies)
    ]
    return Hull(open_reference(rows, reference_scale="mp2019"))


def test_a_case_worked_out_on_paper():
    reference = hull_of([("Li2O", -1.5), ("Li4O2", -2.0), ("LiO", -1.0), ("MgO", -3.0)])
    # LiO is three quarters Li2O and a quarter O, by atoms, so the hull lies at −1.5.
    stability = reference.stability(crystal("Li2O2"), -1.4)
    assert stability.distance == pytest.approx(0.1)
    assert stability.products == pytest.approx({"Li2O": 0.75, "O2": 0.25})
    assert stability.compounds == 2
    assert (stability.lowest_id, stability.above_lowest) == ("row-2", pytest.approx(-0.4))
    assert reference.stability(crystal("Li2O"), -1.9).lowest_id == "row-1"
    ternary = reference.stability(crystal("Li2MgO2"), -2.5)
    assert ternary.distance == pytest.approx(-0.1)
    assert (ternary.compounds, ternary.lowest_id, ternary.note) == (0, None, "")
    assert reference.stability(crystal("Mg"), 0.02).distance == pytest.approx(0.02)


def test_finds_compete_with_each_other_and_leave_the_reference_alone():
    alone = hull_of([("Li2O", -2.0), ("MgO", -3.0)])
    finds = [(crystal("Li2MgO2"), -2.5), (crystal("Li4Mg2O4"), -2.45), (crystal("LiMg"), -0.2)]
    joined = Hull(alone.reference, finds)
    assert [joined.stability(*find).distance for find in finds] == pytest.approx([0, 0.05, 0])
    assert joined.stability(crystal("LiMg3"), 0).distance == pytest.approx(0.1)
    assert alone.stability(*finds[0]).distance == pytest.approx(-0.1)


def test_a_listed_rival_with_no_energy_takes_the_rank_from_its_systems_alone():
    hull = hull_of([("NaCl", None), ("NaCl", -1.0), ("KCl", -2.2), ("K", None), ("NaF", -2.9)])
    for formula in ("NaCl", "Na2Cl", "NaKCl2"):
        stability = hull.stability(crystal(formula), -1.95)
        assert stability.note == "no rank, as its rival row-0 has no energy"
        assert np.isnan(stability.distance) and not stability.products
    assert hull.stability(crystal("KCl"), -2.1).distance == pytest.approx(0.1)
    assert hull.stability(crystal("MgOCl"), -1).no_rank == "the reference has no O, Mg at all"


@pytest.mark.parametrize(
    ("formula", "lacking"),
    [
        ("NaF", "F-Na compound"),
        ("NaKCl2", "Cl-K compound"),
        ("NaK", "K-Na compound"),
        ("CuAuCl", "Cl-Cu or Au-Cl compound"),
        ("CuAuK", "compound of K within Au-Cu-K"),
        ("NaLiCl2", None),
        ("Cu3Au", None),
    ],
)
def test_rivals_are_unknown_where_the_reference_has_not_looked(formula, lacking):
    hull = hull_of([("NaCl", -2.1), ("LiCl", -2.1), ("KF", -2.9), ("CuAu", -0.05)])
    stability = hull.stability(crystal(formula), -1.0)
    assert stability.unknown_rivals == (f"the reference has no {lacking}" if lacking else "")
    assert np.isfinite(stability.distance)


@given(st.integers(0, 10**6))
def test_many_elements_give_what_a_phase_diagram_gives(seed):
    rng, elements = np.random.default_rng(seed), [3, 8, 12, 14, 26]
    formulas = (rng.choice(elements, rng.integers(2, 9)) for _ in range(30))
    reference = hull_of((one, rng.uniform(-3, 0.5)) for one in formulas if len(set(one)) > 1)
    candidate = crystal(np.repeat(elements, rng.integers(1, 5, 5)))
    solved = reference.stability(candidate, -1.0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hull, "MAX_DIAGRAM_ELEMENTS", 5)
        drawn = reference.stability(candidate, -1.0)
    assert solved.distance == pytest.approx(drawn.distance, abs=1e-7)
    assert sum(solved.products.values()) == pytest.approx(1)
