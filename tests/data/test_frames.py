"""Forces and stress, as people store them."""

import ase.db
import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, fcc111, molecule
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms
from ase.stress import voigt_6_to_full_3x3_stress
from ase.units import Bohr, GPa, Hartree, Rydberg
from sample_files import OUTPUTS, STEPS
from support import random_crystal, random_model, toy_rows, write_parquet

import eform
from eform import InputError
from eform.data.folds import split_rows
from eform.data.graph_cache import GraphCache
from eform.data.sources import DataSettings, open_data
from eform.io.units import unit_size
from eform.network.forces import energy_forces_virial
from eform.network.graph import CrystalGraph, build_graph
from eform.structure.neighbors import GraphSettings
from eform.structure.record import as_crystal

FORCES = np.array([[0.5, -1.0, 0.25], [-0.5, 1.0, -0.25]])
VOIGT = np.array([0.01, 0.02, 0.03, 0.004, 0.005, 0.006])
STRESS = voigt_6_to_full_3x3_stress(VOIGT)


def frame(info=None, arrays=None, **results):
    atoms = bulk("Si")
    atoms.info.update(info or {})
    atoms.arrays.update(arrays or {})
    if results:
        atoms.calc = SinglePointCalculator(atoms, **results)
    return atoms


def frames_of(path, frames=None, /, **options):
    if frames:
        ase.io.write(path, frames)
    return open_data(DataSettings("file", str(path), **{"label": None, "frames": True, **options}))


VIRIAL = -STRESS * bulk("Si").get_volume()
WHOLE = {"energy": -10.0, "forces": FORCES, "stress": VOIGT}
FIXED = frame(**WHOLE)
FIXED.set_constraint(FixAtoms([0]))


@pytest.mark.parametrize(
    ("name", "atoms", "keys"),
    [
        ("a.extxyz", frame(**WHOLE), {}),
        ("a.traj", frame(**WHOLE), {}),
        ("a.db", frame(**WHOLE), {}),
        ("a.extxyz", frame({"virial": VIRIAL}, energy=-10.0, forces=FORCES), {}),
        (
            "a.extxyz",
            frame(
                {"REF_energy": -10.0, "REF_virials": VIRIAL.ravel()},
                {"REF_forces": FORCES},
                energy=1.0,
                forces=0 * FORCES,
                stress=0 * VOIGT,
            ),
            {},
        ),
        (
            "a.extxyz",
            frame({"dft_e": -10.0, "w": VIRIAL.ravel()}, {"dft_f": FORCES}, stress=0 * VOIGT),
            {"label": "dft_e", "forces": "dft_f", "virial": "w"},
        ),
        ("a.extxyz", frame(energy=-9.99, free_energy=-10.0, forces=FORCES, stress=VOIGT), {}),
        ("a.extxyz", frame({"DFT_energy": -10.0, "dft_virial": VIRIAL}, {"dft_force": FORCES}), {}),
        (
            "a.extxyz",
            frame(
                {"energy-unit": "Hartree", "force_units": "Ry / Bohr", "stress_unit": "GPa"},
                energy=-10 / Hartree,
                forces=FORCES * Bohr / Rydberg,
                stress=VOIGT / GPa,
            ),
            {},
        ),
        (
            "a.extxyz",
            frame({"energy_unit": "meV/atom"}, energy=-5000.0, forces=FORCES, stress=VOIGT),
            {},
        ),
        (
            "a.extxyz",
            frame(energy=-1e4, forces=-FORCES, stress=-10 * VOIGT[[0, 1, 2, 5, 3, 4]] / GPa),
            {"energy_unit": "meV", "forces_sign": -1, "stress_unit": "kB"}
            | {"stress_sign": -1, "stress_order": "vasp"},
        ),
        (
            "a.extxyz",
            frame({"P": 0.25 / GPa}, **WHOLE | {"energy": -10 + 0.25 * bulk("Si").get_volume()}),
            {"pressure": "P"},
        ),
    ],
)
def test_every_spelling_gives_the_same_frame(tmp_path, name, atoms, keys):
    data = frames_of(tmp_path / name, [atoms], **keys)
    row = data.table.row(0)
    assert (row.label, data.target.scale, data.learns_forces) == (-5.0, "total", True)
    np.testing.assert_allclose(row.forces, FORCES, atol=1e-7)
    np.testing.assert_allclose(row.stress, STRESS, atol=1e-9)


@pytest.mark.parametrize(("key", "size"), [("stress", 1), ("virial", -bulk("Si").get_volume())])
def test_a_stress_may_be_six_numbers(tmp_path, key, size):
    ase.io.write(path := tmp_path / "a.extxyz", frame({"six": size * VOIGT}))
    path.write_text(path.read_text().replace("six=", f"{key}="))
    np.testing.assert_allclose(frames_of(path).table.stress[0], STRESS)


def test_an_enthalpy_needs_its_pressure(tmp_path):
    with pytest.raises(InputError, match=r"frame 2: it has no P for data\.pressure"):
        frames_of(tmp_path / "a.extxyz", [frame({"P": 1}, **WHOLE), frame(**WHOLE)], pressure="P")


def test_a_listed_frames_doubtful_forces_are_not_dropped(tmp_path):
    ase.io.write(tmp_path / "a.extxyz", frame({}, {"gradients": FORCES}))
    (tmp_path / "id_prop.csv").write_text("a,-1\n")
    assert frames_of(tmp_path, frames=False).table.forces is None
    with pytest.raises(InputError, match=r"data\.forces=gradients"):
        frames_of(tmp_path)


def test_labels_in_a_databases_data(tmp_path):
    ase.db.connect(tmp_path / "a.db").write(frame(), data=WHOLE)
    row = frames_of(tmp_path / "a.db").table.row(0)
    assert (row.label, row.forces.tolist()) == (-5, FORCES.tolist())
    np.testing.assert_allclose(row.stress, STRESS)


@pytest.mark.parametrize(
    ("atoms", "remedy"),
    [
        (frame({}, {"mace_forces": FORCES}, energy=-1.0), "data.forces=mace_forces"),
        (frame({}, {"gradients": FORCES}, energy=-1.0), "data.forces=gradients"),
        (frame({}, {"dft_forces": 2 * FORCES}, **WHOLE), "under forces or dft_forces"),
        (frame({"stress_kbar": VOIGT}, energy=-1.0), "data.stress=stress_kbar"),
        (frame({"energy_per_atom": -1.0}, forces=FORCES), "data.label=energy_per_atom"),
        (frame({"energy_unit": "furlong"}, **WHOLE), "no known unit.*data.energy_unit"),
        (frame({"units": "real"}, **WHOLE), "units=real: set data.energy_unit"),
    ],
)
def test_a_doubtful_label_names_its_setting(tmp_path, atoms, remedy):
    with pytest.raises(InputError, match=remedy):
        frames_of(tmp_path / "a.extxyz", [atoms])


@pytest.mark.parametrize(
    ("spelling", "kind", "size"),
    [
        *(
            (text, "forces", 1)
            for text in ("eV/Å", "eV/Ang", "eV Å^-1", "eV Å⁻¹", "eV per angstrom")
        ),
        *((text, "stress", 1) for text in ("eV/Å³", "eV/A^3", "eV/Angstrom**3", "eV*A**-3")),
        ("a.u.", "forces", Hartree / Bohr),
        ("Ry/au", "forces", Rydberg / Bohr),
        ("kJ mol^-1", "energy", 0.0103643),
        ("kJ/(mol*nm)", "forces", 0.00103643),
        ("kcal/mol/Angstrom", "forces", 0.0433641),
        ("bar", "stress", 1e-4 * GPa),
    ],
)
def test_units_as_people_spell_them(spelling, kind, size):
    assert unit_size(spelling, kind) == pytest.approx(size, rel=1e-5)


def test_lengths_in_bohr_and_a_stress_of_zeros(tmp_path):
    atoms = frame({"length_unit": "bohr"}, energy=-1.0, stress=0 * VOIGT)
    table = frames_of(tmp_path / "a.extxyz", [atoms]).table
    np.testing.assert_allclose(table.positions, atoms.positions * Bohr)
    assert table.stress is None


def test_all_electron_energies_keep_their_digits(tmp_path):
    frames = [frame(energy=-1_000_000 + step * 2e-4) for step in range(3)]
    assert np.diff(frames_of(tmp_path / "a.extxyz", frames).table.labels) == pytest.approx(
        1e-4, 1e-3
    )


@pytest.mark.parametrize("name", OUTPUTS)
def test_every_ionic_step_of_a_dft_run_is_a_frame_of_one_group(tmp_path, name):
    (tmp_path / name).write_text(OUTPUTS[name])
    table = frames_of(tmp_path / name).table
    assert table.labels == pytest.approx([energy / 2 for _, energy in STEPS], abs=1e-4)
    assert table.forces[::2, 0] == pytest.approx([x - 2 for x, _ in STEPS], abs=1e-4)
    assert table.groups[0] == table.groups[1] != ""


def test_a_fixed_atom_keeps_its_force(tmp_path):
    with ase.io.Trajectory(tmp_path / "a.traj", "w") as trajectory:
        trajectory.write(FIXED)
    np.testing.assert_allclose(frames_of(tmp_path / "a.traj").table.forces, FORCES)


@pytest.mark.parametrize("atoms", [Atoms("Si"), molecule("CH4"), fcc111("Al", (1, 1, 3))])
def test_an_open_frame_keeps_its_neighbours(tmp_path, atoms):
    atoms.info["REF_energy"] = -1.0
    boxed = frames_of(tmp_path / "a.extxyz", [atoms]).table.crystal(0)
    first, second = eform.Predictor(random_model()).results([as_crystal(atoms), boxed])
    assert boxed.pbc.all()
    assert second.value == pytest.approx(first.value, abs=1e-5)


def test_any_label_may_be_missing_but_not_all(tmp_path):
    frames = [frame(**{name: value}) for name, value in WHOLE.items()]
    table = frames_of(tmp_path / "a.extxyz", frames).table
    found = [table.row(row) for row in range(3)]
    assert [np.isfinite(row.label) for row in found] == [True, False, False]
    assert [row.forces is not None for row in found] == [False, True, False]
    assert [row.stress is not None for row in found] == [False, False, True]
    with pytest.raises(InputError, match="frame 4: it has no energy, forces or stress"):
        frames_of(tmp_path / "a.extxyz", [*frames, frame()])
    with pytest.raises(InputError, match="no frame has 'dft_f' for its forces"):
        frames_of(tmp_path / "a.extxyz", [frame(**WHOLE)], forces="dft_f")


def test_groups_stay_on_one_side_of_every_split(tmp_path):
    parents = np.random.default_rng(0).integers(30, size=120)
    frames = [frame({"parent": f"p{parent}"}, **WHOLE) for parent in parents]
    table = frames_of(tmp_path / "a.extxyz", frames).table
    for fold in range(5):
        split = split_rows(table.test_fold, fold, 3000, table.groups)
        sides = [set(parents[rows]) for rows in (split.train, split.validation, split.test)]
        assert all(sides)
        assert sum(map(len, sides)) == len(set(parents))


def test_each_trajectory_of_a_folder_is_a_group(tmp_path):
    for name in ("a", "b"):
        atoms = frame(WHOLE)
        atoms.rattle(0.1, ord(name))
        ase.io.write(tmp_path / f"{name}.traj", [atoms] * 2)
    ase.io.write(tmp_path / "POSCAR", frame())
    table = frames_of(tmp_path).table
    assert table.ids.tolist() == ["a.traj#1", "a.traj#2", "b.traj#1", "b.traj#2"]
    assert table.groups[0] == table.groups[1] != table.groups[2] == table.groups[3]


def test_frames_may_share_an_id_and_leave_only_the_virial_out(tmp_path):
    frames = [frame({"id": "mp-149"}, **WHOLE)] * 2
    table = frames_of(tmp_path / "a.extxyz", frames, virial="none").table
    assert table.ids.tolist() == ["mp-149", "mp-149#2"]
    np.testing.assert_allclose(table.stress[1], STRESS)
    assert frames_of(tmp_path / "a.extxyz", stress="none").table.stress is None


def test_a_group_in_two_test_folds_is_refused(tmp_path):
    frames = [frame({"parent": "p", "test_fold": fold}, **WHOLE) for fold in (0, 1)]
    with pytest.raises(InputError, match="frames of p have several values of test_fold"):
        frames_of(tmp_path / "a.extxyz", frames)


@pytest.mark.parametrize(
    ("options", "label"), [({}, -5.0), ({"per_cell": False}, -10.0), ({"rules": 1}, -10.0)]
)
def test_ases_energy_is_a_cells(tmp_path, options, label):
    options = {"label": "energy", "frames": False, **options}
    assert frames_of(tmp_path / "a.extxyz", [frame(energy=-10.0)], **options).table.labels == label


def test_the_label_picks_a_parquet_column_and_names_the_target(tmp_path, caplog):
    path = str(write_parquet(tmp_path / "a.parquet", [row | {"gap": 2.0} for row in toy_rows(3)]))
    assert (open_data(DataSettings("file", path)).table.labels < 0).all()
    gaps = open_data(DataSettings("file", path, "gap", "eV"))
    assert (str(gaps.target), gaps.target.is_energy) == ("gap (eV)", False)
    assert gaps.table.labels.tolist() == [2.0] * 3
    assert not caplog.text


@pytest.mark.parametrize(
    ("label", "options", "is_energy"),
    [
        ("band_gap", {}, False),
        ("energy_gap", {"unit": None}, False),
        ("gap", {"scale": "own"}, True),
        ("mine", {"scale": "own"}, True),
        ("mine", {"unit": None}, False),
        ("bulk_formation_energy", {}, True),
    ],
)
def test_the_labels_name_tells_an_energy(tmp_path, label, options, is_energy):
    path = write_parquet(tmp_path / "a.parquet", [row | {label: 2.0} for row in toy_rows(3)])
    data = open_data(DataSettings("file", str(path), label, **options))
    assert (data.target.is_energy, data.target.name) == (
        is_energy,
        "e_form" if is_energy else label,
    )
    assert data.table.labels.tolist() == [2.0] * 3


def test_a_tasks_local_copy_must_be_its_official_file(tmp_path):
    (tmp_path / "phonons.json").write_text('{"data": []}')
    with pytest.raises(InputError, match="not the official file of matbench_phonons"):
        open_data(DataSettings("matbench", str(tmp_path / "phonons.json"), task="phonons"))


@pytest.fixture
def random_data(tmp_path):
    rows = [{"id": str(i), "atoms": random_crystal(i), "e_form": 0.0} for i in range(8)]
    return open_data(DataSettings("file", str(write_parquet(tmp_path / "a.parquet", rows))))


def test_cached_graphs_for_forces_are_those_built_afresh(random_data):
    rows, settings = np.array([6, 1, 3]), GraphSettings(8)
    cached = GraphCache(random_data.folder, settings, 0.01, forces=True).arrays(rows)
    fresh = build_graph([random_data.table.crystal(row) for row in rows], settings)
    network, again = random_model().network, CrystalGraph.from_arrays(cached, torch.float32)
    found, wanted = (energy_forces_virial(network, graph) for graph in (again, fresh))
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=0)


def test_a_crystal_whose_pbc_was_forgotten_is_not_learnt_as_a_cluster(tmp_path):
    atoms = frame(WHOLE)
    atoms.pbc = False
    with pytest.raises(InputError, match=r"frame 1: the atoms fill the cell.*pbc=True"):
        frames_of(tmp_path / "a.traj", [atoms])
    assert len(frames_of(tmp_path / "a.traj", rules=1).table) == 1


@pytest.mark.parametrize(
    ("key", "label"),
    [
        *((key, -5) for key in ("relaxed_energy", "energy_dft", "TotalEnergy", "energy_eV")),
        *((key, -10) for key in ("relative_energy", "relaxation_energy", "energy_per_atom")),
    ],
)
def test_a_cells_energy_is_known_by_its_other_names(tmp_path, key, label):
    data = frames_of(tmp_path / "a.extxyz", [frame({key: -10.0})], label=key, frames=False)
    assert data.table.labels == label
