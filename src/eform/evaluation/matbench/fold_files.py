"""The CSV files of a finished fold, which must hold all that its `metrics.json` counts."""

import io
import logging
from pathlib import Path
from typing import Any

import pandas as pd

from eform.errors import InputError, one_line
from eform.training.run.folder import RunFolder

log = logging.getLogger(__name__)
TYPES = {"id": str, "formula": str, "seen": bool}
CURVES = ["epochs", "train_mae", "val_mae"]


def read_test_rows(folder: RunFolder, test: dict[str, Any]) -> pd.DataFrame:
    """The columns id, prediction, target, formula, seen and, if the run wrote it, std."""
    path, count = folder.predictions, test["rows"]
    try:
        rows = _read_csv(path, ["id", "prediction", "target"], optional=("std", "seen"))
        if len(rows) != count:
            raise ValueError(f"it has {len(rows):,} of {count:,} rows")
        path = folder.formulas
        formulas = _read_csv(path, ["id", "formula"])
        if not formulas.id.equals(rows.id):
            raise ValueError(f"its rows are not those of {folder.predictions.name}")
    except (ValueError, FileNotFoundError) as error:
        raise InputError(
            f"{path} is damaged ({one_line(error)}): delete {folder.metrics} and repeat the "
            "training command, which writes the results again from the checkpoint"
        ) from error
    # Where a run counted its seen rows and did not mark them, any row may be one.
    return rows.assign(formula=formulas.formula, seen=rows.get("seen", test["seen_by_init"] > 0))


def read_history(folder: RunFolder) -> pd.DataFrame:
    """The learning curves. No score depends on them, so a report can do without."""
    try:
        return _read_csv(folder.history, CURVES)
    except (ValueError, FileNotFoundError) as error:
        log.warning(
            "%s is damaged (%s): restore it to see this fold's learning curves",
            folder.history,
            one_line(error),
        )
        return pd.DataFrame(columns=CURVES, dtype=float)


def _read_csv(path: Path, columns: list[str], optional: tuple[str, ...] = ()) -> pd.DataFrame:
    content = path.read_bytes()
    if not content.endswith(b"\n"):
        raise ValueError("its last line is cut short")
    wanted = [*columns, *optional]
    table = pd.read_csv(
        io.BytesIO(content),
        usecols=lambda name: name in wanted,
        dtype={name: TYPES.get(name, float) for name in wanted},
        keep_default_na=False,  # NaN is a formula
        na_values=[""],
        float_precision="round_trip",
    )
    if missing := [name for name in columns if name not in table]:
        raise ValueError(f"it has no column {missing[0]}")
    return table
