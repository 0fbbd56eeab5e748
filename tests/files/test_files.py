import gzip
import json

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from pymatgen.io.ase import AseAtomsAdaptor
from pymatgen.io.cif import CifWriter
from support import random_crystal, salt

from eform.io import content
from eform.io.reader import read_file, read_one, read_paths
from eform.io.writer import write_structures
from eform.structure.record import as_crystal

CIF = """data_salt
_cell_length_a 5.640(2)
_cell_length_b 5.64
_cell_length_c 5.64
_cell_angle_alpha 90
_cell_angle_beta 90
_cell_angle_gamma 90
_symmetry_space_group_name_H-M 'F m -3 m'
loop_
_atom_site_label
_atom_site_type_symbol
_atom_site_fract_x
_atom_site_fract_y
_atom_site_fract_z
_atom_site_occupancy
Na1 Na1+ 0 0 0 1
Cl1 Cl1- 0.5 0.5 0.5 1.0
"""
POSCAR = """salt, 5.64 Å
2.82
0 1 1
1 0 1
1 1 0
Na_pv Cl
1 1
Selective dynamics
Cartesian
0 0 0 F F F
1 1 1 T T T

0 0 0
0 0 0
"""
EXTXYZ = """2
Lattice="0 2.82 2.82 2.82 0 2.82 2.82 2.82 0" Properties=species:S:1:pos:R:3 pbc="T T T"
Na 0 0 0
Cl 2.82 2.82 2.82
"""
SAMPLES = {"a.cif": CIF, "POSCAR": POSCAR, "a.extxyz": EXTXYZ}
RESAVES = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "latin-1": lambda text: text.encode("latin-1"),
    "upper": lambda text: text.upper().encode(),
    "lower": lambda text: text.lower().encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "spaces": lambda text: text.replace("\n", "  \n ").encode(),
    "no last newline": lambda text: text.strip().encode(),
}


def assert_same_crystal(found, expected):
    first, second = map(AseAtomsAdaptor.get_structure, (found, expected))
    assert first.matches(second, ltol=1e-3, stol=1e-3, angle_tol=0.1, scale=False)


def saved(folder, name, text):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("resave", RESAVES)
def test_a_resaved_file_reads_as_the_clean_one(tmp_path, name, resave):
    (tmp_path / name).write_bytes(RESAVES[resave](SAMPLES[name]))
    assert_same_crystal(read_one(tmp_path / name), salt())


@pytest.mark.parametrize("suffix", ["cif", "CIF.GZ", "extxyz", "json", "json.gz", "traj", "db.gz"])
def test_what_we_write_reads_back(tmp_path, suffix):
    structures = [random_crystal(seed) for seed in range(3)]
    write_structures(path := tmp_path / f"many@1.{suffix}", structures)
    entries = list(read_file(path))
    assert [entry.source for entry in entries] == [f"{path}#{n}" for n in (1, 2, 3)]
    for entry, atoms in zip(entries, structures, strict=True):
        assert_same_crystal(entry.atoms, atoms)


@pytest.mark.parametrize("element", ["Si", "Mg", "Bi"])
def test_pymatgens_symmetrised_cif(tmp_path, element):
    CifWriter(AseAtomsAdaptor.get_structure(bulk(element)), 0.01).write_file(tmp_path / "a.cif")
    assert_same_crystal(read_one(tmp_path / "a.cif"), bulk(element))


def test_ases_json_and_a_list_of_entries(tmp_path):
    ase.io.write(tmp_path / "ase.json", salt())
    assert_same_crystal(read_one(tmp_path / "ase.json"), salt())
    entry = {"@module": "os", "structure": AseAtomsAdaptor.get_structure(salt()).as_dict()}
    assert_same_crystal(read_one(saved(tmp_path, "a.json", json.dumps([entry]))), salt())


def test_a_block_of_citations_and_a_text_field_hold_no_structure(tmp_path):
    text = "data_global\n_publ_section_title\n;\ndata_in_text\n_cell_length_a 1\n;\n" + CIF
    assert_same_crystal(read_one(saved(tmp_path, "a.cif", text)), salt())


def test_an_origin_is_never_guessed(tmp_path):
    silicon = CIF.replace("F m -3 m", "F d -3 m").split("Na1")[0] + "Si1 Si 0 0 0 1\n"
    (entry,) = read_file(saved(tmp_path, "a.cif", silicon))
    assert "ambiguous" in str(entry.error)
    stated = silicon.replace("loop_", "_chemical_formula_sum Si\n_cell_formula_units_Z 8\nloop_")
    assert_same_crystal(read_one(saved(tmp_path, "b.cif", stated)), bulk("Si", a=5.64))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.cif", CIF.replace("0 0 0 1", "0 0 0 0.5\nK1 K 0 0 0 0.5"), "Na1/K1 is disordered"),
        ("a.cif", CIF.replace("0 0 0 1", "0 0 0 0.9"), "Na1 is disordered"),
        ("a.cif", CIF.replace("Na1+", "Qq"), "no known element"),
        ("a.cif", CIF.replace("_cell_length_b 5.64\n", ""), "no cell"),
        ("a.cif", CIF.replace(" 90", " 120"), "degenerate"),
        ("a.cif", "<html>Not found</html>", "no structure"),
        ("a.cif", "", "empty"),
        ("POSCAR", POSCAR.replace("Na_pv Cl\n", ""), "does not name its elements"),
        ("POSCAR", POSCAR.replace("1 1\nS", "1 9\nS"), "counts 10 atoms"),
        ("POSCAR", POSCAR.replace("1 1\nS", "1 900000000\nS"), "100,000"),
        ("POSCAR", POSCAR.replace("2.82", "0.282"), "too dense"),
        ("a.xyz", "1\n\nCu 0 0 0\n", "no cell"),
        ("a.xyz", EXTXYZ.replace("T T T", "T T F"), "not periodic"),
        ("a.xyz", EXTXYZ.replace("T T T", "T T F").lower(), "not periodic"),
        ("a.json", "{", "not a readable json"),
        ("a.db", "text", "not a readable db"),
        ("a.cif.gz", CIF, "cannot be read"),
        ("a.docx", CIF, "no known format"),
    ],
    ids=lambda value: value[:24],
)
def test_a_refusal_names_the_cause(tmp_path, name, text, cause):
    (entry,) = read_file(saved(tmp_path, name, text))
    assert entry.atoms is None
    assert cause in str(entry.error)


def test_the_size_limit_counts_unpacked_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(content, "MAX_FILE_BYTES", 10_000)
    (tmp_path / "a.cif.gz").write_bytes(gzip.compress(CIF.encode() + b" " * 10_000))
    (entry,) = read_file(tmp_path / "a.cif.gz")
    assert "more than 10,000 bytes" in str(entry.error)


def test_a_folder_gives_every_structure_despite_bad_ones(tmp_path):
    (tmp_path / "deep").mkdir()
    saved(tmp_path, "a.cif", CIF.replace("Na1+", "Qq") + CIF)
    for name in ("deep/CONTCAR", "notes.txt", "._a.cif"):
        saved(tmp_path, name, POSCAR)
    entries = list(read_paths([tmp_path, tmp_path / "absent.cif"]))
    names = [entry.source.removeprefix(f"{tmp_path}/") for entry in entries]
    assert names == ["a.cif#1", "a.cif#2", "deep/CONTCAR", "absent.cif"]
    np.testing.assert_equal([bool(entry.error) for entry in entries], [True, False, False, True])


def test_charge_states_of_one_element_may_share_a_site(tmp_path):
    text = CIF.replace("Na1 Na1+ 0 0 0 1", "Fe1 Fe2+ 0 0 0 0.5\nFe2 Fe3+ 0 0 0 0.5")
    structure = AseAtomsAdaptor.get_structure(salt())
    structure.replace_species({"Na": {"Fe2+": 0.5, "Fe3+": 0.5}})
    assert as_crystal(structure).formula == "FeCl"
    for path in (saved(tmp_path, "a.cif", text), saved(tmp_path, "a.json", structure.to_json())):
        assert as_crystal(read_one(path)).formula == "FeCl"
    (entry,) = read_file(saved(tmp_path, "a.cif", text.replace("0 0.5\nCl", "0 0.3\nCl")))
    assert "disordered (Fe 0.8)" in str(entry.error)


def test_a_volume_as_the_scale_keeps_a_left_handed_cell(tmp_path):
    text = POSCAR.replace("2.82\n0 1 1\n1 0 1", "-54\n1 0 1\n0 1 1")
    cell = read_one(saved(tmp_path, "POSCAR", text)).cell
    np.testing.assert_allclose(cell, [[3, 0, 3], [0, 3, 3], [3, 3, 0]])
