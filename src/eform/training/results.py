"""What a finished run reports: predictions from full cells in fp32, and their errors."""

from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from eform.data.table import CrystalTable
from eform.inference.predictor import Predictor
from eform.storage import write_csv


def write_predictions(
    predictor: Predictor, table: CrystalTable, rows: np.ndarray, path: Path
) -> dict[str, Any]:
    """Write `id, prediction, target`, and return the scores in eV/atom.

    A row with an element that the model never saw has an empty prediction.
    """
    counts = table.compositions(rows)
    supported = ~np.delete(counts, predictor.model.elements, axis=1).any(axis=1)
    predictions = np.full(len(rows), np.nan)
    progress = tqdm(rows[supported], f"Writing {path.name}", unit="crystal", mininterval=1.0)
    predictions[supported] = predictor.predict(table.crystal(row) for row in progress)
    columns = {"id": table.ids[rows], "prediction": predictions, "target": table.labels[rows]}
    records = zip(*(column.tolist() for column in columns.values()), strict=True)
    write_csv(path, list(columns), (dict(zip(columns, row, strict=True)) for row in records))
    errors = np.abs(predictions - table.labels[rows])[supported]
    scores = {"rows": len(rows), "unsupported": table.ids[rows[~supported]].tolist()}
    if not len(errors):
        return {**scores, "mae": None, "rmse": None, "max_error": None}
    rmse = np.sqrt(np.square(errors).mean())
    return {**scores, "mae": errors.mean(), "rmse": rmse, "max_error": errors.max()}


def write_formulas(table: CrystalTable, rows: np.ndarray, path: Path) -> None:
    """The test rows' formulas, so that a report needs the run folder alone."""
    records = ({"id": str(table.ids[row]), "formula": table.crystal(row).formula} for row in rows)
    write_csv(path, ["id", "formula"], records)
