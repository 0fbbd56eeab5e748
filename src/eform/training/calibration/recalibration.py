"""Calibrate a finished model on the rows that its run held out, and measure what relaxing adds."""

import logging
import math

import numpy as np

from eform.data.folds import Split
from eform.data.sources import DataSet
from eform.data.table import CrystalTable
from eform.errors import InputError, require
from eform.potential.model import Model
from eform.potential.predictor import Predictor
from eform.relax.batches import relax_all
from eform.relax.options import RelaxOptions
from eform.structure.record import Prediction, as_crystal
from eform.training.calibration.fit import MIN_ROWS, calibrate, least_variance, with_prototypes
from eform.training.calibration.leaks import (
    HELD_OUT,
    learnt_by,
    possible_hashes,
    stage_split,
    without_earlier_stages,
)

log = logging.getLogger(__name__)
RELAXED_ROWS, FEW_RELAXED_ROWS, MAX_RELAXED_ATOMS = 400, 50, 20


def recalibrated(model: Model, data: DataSet, device: str = "cpu") -> Model:
    """The same weights with a new calibration. `data` is what the model was trained on."""
    record = model.provenance
    require(
        not record.get("sources") and "labels_scale" not in record,
        "the model learnt other sources or another scale, so only its run can calibrate it: train "
        "with measure_relaxing=true",
    )
    split, table = training_split(model, data), data.table
    kept = {name: one for name, one in model.calibration.items() if name == HELD_OUT}
    model = with_prototypes(model, [(table, np.r_[split.train, split.validation])])
    model.calibration = calibrate(model, table, split, device) | kept
    model.calibration |= relaxing_calibration(model, table, split.validation, device)
    return model


def training_split(model: Model, data: DataSet) -> Split:
    """The split of the model's run. On any other rows, its error bars would be too narrow."""
    record, table = model.provenance, data.table
    require("data" in record, "the model has no record of its training data")
    require(
        record["data"]["sha256"] == data.digest,
        f"the model was trained on {record['data']['name']}, and {data.name} has other content",
    )
    split = stage_split(record, table)
    labelled = split.train[np.isfinite(table.labels[split.train])]
    if not np.isin(possible_hashes(table, labelled), model.trained_rows).any(axis=0).all():
        raise InputError(f"the model was not trained on these labels of {data.name}: check --label")
    if record.get("init_from") and HELD_OUT in model.calibration:
        used = np.union1d(split.train, split.validation)
        is_learnt = learnt_by(model, data, used)
        split = Split(used[is_learnt], used[~is_learnt], split.test)
    else:
        require(len(split.train) == record["training_rows"], "the run's split cannot be found")
        unseen = without_earlier_stages(split.validation, model, data)
        split = Split(
            np.setdiff1d(np.r_[split.train, split.validation], unseen), unseen, split.test
        )
    require(
        len(split.validation) >= MIN_ROWS,
        f"error bars need {MIN_ROWS} validation rows that the model never learnt, and it has "
        f"{len(split.validation)}",
    )
    return split


def relaxing_calibration(
    model: Model, table: CrystalTable, rows: np.ndarray, device: str
) -> dict[str, np.ndarray]:
    """`relaxing_std`, if the model relaxes, and the rows are relaxed crystals and not frames."""
    if table.has_forces_or_stress or not (
        model.provenance.get("relaxes") and model.target.is_energy
    ):
        return {}
    added = relaxing_std(Predictor(model, device), table, rows)
    return {} if added is None else {"relaxing_std": np.array(added)}


def relaxing_std(predictor: Predictor, table: CrystalTable, rows: np.ndarray) -> float | None:
    """What `std` must grow by, in quadrature, for crystals that the model has relaxed.

    The rows are not rattled: some are saddle points, and no label has the minimum below those.
    """
    rows = np.random.default_rng(0).permutation(rows[table.sizes[rows] <= MAX_RELAXED_ATOMS])
    if len(rows := rows[:RELAXED_ROWS]) < FEW_RELAXED_ROWS:
        return None
    log.info("Relaxing %d validation rows", len(rows))
    starts = (table.crystal(row).to_atoms() for row in rows)
    errors, stds = [], []
    for index, end in relax_all(predictor, starts, RelaxOptions()):
        if not isinstance(end, InputError):
            (last,) = predictor.evaluate([as_crystal(end.atoms)])
            if isinstance(last, Prediction):
                errors.append(last.value - table.labels[rows[index]])
                stds.append(last.std)
    if len(errors) < FEW_RELAXED_ROWS:
        return None
    return math.sqrt(max(least_variance(np.array(errors), np.square(stds)), 0))
