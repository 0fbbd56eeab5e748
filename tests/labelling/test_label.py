"""`eform label`, and its shards as training rows."""

import shutil
from collections import Counter
from functools import partial

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from label_teachers import Fragile, Soft, alloy_rows, formation_energy
from support import FIXTURES, ROOT, SHARED, write_parquet

import eform
from eform.cli.main import run
from eform.data.folds import split_rows
from eform.data.sources import DataSettings, open_data
from eform.errors import InputError
from eform.labelling.family import Labeller
from eform.labelling.shard_file import Shard
from eform.labelling.shards import anchored_rows, find_parents, shard_paths, teachers
from eform.labelling.worker import Worker
from eform.potential.named import file_hash, find_named
from eform.structure.record import as_crystal

REBUILT = SHARED / "data" / "mp_e_form_rebuilt.parquet"


def label(folder, *overrides):
    teacher = ["potential.name=Soft", "potential.calculator._target_=label_teachers.Soft"]
    data = ["data=file", f"data.path={folder / 'alloys.parquet'}", f"exclude={folder / 'new.xyz'}"]
    sizes = ["frames=240", "shard_frames=120", f"out_dir={folder / 'out'}"]
    return run("label", ["potential=custom", *teacher, *data, *sizes, *overrides])


def table_of(path):
    return open_data(DataSettings("file", str(path))).table


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    write_parquet(folder / "alloys.parquet", alloy_rows())
    ase.io.write(folder / "new.xyz", [bulk(f"Cu{m}", "rocksalt", 5) for m in ("Au", "Ni", "Pd")])
    assert label(folder) == 0
    return folder


def check_against_the_teacher(rows):
    for row in rows:
        atoms = row.crystal.to_atoms()
        forces, stress = Soft().get_forces(atoms), Soft().get_stress(atoms)
        assert row.label == pytest.approx(formation_energy(atoms), abs=2e-4)
        assert row.forces == pytest.approx(forces, abs=max(3e-4, 1e-3 * np.abs(forces).max()))
        assert row.stress.ravel()[[0, 4, 8, 5, 2, 1]] == pytest.approx(stress, abs=1e-3)


def test_rows_carry_the_teachers_labels_on_the_data_sets_scale(folder):
    table = table_of(folder / "alloys.parquet")
    rows = list(anchored_rows([folder / "out"], table, np.arange(len(table))))
    kinds = Counter(row.id.rsplit("-")[-1] for row in rows)
    assert len(rows) - kinds["rest"] == 240 and len(kinds) >= 9
    assert kinds["rest"] == len({row.group for row in rows})
    check_against_the_teacher(rows)
    assert [teacher["name"] for teacher in teachers([folder / "out"])] == ["Soft"]


def test_held_out_rows_and_formulas_stay_unseen(folder):
    table = table_of(folder / "alloys.parquet")
    split = split_rows(table.test_fold, 0, 3000)
    held_out = [*split.validation, *split.test]
    barred = {table.crystal(row).formula for row in held_out}
    barred |= {as_crystal(atoms).formula for atoms in ase.io.read(folder / "new.xyz", ":")}
    formulas = {name: table.crystal(row).formula for row, name in enumerate(table.ids)}
    rows = list(anchored_rows([folder / "out"], table, np.arange(len(table))))
    assert not {row.group for row in rows} & set(table.ids[held_out])
    new = {row.crystal.formula for row in rows if row.crystal.formula != formulas[row.group]}
    assert len(new) > 10 and not new & barred
    few = anchored_rows([folder / "out"], table, split.train[:3], kinds=["rest"])
    assert sorted(row.group for row in few) == sorted(table.ids[split.train[:3]])


def test_it_resumes_with_the_same_frames_and_refuses_other_settings(folder):
    first, second = shard_paths([folder / "out"])
    written, expected = first.stat().st_mtime_ns, Shard.read(second).arrays
    second.unlink()
    assert label(folder) == 0
    assert first.stat().st_mtime_ns == written
    np.testing.assert_equal(Shard.read(second).arrays, expected)
    with pytest.raises(SystemExit, match="differ in settings: choose another out_dir"):
        label(folder, "seed=1")


def test_a_students_relaxations_are_labelled_by_the_teacher(folder, tmp_path):
    settings = ["student=matbench", "mix.student=100", "frames=6", f"out_dir={tmp_path}"]
    assert label(folder, *settings) == 0
    table = table_of(folder / "alloys.parquet")
    rows = list(anchored_rows([tmp_path], table, np.arange(len(table)), kinds=["student"]))
    assert len(rows) >= 4
    student = eform.Calculator("matbench")
    for row in rows:
        atoms = row.crystal.to_atoms()
        assert np.abs(student.get_forces(atoms)).max() < 0.1
        assert np.abs(student.get_stress(atoms)).max() < 0.01
        assert row.forces == pytest.approx(Soft().get_forces(atoms), abs=2e-3)
    record = Shard.read(shard_paths([tmp_path])[0]).record
    assert record["student"]["weights_sha256"] == file_hash(find_named("matbench"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("frames=0", "must be positive"),
        ("fold=7", "fold must be"),
        ("mix.student=0.1", "needs student="),
        ("+mix.molten=1", "mix has the kinds"),
        ("exclude=absent.xyz", "absent.xyz"),
        (f"exclude={ROOT / 'pyproject.toml'}", "pyproject.toml: "),
        ("data.unit=GPa", "need energies"),
        ("max_atoms=0", "no training row has at most"),
        ("potential.calculator._target_=absent.Teacher", "could not be loaded.*absent"),
    ],
)
def test_bad_settings(folder, override, message):
    with pytest.raises(SystemExit, match=message):
        label(folder, override)


def test_another_geometry_or_data_set_is_refused(folder, tmp_path):
    moved, other = alloy_rows(), alloy_rows()
    for row in moved:
        row["atoms"].cell *= 1.01
    for row in other:
        row["e_form"] += 0.1
    for rows, message in ((moved, "another geometry of alloy-"), (other, "no parent of")):
        table = table_of(write_parquet(tmp_path / "changed.parquet", rows))
        with pytest.raises(InputError, match=message):
            next(anchored_rows([folder / "out"], table, np.arange(len(table))))


def test_a_damaged_shard_is_named(folder, tmp_path):
    path = shutil.copy(shard_paths([folder / "out"])[0], tmp_path / "shard-0000.npz")
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match=r"shard-0000\.npz is damaged"):
        teachers([tmp_path])


def test_the_run_survives_its_teacher():
    worker = Worker(partial(Labeller, Fragile(), None, None, {"small": 1.0}), timeout=600)
    jobs = [(as_crystal(bulk(metal)), 0, (0, 0)) for metal in ("Au", "Ni", "Ag", "Al", "Cu")]
    families, running = [], worker.families(jobs)
    try:
        for crystal, *_ in jobs:
            # Only the stalled job has a short limit, so a slow machine makes no other late.
            worker.timeout = 0.1 if crystal.formula == "Ag" else 600
            families.append(next(running))
    finally:
        worker.stop()
    reasons = ["teacher died", "teacher failed", "teacher hung", "absurd force or stress"]
    assert [list(+family.dropped) for family in families] == [*([r] for r in reasons), []]
    assert [len(family.frames) for family in families] == [0, 0, 0, 0, 1]


def test_a_shard_of_format_1_still_loads():
    stored = FIXTURES / "format_1" / "labels"
    table = table_of(stored / "alloys.parquet")
    rows = list(anchored_rows([stored], table, np.arange(len(table))))
    assert len(rows) == 69
    check_against_the_teacher(rows)


@pytest.mark.skipif(not REBUILT.exists(), reason="needs rebuilt Matbench")
def test_the_shipped_shards_come_from_training_rows_of_fold_0():
    folders = [ROOT / "labels", ROOT / "labels" / "near_rest"]
    table = table_of(REBUILT)
    shards = [Shard.read(path) for path in shard_paths(folders)]
    parents = find_parents(shards, table, split_rows(table.test_fold, 0, 3000).train)
    assert np.concatenate(parents).min() >= 0
