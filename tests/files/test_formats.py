import re
import subprocess
import sys

import ase.db
import numpy as np
import pytest
from ase.build import bulk
from ase.units import Bohr
from pymatgen.core import Structure
from pymatgen.io.pwscf import PWInput
from sample_files import (
    CELL,
    OUTPUTS,
    POSCAR,
    assert_caesium_bromide,
    outcar,
)

from eform.errors import InputError
from eform.io.fixed import fixed_flags
from eform.io.reader import read_file, read_one

PW_INPUT = """&system
  ibrav={}, nat=2, ntyp=2
/
ATOMIC_SPECIES
Cs 132.9 Cs.upf
Br 79.9 Br.upf
atomic_positions {{crystal}}
Cs 0 0 0 0 0 1
  ! the anion
Br 1/2 0.5 0.5
K_POINTS gamma
"""
RES = """TITL salt
REM C 1 0 0 0
CELL 0.71073 5.6 5.6 5.6 90 90 90
ZERR 4 0 0 0 0 0 0
LATT 4
SYMM -X, -Y, Z
SFAC NA CL
UNIT 4 4
FVAR 1.0
NA1 1 10.0 10.0 10.0 10.25 0.02 =
   0.02 0.02 0 0 0
CL1 2 0.5 0.5 0.5 10.25 0.02
HKLF 4
END
Q1 1 0.2 0.2 0.2 11.0 0.05
"""


@pytest.mark.parametrize(
    "text",
    [
        CELL + "1 1\nDirect\n0 0 0 Cs\n.5 .5 .5 Br\n",
        CELL.replace("title", "Br Cs") + "1 1\nDirect\n0 0 0 ! Cs1\n.5 .5 .5 # Br1\n",
        CELL.replace("title", "") + "1 1\nSelective\nDirect\n0 0 0 T T T Cs+\n.5 .5 .5 F F F Br-\n",
        CELL.replace("title", "Cs Br") + "1 1\nDirect\n0 0 0 F F F\n.5 .5 .5 F F F\n",
        POSCAR.replace("1.0", "-64").replace(".5 .5", "5.0D-1 .5"),
        POSCAR.replace("1.0\n4", "2 1 1\n2").replace("Direct\n0 0 0\n.5 .5 .5", "C\n0 0 0\n1 2 2"),
        POSCAR + " \n0.01 0 0\n-0.01 0 0\n",
        POSCAR + "0 0 0\n0 0 0\n",
        POSCAR + "Lattice velocities and vectors\n1\n" + "0.0 0.0 0.0\n" * 6,
        POSCAR.replace("Cs Br", "Cs1 Br2").replace("title", "title\n# a comment"),
    ],
)
def test_poscars(saved, text):
    assert_caesium_bromide(read_one(saved("POSCAR", text)))


def test_joined_poscars_give_every_structure(saved):
    text = "".join(POSCAR.replace("Cs", metal) for metal in ("K", "Rb", "Cs"))
    found = [str(entry.atoms.symbols) for entry in read_file(saved("gatheredPOSCARS", text))]
    assert found == ["KBr", "RbBr", "CsBr"]


@pytest.mark.parametrize("groups", [20, 21, 40, 43])
def test_vasp_wraps_its_groups(saved, groups):
    def wrapped(words):
        return "".join(" ".join(words[i : i + 20]) + "\n" for i in range(0, groups, 20))

    symbols = (["K", "F"] * groups)[:groups]
    text = CELL.replace("4 0 0", "120 0 0") + wrapped(symbols) + wrapped(["1"] * groups)
    text += "Direct\n" + "".join(f"{i / groups} 0 0\n" for i in range(groups))
    assert list(read_one(saved("CONTCAR", text)).symbols) == symbols


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("POSCAR", CELL + "2\nDirect\n0 0 0 Cs\n.5 .5 .5 Br\n", "Br and Cs under one count"),
        ("POSCAR", POSCAR.replace("Direct", "S\nDirect"), "atom 1 needs three flags"),
        ("POSCAR", POSCAR + ".5 0 0\n", "counts 2 atoms, but gives more"),
        ("POSCAR", POSCAR + ".5 0 0\n0 .5 .5\n", "counts 2 atoms, but gives more"),
        ("md.vasp", POSCAR + "Direct configuration= 2\n0 0 0\n.4 .5 .5\n", "XDATCAR"),
        ("a.res", RES.replace("0.5 10.25", "0.5 10.2"), "CL1 is disordered"),
        ("a.res", RES.replace("UNIT 4 4", "UNIT 4 8"), "Cl4Na4, but UNIT says Cl8Na4"),
        ("a.res", RES.replace("90 90 90", "99 90 90"), "contradicts"),
        ("a.pwi", PW_INPUT.format("1, A=4").replace("nat=2", "nat=1"), "counts 1 atoms"),
        ("a.pwi", PW_INPUT.format("4, A=4"), "needs celldm.3."),
        ("a.pwi", PW_INPUT.format("1, A=4") + "CELL_PARAMETERS bohr\n", "two cells"),
        ("OUTCAR", outcar().split("  FREE")[0], "no finished ionic step"),
        ("a.zip", "text", "cannot be read"),
        ("slurm.out", "text", "no known format"),
    ],
    ids=lambda value: value[:12],
)
def test_refusals(saved, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read_one(saved(name, text))


def test_res_has_symmetry_and_may_hold_many(saved):
    first, second = read_file(saved("a.res", RES + RES.replace("NA CL", "K+ Cl1-")))
    assert (first.atoms.symbols.formula, second.atoms.symbols.formula) == ("Na4Cl4", "K4Cl4")
    assert np.sort(first.atoms.get_all_distances(mic=True))[:, 1] == pytest.approx(2.8)


def test_espresso_input(saved):
    atoms = read_one(saved("scf.in", PW_INPUT.format(f"1, celldm(1)={4 / Bohr}")))
    assert_caesium_bromide(atoms)
    assert fixed_flags(atoms, cartesian=True)[0].tolist() == [[True, True, False], [False] * 3]
    card = "CELL_PARAMETERS alat\n1 0 0\n0 1 0\n0 0 1\n"
    assert_caesium_bromide(read_one(saved("a.pwi", PW_INPUT.format("0, A=4") + card)))


def test_a_namelist_needs_no_commas_and_may_start_on_its_first_line(saved):
    control = """&control title='a = 5!' outdir="./tmp" /\n"""
    text = PW_INPUT.format("0").replace(",", "").replace("&system", f"&system celldm(1)={4 / Bohr}")
    card = "CELL_PARAMETERS\n1 0 0\n0 1 0\n0 0 1\n"
    assert_caesium_bromide(read_one(saved("a.pwi", control + text + card)))


@pytest.mark.parametrize(
    ("lattice", "cell"),
    [
        ("2, A=8", [32**0.5] * 3 + [60] * 3),
        ("-3, A=8", [48**0.5] * 3 + [109.4712] * 3),
        ("4, A=4, C=6", [4, 4, 6, 90, 90, 120]),
        ("5, A=5, cosAB=0.5", [5, 5, 5, 60, 60, 60]),
        ("-5, A=5, cosAB=0.5", [5, 5, 5, 60, 60, 60]),
        ("9, A=6, B=8, C=7", [5, 5, 7, 90, 90, 73.7398]),
        ("-12, A=4, B=5, C=6, cosAC=-0.5", [4, 5, 6, 90, 120, 90]),
        ("14, A=4, B=5, C=6, cosBC=0.5, cosAC=0, cosAB=-0.5", [4, 5, 6, 60, 90, 120]),
    ],
)
def test_espressos_lattices(saved, lattice, cell):
    found = read_one(saved("a.pwi", PW_INPUT.format(lattice))).cell.cellpar()
    assert found == pytest.approx(cell, abs=1e-4)


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_run_gives_its_last_step_or_all_with_their_results(saved, name, caplog):
    assert_caesium_bromide(read_one(saved(name, re.sub(" (?=[a-z])", "\xa0", OUTPUTS[name]))))
    assert_caesium_bromide(read_one(path := saved(name, OUTPUTS[name])))
    results = [entry.atoms.calc.results for entry in read_file(path, every_step=True)]
    assert [found["energy"] for found in results] == pytest.approx([-5, -6], abs=1e-5)
    assert results[0]["forces"][:, 0] == pytest.approx([-0.2, 0.2], abs=1e-5)
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "cut"), [("vasprun.xml", "<v>0.5"), ("OUTCAR", " 2.0 2 2"), ("relax.out", "Br 2.0")]
)
def test_a_cut_run_gives_its_last_whole_step_and_says_so(saved, name, cut, caplog):
    atoms = read_one(saved(name, OUTPUTS[name][: OUTPUTS[name].rindex(cut)]))
    assert atoms.positions[1] == pytest.approx([1.8, 2, 2], abs=1e-5)
    assert f"{name} stops before" in caplog.text


def test_training_frames_need_no_cell(saved):
    path = saved("a.xyz", "1\nenergy=-1\nH 0 0 0\n" + "1\nenergy=-1\nH 0 0 nan\n")
    assert [str(entry.error) for entry in read_file(path)] == ["the structure has no cell"] * 2
    atom, broken = read_file(path, every_step=True)
    assert atom.atoms.get_potential_energy() == -1
    assert "not a number" in str(broken.error)


@pytest.mark.parametrize("name", ["ase.res", "ase.pwi", "pymatgen.res", "pymatgen.mcif", "pw.in"])
def test_what_ase_and_pymatgen_write(tmp_path, name):
    atoms = bulk("ZnO", "wurtzite", 3.25, c=5.2, u=0.38)
    atoms.set_initial_magnetic_moments([1, 0, -1, 0])
    structure, potentials = Structure.from_ase_atoms(atoms), {"Zn": "Zn.upf", "O": "O.upf"}
    structure.add_site_property("magmom", [1, 0, -1, 0])
    if name == "pw.in":
        PWInput(structure, potentials).write_file(tmp_path / name)
    elif name.startswith("pymatgen"):
        structure.to(tmp_path / name)
    else:
        atoms.write(tmp_path / name, **{"pseudopotentials": potentials} if "pwi" in name else {})
    found = read_one(tmp_path / name)
    assert found.get_chemical_formula() == "O2Zn2"
    distances = [np.sort(a.get_all_distances(mic=True), axis=None) for a in (found, atoms)]
    np.testing.assert_allclose(*distances, atol=1e-4)


def test_a_users_key_may_be_spelt_like_one_of_extended_xyz(tmp_path):
    atoms = bulk("Cu")
    atoms.info = {"lattice": "fcc", "properties": "soft", "note": "x:1 z:3, PBC = on"}
    atoms.write(tmp_path / "a.xyz")
    assert read_one(tmp_path / "a.xyz").info == atoms.info


def test_a_databases_keys_come_with_its_rows(tmp_path):
    ase.db.connect(tmp_path / "a.db").write(bulk("Cu"), e_form=-0.5)
    assert read_one(tmp_path / "a.db").info == {"e_form": -0.5}


def test_a_poscar_and_a_cif_need_no_slow_import(tmp_path, saved):
    saved("POSCAR", POSCAR)
    cell = "".join(f"_cell_length_{axis} 4\n" for axis in "abc")
    site = "".join(f"_atom_site_fract_{axis} 0\n" for axis in "xyz") + "_atom_site_label Cu"
    saved("a.cif", f"data_a\n{cell}_space_group_IT_number 225\n{site}")
    program = (
        "import sys, pathlib; from eform.io import reader, writer;"
        "print([len(e.atoms) for e in reader.read_paths([pathlib.Path(sys.argv[1])])],"
        "{'ase.io', 'scipy', 'pymatgen', 'pandas', 'torch', 'pooch'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    assert printed.strip() == "[2, 4] set()"
