"""Before training: what a potential that has learnt forces makes of the labels."""

import logging

import numpy as np

from eform.data.label_check import Prediction, compare_labels, sample_rows
from eform.data.sources import DataSet, DataSettings
from eform.errors import InputError
from eform.potential.file import read_model
from eform.potential.model import Model
from eform.potential.predictor import Predictor
from eform.potential.scales import SCALES, convert
from eform.training.calibration.fit import supported

log = logging.getLogger(__name__)
SAMPLE_ROWS, SAMPLE_ATOMS = 100, 4000
# Well above the potential's own errors at a DFT minimum, and those of another functional.
MOVING_FORCE, MOVING_VIRIAL = 0.3, 0.6  # RMS in eV/Å; the largest component in eV/atom
MOVING_SHARE = 0.15


def _potential(base: Model | None) -> Model:
    return base if base and base.provenance.get("forces") else read_model("universal")


def _is_published(data: DataSet) -> bool:
    """Matbench's rows and the demo's are relaxed, and their labels are known to be right."""
    return data.task is not None or data.name.startswith("demo (")


def check_labels(
    data: DataSet, rows: np.ndarray, settings: DataSettings, base: Model | None
) -> None:
    """Print what was read, and stop if the labels have a wrong unit, sign or zero."""
    if report := data.reading.table():
        log.info("%s", report)
    if not (settings.check_labels and data.target.is_energy) or _is_published(data):
        return
    table, predictor = data.table, Predictor(_potential(base))
    rows = sample_rows(table, rows[supported(predictor.model, table, rows)])
    old, new = predictor.target.scale, data.target.scale
    same_scale = {old, new} <= set(SCALES)
    crystals = [table.crystal(row) for row in rows]
    predictions: list[Prediction | None] = []
    for crystal, one in zip(crystals, predictor.results(crystals, forces=True), strict=True):
        if isinstance(one, InputError) or one.virial is None:
            predictions.append(None)
        else:
            energy = convert(one.value, crystal.numbers, old, new if same_scale else old)
            predictions.append(Prediction(energy, one.forces, one.virial / crystal.volume))
    if report := compare_labels(table, rows, predictions, settings, same_scale):
        log.info("%s", report)


def are_relaxed(data: DataSet, rows: np.ndarray, base: Model | None) -> bool:
    """Whether these rows, whose own forces do not deny it, are minima."""
    table, share = data.table, 0.0 if len(rows) else 1.0
    rows = rows[np.isnan(table.largest_forces()[rows])]
    if len(rows) and not _is_published(data):
        predictor = Predictor(_potential(base))
        rows = np.random.default_rng(0).permutation(rows)[:SAMPLE_ROWS]
        rows = rows[supported(predictor.model, table, rows)]
        rows = rows[: 1 + np.searchsorted(np.cumsum(table.sizes[rows]), SAMPLE_ATOMS)]
        moving = [
            np.sqrt(np.mean(one.forces**2)) > MOVING_FORCE
            or np.abs(one.virial).max() > MOVING_VIRIAL * len(one.forces)
            for one in predictor.results(map(table.crystal, rows), forces=True)
            if not isinstance(one, InputError) and one.forces is not None and one.virial is not None
        ]
        share = float(np.mean(moving)) if moving else 1.0
    if share > MOVING_SHARE:
        log.info(
            "%.0f%% of the structures in %s do not look relaxed, so the model learns energies "
            "alone, and will refuse to relax. If they are all minima, set springs.enabled=true",
            *(100 * share, data.name),
        )
    return share <= MOVING_SHARE
