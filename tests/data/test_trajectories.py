"""No split parts a trajectory, even where no key names it."""

import ase.io
import numpy as np
import pytest
from ase.build import bulk

from eform.data.folds import official_test_folds, split_rows
from eform.data.sources import DataSettings, open_data


def walk(symbol, steps, a=4.0, seed=0):
    atoms, rng, frames = bulk(symbol, "fcc", a, cubic=True), np.random.default_rng(seed), []
    for _ in range(steps):
        atoms.rattle(0.01, rng=rng)
        atoms.info["REF_energy"] = -rng.random()
        frames.append(atoms.copy())
    return frames


def data_of(path, written=None, **options):
    if written:
        ase.io.write(path, written)
    return open_data(DataSettings("file", str(path), **{"label": None, "frames": True, **options}))


def sides(table, fold):
    split = split_rows(table.test_fold, fold, 3000, table.groups)
    return split.train, split.validation, split.test


@pytest.mark.parametrize("options", [{}, {"frames": False, "label": "REF_energy"}])
@pytest.mark.parametrize("same_atoms", [False, True])
def test_trajectories_in_one_file_stay_whole(tmp_path, same_atoms, options):
    symbols = ["Cu"] * 14 if same_atoms else ["Cu", "Ag"] * 7
    frames = [f for i, symbol in enumerate(symbols) for f in walk(symbol, 6, 3.6 + i / 8, i)]
    table = data_of(tmp_path / "md.extxyz", frames, **options).table
    for fold in range(5):
        runs = [set(rows // 6) for rows in sides(table, fold)]
        assert all(runs)
        assert sum(map(len, runs)) == 14


@pytest.mark.parametrize("name", ["md.extxyz", "md.traj"])
def test_a_lone_trajectory_is_split_into_stretches_of_time(tmp_path, name):
    data = data_of(tmp_path / name, walk("Cu", 100))
    for fold in range(5):
        _, validation, test = sides(data.table, fold)
        assert test.tolist() == list(range(20 * fold, 20 * fold + 20))
        assert np.diff(validation).tolist() == [1] * 4
    assert "one trajectory" in data.reading.table()


def test_independent_frames_of_the_same_atoms_are_split_one_by_one(tmp_path):
    frames = [walk("Cu", 1, seed=seed)[0] for seed in range(30)]
    table = data_of(tmp_path / "rattled.extxyz", frames).table
    assert table.groups is None
    assert table.test_fold.tolist() == official_test_folds(30).tolist()


def test_polymorphs_with_energies_alone_are_no_trajectory(tmp_path):
    frames = [bulk("Cu", kind, a=3.5) for kind in ("fcc", "bcc", "sc")]
    for atoms in frames:
        atoms.info["e_form"] = 0.1
    assert data_of(tmp_path / "a.extxyz", frames, label="e_form", frames=False).table.groups is None


@pytest.mark.parametrize("options", [{"rules": 1}, {"group": "none"}])
def test_a_stored_run_keeps_its_split_and_a_user_may_ask_for_it(tmp_path, options):
    first = data_of(tmp_path / "md.extxyz", walk("Cu", 20) + walk("Ag", 20))
    second = data_of(tmp_path / "md.extxyz", **options)
    assert len(set(first.table.groups)) == 2
    assert (second.table.groups, second.digest) == (None, first.digest)
    assert second.table.test_fold.tolist() == official_test_folds(40).tolist()


def test_stated_folds_outrank_a_guess(tmp_path):
    frames = walk("Cu", 6)
    for index, atoms in enumerate(frames):
        atoms.info["test_fold"] = index // 3
    assert data_of(tmp_path / "a.extxyz", frames).table.test_fold.tolist() == [0, 0, 0, 1, 1, 1]


def test_a_restarted_run_is_one_trajectory(tmp_path):
    frames = walk("Cu", 5)
    for name, part in (("a", frames[:3]), ("b", frames[2:]), ("c", walk("Cu", 3, seed=1))):
        ase.io.write(tmp_path / f"{name}.traj", part)
    groups = data_of(tmp_path).table.groups
    assert len(set(groups[:6])) == 1
    assert groups[6] != groups[0]
