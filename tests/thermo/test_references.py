import gzip
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from ase import Atoms
from ase.build import bulk
from ase.io import write
from materials_project_mock import DATABASE, materials_project
from pymatgen.analysis.compatibility import (
    ComputedEntry,
    ComputedStructureEntry,
    MaterialsProject2020Compatibility,
)
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.io.ase import AseAtomsAdaptor
from support import FIXTURES, salt, toy_rows, write_parquet

from eform import InputError
from eform.data import sources
from eform.data.settings import DataSettings
from eform.potential.model import Model
from eform.potential.named import file_hash
from eform.potential.scales import convert, elemental_energies
from eform.potential.target import Target
from eform.structure.record import as_crystal
from eform.thermo.hull import Hull
from eform.thermo.references.sources import open_reference

pytestmark = pytest.mark.filterwarnings("ignore", "error::UserWarning:eform")
SALT = as_crystal(salt())
SYSTEMS = [(11, 17), (8, 26)]


def crystal(formula):
    return as_crystal(Atoms(formula, cell=[9] * 3, pbc=True))


def level(reference, formula="NaCl"):
    """The hull's energy at a formula."""
    return -Hull(reference).stability(crystal(formula), 0.0).distance


def model_of(scale, learnt=None, **provenance):
    if learnt:
        data = sources.open_data(DataSettings("file", str(learnt), "e_form"))
        provenance["data"] = data.provenance
    return Model(None, None, [], provenance, target=Target(scale=scale))


def distance(reference, structure, energy):
    """Of a candidate whose energy a model gave on mp2019."""
    energy = convert(energy, structure, "mp2019", reference.screen_scale)
    return Hull(reference).stability(structure, energy).distance


def raw_entries():
    def entry(name, atoms, energy, run_type="GGA", **hubbards):
        structure = AseAtomsAdaptor.get_structure(atoms)
        parameters = {"run_type": run_type, "hubbards": hubbards}
        return ComputedStructureEntry(
            structure, energy * len(atoms), parameters=parameters, entry_id=name
        )

    return [
        entry("mp-1", bulk("Na"), -1.4),
        entry("mp-2", bulk("Cl", "sc", 3), -1.9),
        entry("mp-3", bulk("NaCl", "rocksalt", 5.64), -3.4),
        entry("mp-4", bulk("Fe"), -8.4),
        entry("mp-5", bulk("O", "sc", 3), -4.9),
        entry("mp-6", bulk("FeO", "rocksalt", 4.3), -6.6, "GGA+U", Fe=5.3),
    ]


@pytest.fixture(scope="module")
def corrected():
    return MaterialsProject2020Compatibility(check_potcar=False).process_entries(raw_entries())


@pytest.mark.parametrize(
    "content",
    [
        b"formula,e_form\nNaCl,-2.1\nNa,0\n",
        b"NaCl,-2.1\nNa,0\n",
        b"# formula energy\nNa4Cl4   -2.1\n\n",
        b"My formula, and energy\n,Formula,Energy,band_gap\n0,Na1 Cl1,-2.1,5\n1,K3Cl,,0\n",
        "\ufeffsep=;\r\nComposition;Formation energy (eV/atom)\r\nNa₂Cl₂;−2,1\r\n;\r\n".encode(),
        "pretty_formula\tformation_energy_per_atom\nNa0.5Cl0.5\t-2.1\n".encode("utf-16"),
        b'"formula","e_form (eV/f.u.)"\n"(NaCl)2","-8.4"\n',
    ],
)
def test_a_table_as_people_save_it(tmp_path, content):
    (tmp_path / "known.CSV").write_bytes(content)
    reference = open_reference(tmp_path / "known.CSV", "mp2019", SYSTEMS, reference_scale="mp2019")
    assert level(reference) == pytest.approx(-2.1)
    assert reference.rows_like(SALT) == [0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("formula,e_form\nNaCl,-2\nsalt,-2\n", "row 3: 'salt' is not a chemical formula"),
        ("formula,e_form\nXx2O,-2\n", "row 2: 'Xx2O' is not a chemical formula"),
        ("formula,e_form\nNaCl,low\n", "row 2: the energy 'low' is not a number"),
        ("formula,e_form\nNaCl,-2,1\n", "row 2: it has 3 columns"),
        ("formula,e_form\nNa99999999999Cl,-2\n", "row 2: a formula must hold"),
        ("formula,gap\nNaCl,5\n", "--label"),
        ("formula,e_form (kJ/mol)\nNaCl,-4\n", "must be in eV/atom"),
        ("formula,energy\nNaCl,-3.4\nNa,-1.3\n", "Na has -1.3.*--reference-scale total"),
        ("formula,e_form\nAl2O3,-17.1\n", "no formation energy"),
        ("formula,e_form,scale\nNaCl,-2,mp2019\nKCl,-2,mp2020\n", "mixes the scales"),
        ("formula,e_form\n", "no rows"),
    ],
)
def test_a_bad_table_names_its_file_and_fault(tmp_path, text, cause):
    (tmp_path / "known.csv").write_text(text)
    with pytest.raises(InputError, match=f"known.csv: .*{cause}"):
        open_reference(tmp_path / "known.csv", reference_scale="mp2019")


@pytest.mark.parametrize("blank", ["", "NaN", "#N/A", "-"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_blank_energy_is_a_missing_rival_wherever_its_row_stands(tmp_path, blank, order):
    rows = [f"NaCl,{blank}", "Na3Cl,-0.5", "KCl,-2.2"][::order]
    (path := tmp_path / "known.csv").write_text("\n".join(["formula,e_form_mp2020", *rows]))
    hull = Hull(open_reference(path, "mp2020"))
    assert hull.stability(SALT, -1.95).no_rank == "its rival NaCl has no energy"
    assert hull.stability(crystal("KCl"), -2.1).distance == pytest.approx(0.1)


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


def test_only_the_gga_rows_of_an_export_are_on_mp2020():
    rows = [
        ("mp-1", "NaCl", -2.1, "GGA_GGA+U"),
        ("mp-1", "NaCl", -2.5, "R2SCAN"),
        ("mp-2", "KCl", -2.0, "GGA_GGA+U"),
        ("mp-3", "KCl", -2.3, "GGA_GGA+U_R2SCAN"),
    ]
    columns = ["material_id", "formula_pretty", "formation_energy_per_atom", "thermo_type"]
    export = pd.DataFrame(rows, columns=columns)
    reference = open_reference(export, "mp2020")
    assert level(reference) == pytest.approx(-2.1)
    assert "mp-3 is GGA_GGA+U_R2SCAN" in Hull(reference).stability(crystal("KCl"), -2).no_rank
    for table in (export[columns[:3]], export.assign(thermo_type="r2SCAN")):
        with pytest.raises(InputError, match="thermo_types"):
            open_reference(table, "mp2020")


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


@pytest.mark.parametrize("name", ["demo", "mp", "matbench"])
def test_a_folder_with_a_built_in_name_is_never_passed_over(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()
    write(tmp_path / name / "rock.cif", salt())
    (tmp_path / name / "id_prop.csv").write_text("rock,-2.1\n")
    with pytest.raises(InputError, match=f"write ./{name} .* builtin:{name}"):
        open_reference(name)
    assert level(open_reference(f"./{name}", reference_scale="mp2019")) == pytest.approx(-2.1)
    if name == "demo":
        assert "matcalc" in open_reference("builtin:demo").name


def test_rows_can_be_taken_out_of_an_open_reference(corrected):
    blank = ComputedEntry("Fe2O3", -33, parameters={"run_type": "GGA"}, entry_id="plain")
    reference = open_reference([*corrected, blank], "mp2020")
    fewer = open_reference(reference.without(np.arange(7) == 2), "mp2020")
    assert (level(fewer), fewer.rows_like(SALT), fewer.crystal(4).formula) == (0, [], "FeO")
    assert list(fewer.sizes) == [1, 1, 1, 1, 2, 0]
    assert "plain is GGA, where" in Hull(fewer).stability(crystal("FeO"), -1).no_rank


def test_entries_give_pymatgens_hull_however_they_are_held(tmp_path, corrected):
    diagram, records = PhaseDiagram(corrected), [entry.as_dict() for entry in corrected]
    records[2]["energy_adjustments"][0]["uncertainty_per_atom"] = float("nan")
    (tmp_path / "list.json").write_text(json.dumps(records), encoding="utf-16")
    (tmp_path / "set.json.gz").write_bytes(gzip.compress(json.dumps({"entries": records}).encode()))
    (tmp_path / "lines.jsonl").write_text("\n".join(map(json.dumps, records)))
    (tmp_path / "array.jsonl").write_text(json.dumps(records, indent=1))
    half_raw = [*corrected[:5], raw_entries()[5]]
    for held in (*tmp_path.iterdir(), corrected, diagram, raw_entries(), half_raw):
        reference = open_reference(held, "mp2020", SYSTEMS)
        for entry in (corrected[2], corrected[5]):
            expected = diagram.get_form_energy_per_atom(entry)
            assert level(reference, entry.reduced_formula) == pytest.approx(expected)
        (row,) = reference.rows_like(SALT)
        assert (reference.ids[row], len(reference.crystal(row))) == ("mp-3", 2)
    today = diagram.get_form_energy_per_atom(corrected[2])
    older = convert(today, SALT, "mp2020", "mp2019")
    assert level(open_reference(corrected, "mp2019", SYSTEMS)) == pytest.approx(older)
    hull = Hull(open_reference(corrected, "total", SYSTEMS))
    assert hull.stability(SALT, -3.4).distance == pytest.approx(0)


def test_another_functional_is_refused_unless_its_material_has_a_gga_entry_too(corrected):
    def scan(name):
        return ComputedEntry("NaCl", -20, parameters={"run_type": "r2SCAN"}, entry_id=name)

    assert len(open_reference([*corrected, scan("mp-3-r2SCAN")], "mp2020").ids) == len(corrected)
    for name in ("mp-9-r2SCAN", None):
        with pytest.raises(InputError, match=r"are R2SCAN.*thermo_types"):
            open_reference([*corrected, scan(name)], "mp2020")


def test_an_entry_with_another_u_is_a_missing_rival(corrected):
    parameters = {"run_type": "GGA+U", "hubbards": {"Fe": 4.0, "O": 0}}
    reference = open_reference([*corrected, ComputedEntry("Fe2O3", -34, parameters=parameters)])
    assert "has U = {'Fe': 4.0}" in Hull(reference).stability(crystal("FeO"), -1).no_rank


def test_bare_entries_are_taken_as_a_phase_diagram_takes_them():
    totals = [PDEntry("Na", -1), PDEntry("Cl2", -4), PDEntry("Na2Cl2", -14)]
    for entries in (totals, [PDEntry("NaCl", -4)]):
        assert level(open_reference(entries, reference_scale="mp2019")) == pytest.approx(-2)
        with pytest.raises(InputError, match="states no energy scale"):
            open_reference(entries)
    with pytest.raises(InputError, match="need an entry of pure Cl"):
        open_reference(totals[::2], reference_scale="mp2019")


@pytest.mark.parametrize("text", ["[" * 200_000, '[{"energy": 1, "compo', "[]", "[1, 2]"])
def test_damaged_json_gets_one_line(tmp_path, text):
    (tmp_path / "entries.json").write_text(text)
    with pytest.raises(InputError, match=r"entries.json: it (is truncated|holds neither)"):
        open_reference(tmp_path / "entries.json")


def test_a_data_set_keeps_its_structures_and_a_known_one_is_converted(tmp_path, monkeypatch):
    atoms = salt()
    atoms.info.update(id="rock", e_form=-2.1)
    write(tmp_path / "known.extxyz", atoms)
    write(tmp_path / "rock.cif", atoms)
    (tmp_path / "listed.csv").write_text("id,formula,e_form\nrock,NaCl,-2.1\n")
    for name in ("known.extxyz", "listed.csv"):
        reference = open_reference(tmp_path / name, reference_scale="mp2019")
        assert (level(reference), len(reference.crystal(0))) == (pytest.approx(-2.1), 8)
    path = write_parquet(tmp_path / "toy.parquet", toy_rows(40))
    monkeypatch.setitem(sources.KNOWN_FILES, file_hash(path), "rebuilt Matbench")
    older, today = (open_reference(path, scale, [(11, 17)]) for scale in ("mp2019", "mp2020"))
    assert level(today) == pytest.approx(convert(level(older), SALT, "mp2019", "mp2020"))
    assert np.isfinite(today.energies).sum() == len(today.rows_like(SALT)) < 40


@pytest.mark.parametrize("scale", ["mp2020", "total"])
def test_our_own_outputs_are_taken_on_the_scale_that_they_name(tmp_path, scale):
    atoms, energy = salt(), convert(-2.1, SALT, "mp2019", scale)
    atoms.info.update(e_form=energy, scale=scale)
    write(path := tmp_path / "relaxed.extxyz", atoms)
    table = pd.DataFrame({"formula": ["NaCl"], "e_form": [energy]})
    table.attrs["scale"] = scale
    for held in (path, table, table.assign(scale=scale)):
        assert level(open_reference(held, "mp2019")) == pytest.approx(-2.1)
    atoms.info["scale"] = "mp2019"
    write(path, atoms, append=True)
    with pytest.raises(InputError, match="mixes the scales"):
        open_reference(path)


def test_the_energy_of_a_structure_file_is_the_whole_cells(tmp_path):
    atoms = salt()
    atoms.info["energy"] = 8 * convert(-2.1, SALT, "mp2019", "total")
    write(path := tmp_path / "runs.extxyz", atoms)
    reference = open_reference(path, label="energy", reference_scale="total")
    assert level(reference) == pytest.approx(-2.1)
    learnt = sources.open_data(DataSettings("file", str(path), None, frames=True))
    (model := model_of("total")).provenance["data"] = learnt.provenance
    assert level(open_reference(path, label="energy", model=model)) == pytest.approx(-2.1)


def test_a_list_of_another_property_is_no_reference(tmp_path):
    write(tmp_path / "rock.cif", salt())
    (tmp_path / "id_prop.csv").write_text("id,band_gap\nrock,5.1\n")
    with pytest.raises(InputError, match="band_gap, which is no energy"):
        open_reference(tmp_path, reference_scale="mp2019")


def thermo_documents(entries):
    return [
        {
            "material_id": entry.entry_id,
            "chemsys": entry.composition.chemical_system,
            "thermo_type": "GGA_GGA+U",
            "deprecated": False,
            "energy_type": entry.parameters["run_type"],
            "entries": {entry.parameters["run_type"]: entry.as_dict()},
        }
        for entry in entries
    ]


def test_the_materials_project_is_asked_once_for_each_system(monkeypatch, empty_cache, corrected):
    expected = PhaseDiagram(corrected).get_form_energy_per_atom(corrected[2])
    documents = thermo_documents(corrected)
    documents.append(documents[2] | {"material_id": "mp-7", "deprecated": True})
    with materials_project(monkeypatch, thermo=documents) as service:
        reference = open_reference("mp", "mp2020", [(11, 17)])
        assert level(reference) == pytest.approx(expected)
        assert sorted(reference.ids) == ["mp-1", "mp-2", "mp-3"]
        assert DATABASE in reference.name
        service.requests.clear()
        open_reference("mp", "mp2020", SYSTEMS)
        assert "Fe-O" in service.requests[0] and "Na" not in "".join(service.requests)
        service.requests.clear()
        monkeypatch.delenv("MP_API_KEY")
        assert len(open_reference("mp", "total", SYSTEMS).ids) == 6
        assert not service.requests
        with pytest.raises(InputError, match="MP_API_KEY"):
            open_reference("mp", "mp2020", [(3, 8)])


def test_a_frozen_query_opens(empty_cache):
    stored = FIXTURES / "format_1" / "materials_project_systems"
    shutil.copytree(stored, empty_cache / "materials_project" / "systems")
    reference = open_reference("mp", "mp2020", [(11, 17)])
    assert level(reference) == pytest.approx(-3.4 + (1.4 + 1.9 - 0.614) / 2)
