import numpy as np
import pytest
from ase import Atoms
from hypothesis import given
from hypothesis import strategies as st

from eform.data.table import CrystalTable, Row
from eform.structure.record import as_crystal
from eform.thermo import hull
from eform.thermo.hull import Hull


def crystal(formula):
    return as_crystal(Atoms(formula, cell=[9] * 3, pbc=True))


def hull_of(energies):
    rows = (Row(str(i), crystal(formula), e) for i, (formula, e) in enumerate(energies))
    return Hull(CrystalTable.from_rows(rows))


def test_a_case_worked_out_on_paper():
    reference = hull_of([("Li2O", -1.5), ("Li4O2", -2.0), ("LiO", -1.0), ("MgO", -3.0)])
    # LiO is three quarters Li2O and a quarter O, by atoms, so the hull lies at −1.5.
    stability = reference.stability(crystal("Li2O2"), -1.4)
    assert stability.distance == pytest.approx(0.1)
    assert stability.products == pytest.approx({"Li2O": 0.75, "O2": 0.25})
    assert stability.compounds == 2
    ternary = reference.stability(crystal("Li2MgO2"), -2.5)
    assert ternary.distance == pytest.approx(-0.1)
    assert ternary.compounds == 0
    assert reference.stability(crystal("Cu"), 0.02).distance == pytest.approx(0.02)


@given(st.integers(0, 10**6))
def test_many_elements_give_what_a_phase_diagram_gives(seed):
    rng, elements = np.random.default_rng(seed), [3, 8, 12, 14, 26]
    reference = hull_of(
        (rng.choice(elements, rng.integers(2, 9)), rng.uniform(-3, 0.5)) for _ in range(20)
    )
    candidate = crystal(np.repeat(elements, rng.integers(1, 5, 5)))
    solved = reference.stability(candidate, -1.0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hull, "MAX_DIAGRAM_ELEMENTS", 5)
        drawn = reference.stability(candidate, -1.0)
    assert solved.distance == pytest.approx(drawn.distance, abs=1e-7)
    assert sum(solved.products.values()) == pytest.approx(1)
