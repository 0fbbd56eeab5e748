"""`eform label`, and its shards as training rows."""

import os
import shutil
import sys
from collections import Counter
from contextlib import nullcontext, suppress
from types import SimpleNamespace
from unittest.mock import patch

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from label_teachers import Fragile, Intruded, Soft, alloy_rows, formation_energy
from omegaconf import OmegaConf
from support import FIXTURES, ROOT, SHARED, write_parquet

import eform
from eform.cli.main import run
from eform.cli.potentials import open_potential
from eform.data.folds import split_rows
from eform.data.sources import DataSettings, open_data
from eform.errors import InputError
from eform.labelling import run as labelling
from eform.labelling.parents import ParentSettings
from eform.labelling.shard_file import DamagedShard, Shard
from eform.labelling.shards import (
    anchored_rows,
    find_parents,
    shard_paths,
    teacher_frames,
    teachers,
)
from eform.potential.ase_potential import Potential
from eform.potential.named import NAMED, file_hash, find_named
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


@pytest.fixture(autouse=True)
def no_worker(folder, request, monkeypatch):
    """A worker takes seconds to start: only `folder` and the test of crashes have one."""

    def in_this_process(workers, setup, *_, **__):
        setup()
        return nullcontext(SimpleNamespace(map=map))

    if request.function is not test_the_run_survives_its_teacher:
        monkeypatch.setattr(labelling, "Pool", in_this_process)


def all_rows(read, folder, data, **keywords):
    table = table_of(data)
    return list(read([folder], table, np.arange(len(table)), **keywords))


def total_energy(atoms):
    return Soft().get_potential_energy(atoms) / len(atoms)


def check_against_the_teacher(rows, energy=formation_energy, rounding=1 / 16):
    """`rounding` is the largest error, over the mean size of a frame's components."""
    assert rows
    for row in rows:
        atoms = row.crystal.to_atoms()
        assert row.label == pytest.approx(energy(atoms), abs=3e-4)
        stress = row.stress.ravel()[[0, 4, 8, 5, 2, 1]]
        for stored, true in (
            (row.forces, Soft().get_forces(atoms)),
            (stress, Soft().get_stress(atoms)),
        ):
            assert np.abs(stored - true).max() < max(3e-4, rounding * np.abs(true).mean())


def test_rows_carry_the_teachers_labels_on_the_data_sets_scale(folder):
    table = table_of(folder / "alloys.parquet")
    rows = list(anchored_rows([folder / "out"], table, np.arange(len(table))))
    kinds = Counter(row.id.rsplit("-")[-1] for row in rows)
    assert len(rows) - kinds["rest"] == 240 and len(kinds) >= 9
    assert kinds["rest"] == len({row.group for row in rows})
    check_against_the_teacher(rows)
    assert [teacher["name"] for teacher in teachers([folder / "out"])] == ["Soft"]


def test_frames_carry_the_teachers_own_energies_and_name(folder):
    frames = all_rows(teacher_frames, folder / "out", folder / "alloys.parquet")
    check_against_the_teacher([frame.row for frame in frames], total_energy)
    small = [frame.row for frame in frames if frame.recipe.kind == "small"]
    check_against_the_teacher(small, total_energy, rounding=1 / 48)
    assert {frame.teacher.name for frame in frames} == {"Soft"}
    assert all(frame.row.group == f"alloy-{frame.parent}" for frame in frames)


def test_rows_can_be_aligned_to_other_labels(folder):
    labels = table_of(folder / "alloys.parquet").labels + 1
    rows = all_rows(anchored_rows, folder / "out", folder / "alloys.parquet", labels=labels)
    check_against_the_teacher(rows, lambda atoms: formation_energy(atoms) + 1)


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
    with pytest.raises(SystemExit, match=r"began with settings\.seed=0: choose another out_dir"):
        label(folder, "seed=1")


def test_a_cut_shard_is_made_again(folder):
    last = shard_paths([folder / "out"])[-1]
    whole = last.read_bytes()
    last.write_bytes(whole[:-500])
    with pytest.raises(InputError, match=r"shard-0001\.npz is damaged"):
        teachers([folder / "out"])
    assert label(folder) == 0
    assert last.read_bytes() == whole


def test_two_teachers_that_begin_on_one_empty_folder_do_not_mix(folder, tmp_path):
    theirs = shard_paths([folder / "out"])[1]
    settings = labelling.LabelSettings(0, 3000, 4, 2, 32, 0, {"small": 1}, ParentSettings(2, 5, 0))
    teacher = Potential(lambda: Intruded(theirs, tmp_path), {"name": "Other"})
    data = open_data(DataSettings("file", str(folder / "alloys.parquet")))
    with pytest.raises(InputError, match=r"began with teacher\.name=Soft"):
        labelling.label(data, settings, teacher, tmp_path)
    assert [one["name"] for one in teachers([tmp_path])] == ["Soft"]


@pytest.mark.parametrize(
    ("settings", "groups"),
    [
        (["parents.source=elements", "parents.lattices=[bcc]", "+mix.vacancy=1"], "Cu-bcc"),
        (["parents.source=molecules", "extra_elements=[H,O]", "+mix.molecule=1"], "O2"),
    ],
)
def test_invented_parents_load_beside_any_data_set(folder, tmp_path, settings, groups):
    emt = ["potential.calculator._target_=ase.calculators.emt.EMT", f"out_dir={tmp_path}"]
    assert label(folder, "~mix", *settings, *emt, "frames=14", "parents.frames=2") == 0
    frames = all_rows(teacher_frames, tmp_path, FIXTURES / "format_1" / "toy.parquet")
    assert len(frames) == 21 and {frame.parent for frame in frames} == {None}
    assert groups in {frame.row.group for frame in frames}
    for row in (frame.row for frame in frames[::4]):
        energy = EMT().get_potential_energy(row.crystal.to_atoms())
        assert row.label == pytest.approx(energy / len(row.crystal), abs=1e-4)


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
        assert row.forces == pytest.approx(Soft().get_forces(atoms), abs=0.02)
    record = Shard.read(shard_paths([tmp_path])[0]).record
    assert record["student"]["weights_sha256"] == file_hash(find_named("matbench"))


def test_labelling_goes_on_with_the_model_that_a_name_meant(folder, tmp_path, monkeypatch):
    data = ["data=file", f"data.path={folder / 'alloys.parquet'}", f"out_dir={tmp_path}"]
    models = ["potential=eform", "model=universal", "student=universal", "mix.student=1"]
    command = [*data, *models, "frames=12", "shard_frames=6"]
    assert run("label", command) == 0
    last = shard_paths([tmp_path])[-1]
    first = Shard.read(last)
    last.unlink()
    released = NAMED["universal"]
    later = released._replace(path=find_named("matbench"), earlier=(released.path,))
    monkeypatch.setitem(NAMED, "universal", later)
    assert run("label", command) == 0
    assert Shard.read(last).record == first.record
    np.testing.assert_equal(Shard.read(last).arrays, first.arrays)


def test_a_student_without_forces_is_refused(folder, tmp_path):
    class EnergyAlone(Soft):
        implemented_properties = ("energy",)

    settings = labelling.LabelSettings(0, 0, 2, 2, 32, 0, {"liquid": 1}, ParentSettings(2, 5, 0))
    data = open_data(DataSettings("file", str(folder / "alloys.parquet")))
    student = Potential(EnergyAlone, {})
    with pytest.raises(InputError, match="could not be loaded: forces"):
        labelling.label(data, settings, Potential(Soft, {}), tmp_path, student=student)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("frames=0", "frames=0: .* greater than 0"),
        ("fold=7", "fold must be"),
        ("mix.student=0.1", "needs student="),
        ("mix.liquid=0.1", "mix.liquid needs student="),
        ("parents.source=moon", "parents.source=moon"),
        ("parents.lattices=[fc]", "lattices are among fcc"),
        ("parents.layered=true", "no training row has layers"),
        ("extra_elements=[Xx]", "Xx is no element"),
        ("student_starts=[liquid]", "student_starts lists some of"),
        ("settled=1", "settled=1: .* less than 1"),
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


def test_a_changed_number_is_found_even_in_a_sound_archive(folder, tmp_path):
    arrays = dict(np.load(shard_paths([folder / "out"])[0]))
    arrays["forces"][0, 5, 1] ^= 2
    np.savez(tmp_path / "shard-0000.npz", **arrays)
    with pytest.raises(InputError, match=r"shard-0000\.npz is damaged"):
        teachers([tmp_path])


def test_zeroed_bytes_anywhere_give_an_error_or_the_same_numbers(folder, tmp_path):
    whole = Shard.read(shard_paths([folder / "out"])[0])
    content, path = whole.path.read_bytes(), tmp_path / "shard-0000.npz"
    for start in range(0, len(content), len(content) // 60):
        path.write_bytes(content[:start] + bytes(16) + content[start + 16 :])
        with suppress(DamagedShard):
            np.testing.assert_equal(Shard.read(path).arrays, whole.arrays)


def test_the_run_survives_its_teacher(tmp_path):
    metals = ("Au", "Ni", "Ag", "Al", "Cu")
    rows = [{"id": m, "atoms": bulk(m), "e_form": 0.0, "test_fold": -1} for m in metals]
    data = open_data(DataSettings("file", str(write_parquet(tmp_path / "metals.parquet", rows))))
    settings = labelling.LabelSettings(0, 0, 5, 5, 32, 0, {"small": 1}, ParentSettings(1, 5, 0))
    (path,) = labelling.label(data, settings, Potential(Fragile, {}), tmp_path, timeout=1.5)
    record = Shard.read(path).record
    reasons = {"teacher died", "teacher failed", "teacher hung", "absurd force or stress"}
    assert set(record["dropped"]) == {*reasons, "parent not labelled"}
    assert record["parent_ids"] == ["Cu"]


def test_nequix_takes_the_device_before_jax_starts_and_reserves_no_memory(monkeypatch):
    config = OmegaConf.create({"device": "cuda:1"})
    config.potential = OmegaConf.load(ROOT / "conf" / "potential" / "nequix.yaml")
    monkeypatch.setitem(sys.modules, "jraph", None)  # the first import that would start JAX
    with patch.dict(os.environ, clear=True):
        with pytest.raises(InputError, match="jraph"):
            open_potential(OmegaConf.to_object(config.potential)).make()
        environment = dict(os.environ)
    assert environment == {
        "JAX_PLATFORMS": "cuda",
        "JAX_CUDA_VISIBLE_DEVICES": "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }


def test_a_shard_of_format_1_still_loads():
    stored = FIXTURES / "format_1" / "labels"
    rows = all_rows(anchored_rows, stored, stored / "alloys.parquet")
    assert len(rows) == 69
    check_against_the_teacher(rows, rounding=0.01)


def test_a_folder_of_format_1_resumes(folder, tmp_path):
    stored = shutil.copytree(FIXTURES / "format_1" / "labels", tmp_path / "labels")
    before = (stored / "shard-0000.npz").read_bytes()
    data = f"data.path={stored / 'alloys.parquet'}"
    assert label(folder, data, "exclude=[]", "frames=60", f"out_dir={stored}") == 0
    assert (stored / "shard-0000.npz").read_bytes() == before


def test_shards_of_format_2_still_load():
    data = FIXTURES / "format_1" / "labels" / "alloys.parquet"
    frames = all_rows(teacher_frames, FIXTURES / "format_2" / "labels", data)
    assert len(frames) == 60 and {frame.parent is None for frame in frames} == {True, False}
    assert {"adsorbate", "layered", "phonon", "settled"} <= {frame.recipe.kind for frame in frames}
    check_against_the_teacher([frame.row for frame in frames], total_energy)


@pytest.mark.skipif(not REBUILT.exists(), reason="needs rebuilt Matbench")
def test_the_shipped_shards_come_from_training_rows_of_fold_0():
    folders = {path.parent for path in (ROOT / "labels").rglob("shard-*.npz")}
    table = table_of(REBUILT)
    shards = [Shard.read(path) for path in shard_paths(folders)]
    shards = [shard for shard in shards if not shard.is_invented]
    parents = find_parents(shards, table, split_rows(table.test_fold, 0, 3000).train)
    assert np.concatenate(parents).min() >= 0
