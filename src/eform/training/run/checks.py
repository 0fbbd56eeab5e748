"""Before training: what a potential that has learnt forces makes of the labels."""

import logging

import numpy as np

from eform.data.label_check import compare_with_model, sample_rows
from eform.data.sources import DataSet, DataSettings
from eform.errors import InputError
from eform.potential.file import read_model
from eform.potential.model import Model
from eform.potential.predictor import Predictor
from eform.potential.scales import CONVERTIBLE, convert
from eform.training.calibration.fit import only_of

log = logging.getLogger(__name__)
SAMPLE_ROWS, SAMPLE_ATOMS = 100, 4000
# The RMS force in eV/Å, and the largest component of the virial in eV/atom. Relaxed crystals
# stay below these, even with the potential's errors and another functional: half of them below the
# first pair, and nearly all below the second.
TYPICAL_AT_REST, MOST_AT_REST = (0.12, 0.5), (0.45, 0.9)
OUTLIERS = 0.15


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
    rows = sample_rows(table, rows[only_of(predictor.model.elements, table, rows)])
    old, new = predictor.target.scale, data.target.scale
    same_scale = {old, new} <= set(CONVERTIBLE)
    crystals = [table.crystal(row) for row in rows]
    results = list(predictor.results(crystals, forces=True))
    for crystal, one in zip(crystals, results, strict=True):
        if same_scale and not isinstance(one, InputError):
            one.value = convert(one.value, crystal.numbers, old, new)
    if report := compare_with_model(table, rows, results, settings, same_scale):
        log.info("%s", report)


def are_relaxed(data: DataSet, rows: np.ndarray, base: Model | None) -> bool:
    """Whether these rows, whose own forces do not deny it, are minima."""
    table, are_minima = data.table, len(rows) > 0
    rows = rows[np.isnan(table.largest_forces()[rows])]
    if len(rows) and not _is_published(data):
        predictor = Predictor(_potential(base))
        rows = np.random.default_rng(0).permutation(rows)[:SAMPLE_ROWS]
        rows = rows[only_of(predictor.model.elements, table, rows)]
        rows = rows[: 1 + np.searchsorted(np.cumsum(table.sizes[rows]), SAMPLE_ATOMS)]
        sizes = [
            (np.sqrt(np.mean(one.forces**2)), np.abs(one.virial).max() / len(one.forces))
            for one in predictor.results(map(table.crystal, rows), forces=True)
            if not isinstance(one, InputError) and one.forces is not None and one.virial is not None
        ]
        are_minima = bool(
            sizes
            and (np.median(sizes, axis=0) < TYPICAL_AT_REST).all()
            and np.greater(sizes, MOST_AT_REST).any(axis=1).mean() <= OUTLIERS
        )
    if not are_minima:
        log.info(
            "The structures in %s do not look relaxed, so the model learns energies alone, and "
            "will refuse to relax. If they are all minima, set springs.enabled=true",
            data.name,
        )
    return are_minima
