"""What a finished run reports: predictions from full cells in fp32, and their errors."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from eform.data.folds import Split
from eform.data.sources import DataSet
from eform.data.table import CrystalTable
from eform.errors import InputError
from eform.potential.file import Model
from eform.potential.predictor import Predictor
from eform.storage import write_csv
from eform.structure.record import MAX_ATOMIC_NUMBER
from eform.training.run.folder import RunFolder
from eform.training.run.validation import supported


def score(
    model: Model, device: str, engine: str, data: DataSet, split: Split, folder: RunFolder
) -> dict[str, Any]:
    """Write the predictions for the validation and the test rows, and return their scores.

    A Matbench task wants a number for every row. So there, a property's model guesses an element
    that no training row had from its period and group, and those rows are listed as `guessed`.
    """
    guesses = data.task is not None and not model.target.is_energy
    everything = replace(model, elements=list(range(1, MAX_ATOMIC_NUMBER + 1)))
    predictor = Predictor(everything if guesses else model, device, engine=engine)
    scores: dict[str, Any] = {"validation": None, "test": None}
    for name, path in (("validation", folder.validation), ("test", folder.predictions)):
        if len(rows := getattr(split, name)):
            scores[name] = write_predictions(predictor, data.table, rows, path, data.learns_slopes)
            if guesses:
                guessed = rows[~supported(model, data.table, rows)]
                scores[name]["guessed"] = data.table.ids[guessed].tolist()
    if len(split.test):
        write_formulas(data.table, split.test, folder.formulas)
    return scores


def write_predictions(
    predictor: Predictor, table: CrystalTable, rows: np.ndarray, path: Path, slopes: bool = False
) -> dict[str, Any]:
    """Write `id, prediction, target, std`, and return the scores in the target's unit.

    A row with an element that the model never saw has an empty prediction. With `slopes`, the
    scores hold the MAEs of force components in eV/Å and of stress components in eV/Å³ too.
    """
    known = supported(predictor.model, table, rows)
    values, stds = np.full((2, len(rows)), np.nan)
    slope_errors: dict[str, list[np.ndarray]] = {"force_mae": [], "stress_mae": []}
    results = predictor.results((table.crystal(row) for row in rows[known]), forces=slopes)
    progress = tqdm(np.flatnonzero(known), f"Writing {path.name}", unit="crystal", disable=None)
    for place, result in zip(progress, results, strict=True):
        if isinstance(result, InputError):
            raise InputError(f"row {table.ids[rows[place]]}: {result}")
        values[place], stds[place] = result.value, result.std
        if slopes:
            row = table.row(rows[place])
            if row.forces is not None:
                slope_errors["force_mae"].append((result.forces - row.forces).ravel())
            if row.stress is not None and result.virial is not None:
                difference = result.virial / row.crystal.volume - row.stress
                slope_errors["stress_mae"].append(difference[np.triu_indices(3)])
    labels = table.labels[rows]
    columns = {"id": table.ids[rows], "prediction": values, "target": labels, "std": stds}
    records = zip(*(column.tolist() for column in columns.values()), strict=True)
    write_csv(path, list(columns), (dict(zip(columns, row, strict=True)) for row in records))

    scores = {"rows": len(rows), "unsupported": table.ids[rows[~known]].tolist()}
    scores |= {"mae": None, "rmse": None, "max_error": None}
    if len(errors := np.abs(values - labels)[known & np.isfinite(labels)]):
        rmse = np.sqrt(np.square(errors).mean())
        scores |= {"mae": errors.mean(), "rmse": rmse, "max_error": errors.max()}
    for name, parts in slope_errors.items():
        if parts:
            scores[name] = float(np.nanmean(np.abs(np.concatenate(parts))))
    return scores


def write_formulas(table: CrystalTable, rows: np.ndarray, path: Path) -> None:
    """The test rows' formulas, so that a report needs the run folder alone."""
    records = ({"id": str(table.ids[row]), "formula": table.crystal(row).formula} for row in rows)
    write_csv(path, ["id", "formula"], records)
