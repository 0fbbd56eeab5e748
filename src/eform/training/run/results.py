"""What a finished run reports: predictions from full cells in fp32, and their errors."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from eform.data.sources import DataSet
from eform.data.table import CrystalTable
from eform.errors import InputError
from eform.potential.model import Model
from eform.potential.predictor import Predictor
from eform.progress import logged_progress
from eform.storage import write_csv
from eform.structure.record import MAX_ATOMIC_NUMBER
from eform.training.calibration.fit import only_of
from eform.training.calibration.leaks import seen_test_rows
from eform.training.class_scores import class_scores
from eform.training.run.plan import Plan


def score(model: Model, device: str, plan: Plan, shifts: np.ndarray) -> dict[str, Any]:
    """Write the predictions for the validation and the test rows, and return their scores.

    `shifts` take each row's label to the model's scale; what is written is on the labels' own.
    A Matbench task wants a number for every row. So there, a property's model guesses an element
    that no training row had from its period and group, and those rows are listed as `guessed`.
    """
    data, split, folder = plan.data, plan.split, plan.folder
    guesses = data.task is not None and not model.target.is_energy
    everything = replace(model, elements=list(range(1, MAX_ATOMIC_NUMBER + 1)))
    engine = plan.settings.trainer.engine
    predictor = Predictor(everything if guesses else model, device, engine=engine)
    scores: dict[str, Any] = {"validation": None, "test": None}
    for name, path in (("validation", folder.validation), ("test", folder.predictions)):
        if not len(rows := getattr(split, name)):
            continue
        seen = np.zeros(len(rows), bool)
        if plan.base and name == "test":
            seen = seen_test_rows(plan.base, data, split)
        scores[name] = _write(predictor, data, rows, shifts[rows], seen, path)
        if guesses:
            guessed = rows[~only_of(model.elements, data.table, rows)]
            scores[name]["guessed"] = data.table.ids[guessed].tolist()
        if name == "test":
            scores[name]["seen_by_init"] = int(seen.sum())
            write_formulas(data.table, rows, folder.formulas)
    return scores


def _write(
    predictor: Predictor,
    data: DataSet,
    rows: np.ndarray,
    shifts: np.ndarray,
    seen: np.ndarray,
    path: Path,
) -> dict[str, Any]:
    """Write `id, prediction, target, std`, and return the scores in the target's unit.

    A row with an element that the model does not know has an empty prediction. Rows that the
    starting model has `seen` are marked, and count in no score. If forces are learnt, the scores
    hold the MAEs of force components in eV/Å and of stress components in eV/Å³ too.
    """
    table, known = data.table, only_of(predictor.model.elements, data.table, rows)
    values, stds = np.full((2, len(rows)), np.nan)
    components: dict[str, list[np.ndarray]] = {"force_mae": [], "stress_mae": []}
    results = predictor.results(map(table.crystal, rows[known]), forces=data.learns_forces)
    places = logged_progress(np.flatnonzero(known), f"Writing {path.name}", int(known.sum()))
    for place, result in zip(places, results, strict=True):
        if isinstance(result, InputError):
            raise InputError(f"row {table.ids[rows[place]]}: {result}")
        values[place], stds[place] = result.value - shifts[place], result.std
        if data.learns_forces and not seen[place]:
            row = table.row(rows[place])
            if row.forces is not None:
                components["force_mae"].append((result.forces - row.forces).ravel())
            if row.stress is not None and result.virial is not None:
                difference = result.virial / row.crystal.volume - row.stress
                components["stress_mae"].append(difference[np.triu_indices(3)])
    labels = table.labels[rows]
    columns = {"id": table.ids[rows], "prediction": values, "target": labels, "std": stds}
    scores = {"rows": len(rows), "unsupported": table.ids[rows[~known]].tolist()}
    if seen.any():
        columns["seen"], scores["unseen_rows"] = seen, int((~seen).sum())
    records = zip(*(column.tolist() for column in columns.values()), strict=True)
    write_csv(path, list(columns), (dict(zip(columns, row, strict=True)) for row in records))

    scores |= {"mae": None, "rmse": None, "max_error": None}
    scored = known & ~seen & np.isfinite(labels)
    if len(errors := np.abs(values - labels)[scored]):
        rmse = np.sqrt(np.square(errors).mean())
        scores |= {"mae": errors.mean(), "rmse": rmse, "max_error": errors.max()}
        if predictor.target.is_class:
            found = class_scores(labels[scored], values[scored])
            scores |= {name: None if np.isnan(one) else one for name, one in found.items()}
            scores["log_loss"] = -np.log(np.maximum(1 - errors, 1e-12)).mean()
    for name, parts in components.items():
        if parts:
            scores[name] = float(np.nanmean(np.abs(np.concatenate(parts))))
    return scores


def write_formulas(table: CrystalTable, rows: np.ndarray, path: Path) -> None:
    """The test rows' formulas, so that a report needs the run folder alone."""
    records = ({"id": str(table.ids[row]), "formula": table.crystal(row).formula} for row in rows)
    write_csv(path, ["id", "formula"], records)
