"""What a trained model keeps of its data: its error bars, what it has seen, and its volumes."""

import hashlib
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from eform.cache import cached_folder
from eform.data.folds import Split
from eform.data.table import CrystalTable
from eform.jobs.pool import chunks, ordered_map
from eform.potential.domain import has_crushed_bond, has_vacuum
from eform.potential.error_model import as_stored, describe, fit_error_model
from eform.potential.model import Model
from eform.potential.predictor import Member, Predictor
from eform.potential.seen import structure_key
from eform.potential.uncertainty import LEVEL, NORMAL_QUANTILE
from eform.structure.record import Crystal, Prediction
from eform.structure.symmetry import prototype
from eform.training.calibration.leaks import possible_hashes
from eform.training.calibration.volumes import fit_volumes

log = logging.getLogger(__name__)
MIN_ROWS = 9  # with fewer, not even the largest error bounds 90% of those to come
FOLDS = 5
LEAST_FACTOR = 0.1  # an ensemble's spread never stands alone: members may agree by chance
# A model knows slabs, or crushed bonds, if this share of a sample of its rows have them.
KNOWN_SHARE, SAMPLED_ROWS = 0.1, 500
CHUNK_ATOMS = 50_000
ATOMS_WORTH_WORKERS = 500_000
Rows = tuple[CrystalTable, np.ndarray]


def calibrate(
    model: Model,
    table: CrystalTable,
    split: Split,
    device: str = "cpu",
    held_out: Sequence[Rows] | None = None,
    others: Sequence[Rows] = (),
) -> dict[str, np.ndarray]:
    """A new `Model.calibration`. Only the validation rows' labels are read.

    `held_out` takes their place, with labels on the model's scale. `others` are further DFT rows
    that it has learnt. On entry, the model holds the calibration of the one that it was fine-tuned
    from, if any: what that one had seen is kept, and its error bars are not.
    """
    earlier, rows = model.calibration, np.concatenate([split.train, split.validation])
    keys = [_keys_of(*part) for part in ((table, rows), *others)]
    own = fit_volumes(table, rows)
    # Other sources speak only for the elements that the data set lacks.
    ranges = [own, *(np.where(np.isnan(own), fit_volumes(*part), own) for part in others)]
    least, most = np.stack([*ranges, earlier.get("volumes", own)], axis=1)
    calibration = {
        "seen": np.union1d(np.concatenate(keys), earlier.get("seen", rows[:0])),
        "volumes": np.array([np.fmin.reduce(least), np.fmax.reduce(most)]),
    }
    sample = [table.crystal(row) for row in rows[:: -(-len(rows) // SAMPLED_ROWS)]]
    for kind, is_one in (("slabs", has_vacuum), ("crushed", has_crushed_bond)):
        if kind in earlier or np.mean([*map(is_one, sample)]) >= KNOWN_SHARE:
            calibration[kind] = np.ones(1, dtype=np.uint8)
    if "partial" in earlier or ("seen" not in earlier and _learnt_elsewhere(model, table, rows)):
        calibration["partial"] = np.ones(1, dtype=np.uint8)
    if model.target.is_class:
        return calibration
    predictor = Predictor(replace(model, calibration={}), device)
    return calibration | _error_bars(predictor, held_out or [(table, split.validation)])


def with_prototypes(model: Model, parts: Sequence[Rows]) -> Model:
    """The model with these rows' single-element crystals among those that it has `seen`."""
    seen = set(model.provenance.get("seen", []))
    for table, rows in parts:
        elemental = rows[np.count_nonzero(table.compositions(rows), axis=1) == 1]
        seen.update(prototype(table.crystal(row)) for row in elemental)
    return replace(model, provenance=model.provenance | {"seen": sorted(seen)})


def with_seen(model: Model, table: CrystalTable, rows: np.ndarray) -> Model:
    """The model with these rows among the crystals that it has seen, whatever their volumes."""
    keys = _keys([table.crystal(row) for row in rows])
    calibration = model.calibration | {"seen": np.union1d(model.calibration["seen"], keys)}
    return with_prototypes(replace(model, calibration=calibration), [(table, rows)])


def only_of(elements: list[int], table: CrystalTable, rows: np.ndarray) -> np.ndarray:
    """A mask of the rows that have no other elements."""
    return np.asarray(~np.delete(table.compositions(rows), elements, axis=1).any(axis=1))


def structure_keys(table: CrystalTable) -> np.ndarray:
    """Every row's `structure_key`. Matbench's take a minute, so all its folds share them."""
    digest = hashlib.sha256()
    for column in (table.starts, table.numbers, table.cells, table.positions):
        digest.update(np.ascontiguousarray(column).data)

    def build(folder: Path) -> None:
        crystals = chunks(map(table.crystal, range(len(table))), CHUNK_ATOMS, len)
        parts = ordered_map(_keys, crystals)
        np.save(folder / "keys.npy", np.concatenate(list(parts)))

    return np.asarray(
        np.load(cached_folder("structure_keys", digest.hexdigest(), build) / "keys.npy")
    )


def _keys_of(table: CrystalTable, rows: np.ndarray) -> np.ndarray:
    if table.sizes[rows].sum() > ATOMS_WORTH_WORKERS:
        return np.asarray(structure_keys(table)[rows])
    return np.array([structure_key(table.crystal(row)) for row in rows], dtype=np.int64)


def _keys(crystals: list[Crystal]) -> np.ndarray:
    return np.array([structure_key(crystal) for crystal in crystals], dtype=np.int64)


def _learnt_elsewhere(model: Model, table: CrystalTable, rows: np.ndarray) -> bool:
    """Whether it began as an older model, which left no record of the structures of other rows."""
    if not model.provenance.get("init_from"):
        return False
    return not np.isin(model.trained_rows, possible_hashes(table, rows)).all()


def _error_bars(predictor: Predictor, parts: Sequence[Rows]) -> dict[str, np.ndarray]:
    crystals, labels, folds = [], np.zeros(0), np.zeros(0, int)
    for table, rows in parts:
        rows = rows[
            np.isfinite(table.labels[rows]) & only_of(predictor.model.elements, table, rows)
        ]
        crystals += [table.crystal(row) for row in rows]
        labels, folds = np.r_[labels, table.labels[rows]], np.r_[folds, _folds(table, rows)]
    surveys = [_survey(member, crystals, predictor.batch_atoms) for member in predictor.members]
    predicted = np.mean([values for values, _ in surveys], axis=0)
    usable = np.isfinite(predicted)
    if (floor := predictor.target.floor) is not None and np.sum(predicted > floor) >= MIN_ROWS:
        usable &= predicted > floor  # the exact zeros of metals would swamp the other errors
    if usable.sum() < MIN_ROWS:
        log.info("No error bars: they need %d validation rows, not %d", MIN_ROWS, usable.sum())
        return {}
    errors = np.array([values[usable] for values, _ in surveys]) - labels[usable]
    fits = [
        fit_error_model(
            np.array([described[i] for i in np.flatnonzero(usable).tolist()]), own, folds[usable]
        )
        for (_, described), own in zip(surveys, errors, strict=True)
    ]
    variance = np.mean([held_out**2 for _, held_out in fits], axis=0)
    spread = errors.var(axis=0, ddof=1) if len(fits) > 1 else 0
    enough = least_variance(errors.mean(axis=0), spread, variance)
    factor = math.sqrt(max(enough, LEAST_FACTOR**2))
    return as_stored([model.times(factor) for model, _ in fits])


def least_variance(errors: np.ndarray, given: ArrayLike, unit: ArrayLike = 1) -> float:
    """How many `unit`s the variances `given` lack for their intervals to hold the errors to come.

    This is the conformal quantile of what each row would need.
    """
    needed = np.sort(np.divide(np.subtract((errors / NORMAL_QUANTILE) ** 2, given), unit))
    return float(needed[min(math.ceil(LEVEL * (len(needed) + 1)), len(needed)) - 1])


def _survey(
    member: Member, crystals: list[Crystal], batch_atoms: int
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """One network's value for each row, NaN where it has none, and its descriptions by index."""
    values, described = np.full(len(crystals), np.nan), {}
    for chunk in chunks(enumerate(crystals), 8 * batch_atoms, lambda pair: len(pair[1])):
        outcomes = member.evaluate([crystal for _, crystal in chunk], forces=False)
        for (index, crystal), one in zip(chunk, outcomes, strict=True):
            if isinstance(one, Prediction):
                values[index] = one.value
                described[index] = describe(crystal.numbers, one.energies, one.features)
    return values, described


def _folds(table: CrystalTable, rows: np.ndarray) -> np.ndarray:
    """The frames of a group have like errors, so they stay together if there are groups enough."""
    if table.groups is not None and len(rows):
        names = np.where(table.groups[rows] == "", table.ids[rows], table.groups[rows])
        groups = np.unique(names, return_inverse=True)[1]
        if groups.max() + 1 >= FOLDS:
            return groups % FOLDS
    return np.arange(len(rows)) % FOLDS
