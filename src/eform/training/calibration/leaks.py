"""The rows that a starting model has seen. They neither validate, calibrate nor score a run."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from eform.data.folds import Split, group_numbers, split_rows
from eform.data.sources import DataSet
from eform.data.table import CrystalTable
from eform.potential.model import Model

# In a calibration: the hashes among `Model.trained_rows` that have only ever been validated on.
HELD_OUT = "held_out"


def row_hashes(table: CrystalTable, rows: np.ndarray) -> np.ndarray:
    """A frame with forces alone has no label to be known by, so its geometry stands in."""
    hashes = table.fingerprints(rows).copy()
    for place in np.flatnonzero(np.isnan(table.labels[rows])):
        crystal = table.crystal(rows[place])
        numbers = np.r_[crystal.numbers, crystal.cell.ravel(), crystal.positions.ravel()]
        digest = hashlib.blake2b(np.rint(1e4 * numbers).astype("<i8").tobytes(), digest_size=8)
        hashes[place] = int.from_bytes(digest.digest(), "little", signed=True)
    return hashes


def stage_split(stage: Mapping[str, Any], table: CrystalTable) -> Split:
    """The usual split of the run that has this provenance."""
    pool = split_rows(table.test_fold, stage["fold"], 0).train
    held_out = len(pool) - stage["training_rows"]
    return split_rows(table.test_fold, stage["fold"], held_out, table.groups)


def learnt_by(model: Model, data: DataSet, rows: np.ndarray) -> np.ndarray:
    """A mask of the rows that shaped the model's weights, with the rest of their groups."""
    table = data.table
    learnt = np.setdiff1d(model.trained_rows, _held_out_by(model, data))
    found = np.isin(row_hashes(table, rows), learnt)
    if table.groups is None:
        return found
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


def seen_test_rows(base: Model, table: CrystalTable, split: Split) -> np.ndarray:
    """A mask of the test rows that `base` has learnt or validated on.

    If all are mere twins of this fold's own rows, then any model of the fold has seen as much.
    """
    hashes = row_hashes(table, split.test)
    seen = np.isin(hashes, base.trained_rows)
    own = row_hashes(table, np.concatenate([split.train, split.validation]))
    return seen & (not np.isin(hashes[seen], own).all())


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
    return row_hashes(data.table, validated)


def _stages(provenance: Mapping[str, Any] | None) -> Iterator[Mapping[str, Any]]:
    while provenance:
        yield provenance
        provenance = provenance.get("init_from")
