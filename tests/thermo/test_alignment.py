"""A reference's scale, and its way onto that of a screen."""

import numpy as np
import pandas as pd
import pytest
from ase.build import bulk
from pymatgen.analysis.compatibility import (
    ComputedEntry,
)
from pymatgen.analysis.phase_diagram import PhaseDiagram
from references import SALT, crystal, level, model_of
from support import salt, write_parquet

from eform import InputError
from eform.potential.scales import convert, elemental_energies
from eform.structure.record import as_crystal
from eform.thermo.hull import Hull
from eform.thermo.references.sources import open_reference

pytestmark = pytest.mark.filterwarnings("ignore", "error::UserWarning:eform")


def distance(reference, structure, energy):
    """Of a candidate whose energy a model gave on mp2019."""
    energy = convert(energy, structure, "mp2019", reference.screen_scale)
    return Hull(reference).stability(structure, energy).distance


def test_a_tables_scale_is_converted_or_refused():
    table = pd.DataFrame({"formula": ["NaCl"], "e_form": [-2.1]})
    older = convert(-2.1, SALT, "mp2020", "mp2019")
    assert abs(older + 2.1) > 0.004
    for stated in (
        open_reference(table, reference_scale="mp2020"),
        open_reference(table.assign(scale="mp2020").set_index("formula")),
        open_reference(
            table.rename(columns={"e_form": "e_form (MP2020)"}), label="e_form (MP2020)"
        ),
    ):
        assert (stated.scale, level(stated)) == ("mp2019", pytest.approx(older))
    for arguments, cause in (
        ((table,), "states no energy scale: state it with --reference-scale"),
        (({"NaCl": -2.1}, "mp2020"), "states no energy scale"),
        ((table, "total", None, "e_form", "total"), "are of formation"),
        ((table.assign(scale="mp2020"), "mp2019", None, "e_form", "mp2019"), "not mp2019"),
        ((table.assign(scale="r2scan"),), "its scale, r2scan, is not the model's"),
        ((table.assign(scale="mp2020"), "own"), "--reference-scale own"),
        ((table, "mp2019", None, "e_form", "pbe"), "must be one of"),
    ):
        with pytest.raises(InputError, match=cause):
            open_reference(*arguments)


def test_a_data_set_with_no_scale_is_refused_unless_the_model_learnt_from_it(tmp_path):
    path = write_parquet(tmp_path / "mine.parquet", [{"atoms": salt(), "e_form": -2.1}])
    other = write_parquet(tmp_path / "other.parquet", [{"atoms": salt(), "e_form": -2.0}])
    for scale in ("mp2019", "mp2020", "own"):
        assert level(open_reference(path, scale, model=model_of(scale, path))) == -2.1
        with pytest.raises(InputError, match=r"mine.parquet: .*--reference-scale"):
            open_reference(path, scale, model=model_of(scale, other))
    converted = open_reference(path, "mp2019", model=model_of("mp2020", path))
    assert level(converted) == pytest.approx(convert(-2.1, SALT, "mp2020", "mp2019"))


def test_a_data_set_that_was_learnt_as_total_energies_keeps_its_own_scale(tmp_path):
    path = write_parquet(tmp_path / "mine.parquet", [{"atoms": salt(), "e_form": -2.1}])
    for scale in ("mp2019", "mp2020"):
        model = model_of("total", path, labels_scale=scale)
        assert level(open_reference(path, scale, model=model)) == -2.1
        assert model.has_old_ytterbium == (scale == "mp2019")


def test_totals_learnt_from_formation_energies_keep_the_materials_projects_elements(corrected):
    model, distances = model_of("total", labels_scale="mp2019"), []
    for scale in ("mp2020", "total"):
        hull = Hull(open_reference(corrected, scale, model=model))
        distances.append(hull.stability(SALT, convert(-3.39, SALT, "total", scale)).distance)
    assert distances[0] == pytest.approx(distances[1])
    with pytest.raises(InputError, match="add --reference-scale total"):
        open_reference({"Na": -1.4, "NaCl": -3.4}, reference_scale="own", model=model)


def test_total_energies_of_whole_formulas_are_measured_from_their_own_elements(corrected):
    table = pd.DataFrame({"formula": ["Na", "Cl2", "NaCl"], "total_energy": [-1.4, -3.8, -6.8]})
    expected = PhaseDiagram(corrected).get_form_energy_per_atom(corrected[2])
    assert level(open_reference(table, "mp2020")) == pytest.approx(expected)
    hull = Hull(open_reference(table, "total", model=model_of("total")))
    assert hull.stability(crystal("Na3Cl"), -2.3).distance == pytest.approx(0.1)
    assert hull.formation_energy(SALT, -3.4) == pytest.approx(expected)


def test_a_hull_on_total_is_the_corrected_one():
    """Uncorrected, FeO with +U would lose to metallic iron without it."""
    known, oxide = {"Fe2O3": -1.9, "FeO": -1.7}, as_crystal(bulk("FeO", "rocksalt", 4.3))
    references = [
        open_reference(known, scale, reference_scale="mp2019", model=model_of("mp2019"))
        for scale in ("mp2020", "total")
    ]
    today, total = (distance(reference, oxide, -1.685) for reference in references)
    assert total == pytest.approx(today) == pytest.approx(0.015)


def elsewhere(*more):
    """Another code's totals, in which NaCl forms at -1.8 eV/atom."""
    energies = {"Na": -1300.0, "Cl2": -900.0, "NaCl": -1753.6, **dict(more)}
    return [ComputedEntry(*pair, parameters={"run_type": "GGA"}) for pair in energies.items()]


def test_another_codes_zero_is_measured_from_its_own_elements_or_refused():
    usual = model_of("mp2019")
    assert level(open_reference(elsewhere(), "mp2020", model=usual)) == pytest.approx(-2.107)
    rust = pd.DataFrame({"formula": ["Fe", "O2", "FeO"], "total_energy": [-3400, -860, -3832]})
    assert "another code" in Hull(open_reference(rust)).stability(crystal("FeO"), -1).no_rank
    for entries, scale, cause in (
        (elsewhere(), "total", "another zero .Na has -1300 .*--scale mp2020"),
        (elsewhere(("KCl", -1200.0)), "mp2020", "need an entry of pure K"),
        (elsewhere()[2:], "mp2020", "far from its elements"),
        ([ComputedEntry("NaCl", 50, parameters={"run_type": "GGA"})], "total", "far from its"),
    ):
        with pytest.raises(InputError, match=cause):
            open_reference(entries, scale, model=usual)


def test_a_model_of_another_codes_totals_is_compared_with_them_as_they_are(tmp_path):
    rows = [{"atoms": bulk("Na"), "e_form": -1300.0}, {"atoms": salt(), "e_form": -876.8}]
    path = write_parquet(tmp_path / "runs.parquet", rows)
    for reference in (
        open_reference(path, "total", model=model_of("total", path)),
        open_reference(path, "own", reference_scale="own"),
        open_reference(elsewhere()[::2], "total", reference_scale="own"),
    ):
        hull = Hull(reference)
        assert hull.stability(crystal("Na3Cl"), -1088.3).distance == pytest.approx(0.1)
        assert "no energy of pure Cl" in hull.stability(crystal("NaCl3"), -660).no_rank
    with pytest.raises(InputError, match="--reference-scale total"):
        open_reference(path, reference_scale="mp2019")


@pytest.mark.parametrize(
    ("potcar", "metal", "ranked"),
    [("Yb_2", -1.54, True), ("Yb_3", -4.48, False), (None, -1.54, True), (None, -4.48, False)],
)
def test_ytterbium_is_ranked_only_against_the_models_pseudopotential(potcar, metal, ranked):
    named = {"run_type": "GGA", "potcar_symbols": [f"PAW_PBE {potcar}"] if potcar else None}
    oxygen = elemental_energies()[8]
    energies = {"Yb": metal, "O": oxygen, "YbO": metal + oxygen - 6, "MgO": -12.0}
    entries = [ComputedEntry(*pair, parameters=named) for pair in energies.items()]
    for old in (True, False):
        model = model_of("mp2019" if old else "mp2020")
        hull = Hull(open_reference(entries, "mp2020", model=model))
        assert ("Yb_3" not in hull.stability(crystal("Yb2O3"), -2.7).no_rank) == (ranked == old)
        assert not hull.stability(crystal("MgO"), -3).no_rank


def test_a_table_on_mp2020_may_hold_either_ytterbium():
    for scale, ranked in (("mp2019", True), ("mp2020", False)):
        hull = Hull(open_reference({"YbO": -3.3}, reference_scale=scale))
        assert np.isfinite(hull.stability(crystal("YbO"), -3.3).distance) == ranked
