from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixCartesian
from hypothesis import example, given
from hypothesis import strategies as st

from eform.errors import InputError
from eform.io.extxyz import format_extxyz, parse_extxyz, split_extxyz
from eform.io.reader import read_one
from eform.io.writer import default_output, without_results, write_structures

POSCAR = """sheared
1
4 0 0
-2 3.5 0
0 1 4
K Br
1 2
Selective dynamics
Direct
0 0 0 {0} {0} {0}
.5 .5 .5 {0} {1} {1}
.5 0 0 {1} {1} {1}
"""
FREE = [[False] * 3, [False, True, True], [True] * 3]


def free_coordinates(atoms):
    before = atoms.get_scaled_positions(wrap=False)
    atoms.set_positions(atoms.positions + np.array([0.1, 0.2, 0.3]))
    return (abs(atoms.get_scaled_positions(wrap=False) - before) > 1e-9).tolist()


@pytest.fixture
def held(tmp_path):
    (tmp_path / "POSCAR").write_text(POSCAR.format("F", "T"))
    return read_one(tmp_path / "POSCAR")


@pytest.mark.parametrize("flags", ["F T", "f t", ".FALSE. .TRUE.", ".F. .T.", "False True"])
def test_each_spelling_of_a_flag_holds_its_coordinate(tmp_path, flags):
    (tmp_path / "POSCAR").write_text(POSCAR.format(*flags.split()))
    assert free_coordinates(read_one(tmp_path / "POSCAR")) == FREE


@pytest.mark.parametrize("suffix", ["vasp", "extxyz", "json", "traj", "db"])
def test_constraints_survive_writing(tmp_path, held, suffix):
    assert write_structures(tmp_path / f"a.{suffix}", [held]) == []
    assert free_coordinates(read_one(tmp_path / f"a.{suffix}")) == FREE


def test_a_slabs_fixed_height_becomes_a_flag_and_other_losses_are_told(tmp_path, held):
    assert "cannot hold" in write_structures(tmp_path / "a.cif", [held])[0]
    held.set_constraint(FixCartesian(1, [False, False, True]))
    assert write_structures(tmp_path / "a.vasp", [held]) == []
    assert free_coordinates(read_one(tmp_path / "a.vasp"))[1] == [True, True, False]
    held.set_constraint(FixCartesian(1, [True, False, False]))
    assert "cannot hold" in write_structures(tmp_path / "a.vasp", [held])[0]
    assert write_structures(tmp_path / "a.extxyz", [held]) == []
    (constraint,) = read_one(tmp_path / "a.extxyz").constraints
    assert constraint.todict() == held.constraints[0].todict()


@given(st.text("ab \\\n\r\t\"'={}[]#Å\u2028", max_size=8).filter(lambda text: text != ""))
@example("")
@example("007")
@example("1_2, 3e4")
@example("F")
@example("C:\\runs\\")
@example('a\nLattice="1 0 0" pbc="F F F"')
def test_any_text_in_info_reads_back(text):
    atoms = bulk("Cu")
    atoms.info = {"source": text, "nested": {"note": text}, "e_form": -1.5}
    frames = [parse_extxyz(lines) for lines in split_extxyz(format_extxyz([atoms, atoms]))]
    assert [frame.info for frame in frames] == [atoms.info] * 2


def test_results_and_odd_keys_are_written_for_ase_too(tmp_path):
    atoms = bulk("Cu")
    atoms.info = {"a\nb\\": 1, "source": "caf\udce9\n.cif", "energy": 7.0}
    atoms.calc = SinglePointCalculator(atoms, energy=-2.0, forces=np.ones((1, 3)))
    write_structures(tmp_path / "a.extxyz", [atoms])
    found = ase.io.read(tmp_path / "a.extxyz")
    assert found.info == {"a_b_": 1, "source": "caf\\xe9\n.cif"}
    assert (found.get_potential_energy(), found.get_forces().sum()) == (-2, 3)


def test_what_was_computed_for_another_geometry_is_dropped(held):
    kept = {"id": 7, "config_type": "bulk", "temperature": 300.0, "test_fold": 2, "image": 3}
    stale = {"e_form": -2.5, "e_above_hull": 0, "my_own": 1.5, "REF_virial": np.ones(9)}
    stale["is_stable"] = True
    held.info = kept | stale
    held.arrays.update(REF_forces=np.ones((3, 3)), initial_magmoms=np.ones(3), tags=np.arange(3))
    held.calc = SinglePointCalculator(held, energy=-2.0)
    bare = without_results(held)
    assert (bare.info, bare.calc, held.info.keys()) == (kept, None, (kept | stale).keys())
    assert set(bare.arrays) == {"numbers", "positions", "initial_magmoms", "tags"}
    assert free_coordinates(bare) == FREE


def test_a_format_that_is_only_read_gets_another(tmp_path, held):
    names = [default_output(Path("run", n)).name for n in ("a.cif.gz", "OUTCAR", "vasprun.xml.gz")]
    assert names == ["relaxed_a.cif.gz", "relaxed_OUTCAR.extxyz", "relaxed_vasprun.extxyz"]
    with pytest.raises(InputError, match="name a file that ends in"):
        write_structures(tmp_path / "a.res", [held])


@pytest.mark.parametrize("suffix", ["extxyz", "traj", "db"])
def test_ids_survive_writing(tmp_path, held, suffix):
    held.info = {"id": np.int64(7), "name": "007", "temperature": 300.0}
    write_structures(tmp_path / f"a.{suffix}", [held])
    assert read_one(tmp_path / f"a.{suffix}").info == held.info
