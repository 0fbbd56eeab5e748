"""The rows that a starting model has seen. They neither validate, calibrate nor score a run."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from eform.data.folds import Split, group_numbers, split_rows
from eform.data.sources import DataSet
from eform.data.table import CrystalTable
from eform.errors import require
from eform.potential.model import Model

# In a calibration: the hashes among `Model.trained_rows` that have only ever been validated on.
HELD_OUT = "held_out"
TWIN_TASKS = {"mp_gap": "mp_is_metal", "mp_is_metal": "mp_gap"}  # one table, in other folds
AT_REST = 0.05  # eV/Å; a row with no larger force is a relaxed crystal


def row_hashes(table: CrystalTable, rows: np.ndarray) -> np.ndarray:
    """What a model keeps of each row. A relaxed crystal is known by its composition and label.

    The frames of a trajectory are so many and so alike that these recur by chance, so their forces
    count too. A frame with no label is known by its geometry.
    """
    hashes, is_bare = table.fingerprints(rows).copy(), np.isnan(table.labels[rows])
    for place in np.flatnonzero(is_bare | (table.largest_forces()[rows] > AT_REST)):
        row = table.row(rows[place])
        if is_bare[place] or row.forces is None:
            crystal, start = row.crystal, b""
            numbers = np.r_[crystal.numbers, crystal.cell.ravel(), crystal.positions.ravel()]
        else:
            sizes, start = (
                np.linalg.norm(np.nan_to_num(row.forces), axis=1),
                hashes[place].tobytes(),
            )
            numbers = np.array([sizes.min(), sizes.mean(), sizes.max()])
        rounded = np.rint(1e4 * numbers).astype("<i8").tobytes()
        digest = hashlib.blake2b(start + rounded, digest_size=8).digest()
        hashes[place] = int.from_bytes(digest, "little", signed=True)
    return hashes


def possible_hashes(table: CrystalTable, rows: np.ndarray) -> np.ndarray:
    """[2, rows]. A model of format 1 or 2, or of energies alone, keeps no forces in its hashes."""
    hashes = row_hashes(table, rows)
    is_bare = np.isnan(table.labels[rows])
    return np.stack([hashes, np.where(is_bare, hashes, table.fingerprints(rows))])


def stage_split(stage: Mapping[str, Any], table: CrystalTable) -> Split:
    """The usual split of the run that has this provenance."""
    pool = split_rows(table.test_fold, stage["fold"], 0).train
    held_out = len(pool) - stage["training_rows"]
    return split_rows(table.test_fold, stage["fold"], held_out, table.groups)


def learnt_by(model: Model, data: DataSet, rows: np.ndarray, surely: bool = False) -> np.ndarray:
    """A mask of the rows that shaped the model's weights, with the rest of their groups.

    With `surely`, a frame whose energy alone matches does not count.
    """
    table = data.table
    learnt = np.setdiff1d(model.trained_rows, _held_out_by(model, data))
    found = np.isin(possible_hashes(table, rows)[: 1 if surely else 2], learnt).any(axis=0)
    if table.groups is None:
        return np.asarray(found)
    groups = group_numbers(table.groups[rows])
    return np.isin(groups, groups[found])


def with_unseen_validation(split: Split, base: Model, data: DataSet, draw_again: bool) -> Split:
    """The split without validation rows that `base` has learnt; others may take their place."""
    is_seen = learnt_by(base, data, split.validation)
    if not (draw_again and is_seen.any()):
        return Split(split.train, split.validation[~is_seen], split.test)
    pool, groups = np.union1d(split.train, split.validation), data.table.groups
    validation = unseen = pool[~learnt_by(base, data, pool)]
    if len(unseen):
        own_groups = None if groups is None else groups[unseen]
        drawn = split_rows(np.zeros(len(unseen)), "all", len(split.validation), own_groups)
        validation = unseen[drawn.validation]
    return Split(np.setdiff1d(pool, validation), validation, split.test)


def seen_test_rows(base: Model, data: DataSet, split: Split) -> np.ndarray:
    """A mask of the test rows that `base` has learnt or validated on.

    If all are mere twins of this fold's own rows, then any model of the fold has seen as much.
    """
    table = data.table
    hashes = possible_hashes(table, split.test)
    seen = np.isin(hashes, base.trained_rows).any(axis=0)
    if base.target.is_energy != data.target.is_energy:
        seen &= table.labels[split.test] != 0  # a metal's gap is not its element's energy
    own = row_hashes(table, np.concatenate([split.train, split.validation]))
    return np.asarray(seen & (not np.isin(hashes[0, seen], own).all()))


def refuse_twin_task(base: Model, data: DataSet) -> None:
    """Their labels differ, so no hash would show that the test rows have been learnt."""
    twin = TWIN_TASKS.get(data.task or "")
    require(
        not twin or all(stage.get("task") != twin for stage in _stages(base.provenance)),
        f"init_from has learnt {twin}, whose labels give away the test rows of {data.task}: start "
        "from another model, or use fold=all",
    )


def without_earlier_stages(rows: np.ndarray, model: Model, data: DataSet) -> np.ndarray:
    """The rows that no run before the model's own has trained on, as far as their splits tell."""
    for stage in _stages(model.provenance.get("init_from")):
        if stage.get("data", {}).get("sha256") == data.digest:
            rows = np.setdiff1d(rows, stage_split(stage, data.table).train)
    return rows


def _held_out_by(model: Model, data: DataSet) -> np.ndarray:
    if HELD_OUT in model.calibration:
        return model.calibration[HELD_OUT]
    # Without that record, its runs' splits tell, if they were all of this data set.
    stages, rows = list(_stages(model.provenance)), np.arange(len(data.table))
    if not stages or any(one.get("data", {}).get("sha256") != data.digest for one in stages):
        return np.zeros(0, np.int64)
    for stage in stages:
        rows = np.setdiff1d(rows, stage_split(stage, data.table).train)
    validated = np.intersect1d(rows, stage_split(stages[0], data.table).validation)
    return possible_hashes(data.table, validated).ravel()


def _stages(provenance: Mapping[str, Any] | None) -> Iterator[Mapping[str, Any]]:
    while provenance:
        yield provenance
        provenance = provenance.get("init_from")
