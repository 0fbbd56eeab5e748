"""A model that learnt total energies and knows the noble gases, from a table to a search."""

import warnings
from dataclasses import replace

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from support import ROOT, random_model, salt

import eform
from eform.potential.file import read_model, save_model
from eform.potential.model_source import ModelSource
from eform.potential.scales import element_offsets
from eform.potential.target import Target
from eform.relax.options import RelaxOptions
from eform.screening.job import open_job
from eform.screening.search.explore import Explorer
from eform.screening.search.target import formula_of
from eform.screening.settings import ScreenSettings
from eform.thermo.hull import Hull
from eform.thermo.references.sources import open_reference

REFERENCE = ROOT / "examples/reference.extxyz"


def as_totals(model, **changes):
    provenance = model.provenance | {"labels_scale": "mp2019"}
    target = Target("energy", scale="mixed")
    return eform.Predictor(
        replace(model, target=target, stated_scale="mp2020", provenance=provenance, **changes)
    )


@pytest.fixture(scope="module")
def totals():
    """For the alkali chlorides, it is `matbench` on another scale."""
    offsets = np.nan_to_num(element_offsets(np.array([11, 19, 17, 17]), "mp2019", "total"))
    return as_totals(read_model("matbench"), reference_energies=offsets)


@pytest.mark.parametrize("scale", [None, "mp2019", "total"])
def test_its_screen_is_that_of_a_model_of_formation_energies(totals, scale):
    (mixed := salt()).symbols[0] = "K"
    expected = eform.screen([salt(), mixed], REFERENCE, "matbench", scale or "mp2020")
    table = eform.screen([salt(), mixed], REFERENCE, totals, scale)
    for column in ("e_form", "hull_distance", "probability"):
        np.testing.assert_allclose(table[column], expected[column], atol=1e-5)


def dioxide(bond):
    return Atoms("ZnO2", [(2, 2, 2), (0, 0, 0), (bond, 0, 0)], cell=[4] * 3, pbc=True)


@pytest.mark.filterwarnings("ignore::eform.OutOfDomainWarning")
def test_a_search_compares_its_rough_ends_with_their_corrections(totals):
    options, structures = RelaxOptions(steps=0), [dioxide(1.45), dioxide(1.7)]
    with open_job(ModelSource(totals), ScreenSettings(relax=options)) as job:
        rows = job.evaluate(structures, options, "", rough=True)
    assert [row.e_form for row in rows] == pytest.approx(totals.predict(structures), abs=1e-5)


@pytest.mark.filterwarnings("ignore::eform.OutOfDomainWarning")
def test_a_bond_that_relaxed_to_the_limit_of_a_peroxides_widens_the_error_bar(totals):
    structures = {"a peroxide": dioxide(1.48), "at the limit": dioxide(1.56)}
    plain = eform.relax(structures, totals, "total", steps=0)["std"].to_numpy()
    screened = eform.screen(structures, REFERENCE, totals, relax=True, rattle=0, steps=0)
    for table in (eform.relax(structures, totals, steps=0), screened.sort_values("source")):
        added = table["std"].to_numpy() ** 2 - plain**2
        assert added == pytest.approx([0, (2 / 3 * (0.687 - 0.465) / 2) ** 2], abs=1e-5)


def test_noble_gases_are_screened_with_no_stray_warning(tmp_path):
    model = as_totals(random_model(), elements=list(range(1, 84)))
    known = [bulk("Ar"), bulk("Na"), bulk("NaAr", "rocksalt", 6.0)]
    for atoms in known:
        atoms.info.update(e_form=-0.1 * (len(atoms) - 1), scale="mp2020")
    ase.io.write(path := tmp_path / "known.extxyz", known)
    candidates = [bulk("Ar"), bulk("NaAr", "cesiumchloride", 4.0), bulk("He", "fcc", 4.2)]
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as raised:
        table = eform.screen(candidates, path, model, within=9, output=tmp_path / "out")
    said = [str(one.message) for one in raised if issubclass(one.category, UserWarning)]
    assert said == [model.why_no_std]
    rows = table.set_index("source")
    assert (rows.known["0"], rows.short_list["1"]) == (True, 1)
    assert rows.note["2"] == "no rank, as the reference has no He at all"


def nickel_with_oxygen(cubes, oxygens=1):
    holes = 1.76 * np.array([[1, 1, 1], [1, 0, 0]])[:oxygens]
    return bulk("Ni", "fcc", 3.52, cubic=True).repeat((cubes, 1, 1)) + Atoms(f"O{oxygens}", holes)


def test_only_an_oxide_gets_the_cost_of_hubbards_u(totals):
    structures = [nickel_with_oxygen(3), nickel_with_oxygen(1), nickel_with_oxygen(1, 2)]
    with pytest.warns(eform.OutOfDomainWarning, match="partly oxidised"):
        own, total, formation = (
            eform.predict(structures, totals, scale) for scale in ("own", "total", None)
        )
    assert list(total.e_form - own.e_form) == pytest.approx([0, 0, 4 * 2.541 / 6])
    nickel, oxygen = 5.7801, 4.9480 - 0.687
    expected = [(n * nickel + oxygen) / (n + 1) for n in (12, 4, 2)]
    assert list(formation.e_form - own.e_form) == pytest.approx(expected, abs=1e-4)
    assert list(total.note.str.contains("partly oxidised")) == [True, True, False]
    assert (total["std"][:2] >= 0.15).all()
    with pytest.warns(eform.OutOfDomainWarning):
        energies = [eform.Calculator(totals).get_potential_energy(a) / len(a) for a in structures]
    assert energies == pytest.approx(list(total.e_form))


def test_an_ensemble_does_not_average_it_with_energies_of_no_known_zero(totals, tmp_path):
    save_model(totals.model, tmp_path / "totals")
    save_model(replace(read_model("matbench"), target=Target(scale="own")), tmp_path / "own")
    with pytest.raises(eform.InputError, match="cannot average"):
        eform.load([tmp_path / "totals", tmp_path / "own"])


@pytest.mark.filterwarnings("ignore::eform.OutOfDomainWarning")
@pytest.mark.parametrize("scale", [None, "total", "own"])
def test_a_partly_oxidised_metal_gets_no_rank(totals, scale):
    structures = [nickel_with_oxygen(3), nickel_with_oxygen(1), nickel_with_oxygen(1, 2)]
    table = eform.screen(structures, {"NiO": -1.2}, totals, scale, reference_scale="mp2020")
    distances = table.sort_values("source").hull_distance
    expected = totals.predict(structures[2])[0] + 1.2 * 2 / 3
    assert list(distances) == pytest.approx([np.nan, np.nan, expected], nan_ok=True)


def test_a_search_follows_no_partly_oxidised_metal(totals):
    hull = Hull(open_reference({"NiO": -1.2}, "mp2020", reference_scale="mp2020"))
    structures = [nickel_with_oxygen(1), nickel_with_oxygen(1, 2)]
    with open_job(ModelSource(totals), ScreenSettings()) as job:
        rows = job.evaluate(structures, None, "", rough=True)
        found = {formula_of(row.crystal.numbers.tolist()): [row] for row in rows}
        assert list(Explorer(job, hull, 24, 0)._distances(found)) == [(8, 28, 28)]
