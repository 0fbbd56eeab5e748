"""A run's finished folds, and Matbench's scores of them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from eform.data.folds import FOLDS
from eform.errors import InputError
from eform.training.folder import RunFolder, differences

MAPE_FLOOR = 1e-5  # eV/atom; Matbench skips labels this near to zero
# Test MAE on the official folds in eV/atom, from the models' Matbench submissions.
PUBLISHED = {
    "coGN": (0.0174, 0.0167, 0.0168, 0.0173, 0.0169),
    "iComFormer": (0.01649, 0.01612, 0.01631, 0.01709, 0.01672),
}


def matbench_scores(target: np.ndarray, prediction: np.ndarray) -> dict[str, float]:
    error = np.abs(prediction - target)
    large = np.abs(target) > MAPE_FLOOR
    return {
        "mae": float(error.mean()),
        "rmse": float(np.sqrt(np.square(error).mean())),
        "mape": float((error[large] / np.abs(target[large])).mean()) if large.any() else 0.0,
        "max_error": float(error.max()),
    }


@dataclass(frozen=True)
class Fold:
    """`rows` has id, prediction, target and formula; an unsupported row's prediction is NaN.

    Only an ensemble has `members`.
    """

    number: int
    config: dict[str, Any]
    metrics: dict[str, Any]
    rows: pd.DataFrame
    history: pd.DataFrame
    members: tuple["Fold", ...] = ()

    @property
    def models(self) -> tuple["Fold", ...]:
        return self.members or (self,)

    @property
    def scores(self) -> dict[str, float]:
        predicted = self.rows.dropna(subset="prediction")
        return matbench_scores(predicted.target.to_numpy(), predicted.prediction.to_numpy())


def read_folds(run_dir: Path) -> list[Fold]:
    """The folds that have finished and have scored their test rows."""
    folds = []
    for number in range(FOLDS):
        folder = RunFolder(run_dir / f"fold_{number}")
        if not folder.metrics.exists():
            continue
        metrics = folder.read_metrics()
        if metrics["fold"] != number:
            raise InputError(f"{folder.path} holds the run of fold {metrics['fold']}")
        if metrics["test"] and metrics["test"]["mae"] is not None:
            rows = _read_csv(folder.predictions, ["id", "prediction", "target"])
            rows["formula"] = _read_csv(folder.formulas, ["formula"]).formula
            history = _read_csv(folder.history, ["epochs", "train_mae", "val_mae"])
            folds.append(Fold(number, folder.read_config(), metrics, rows, history))
    if not folds:
        raise InputError(f"{run_dir} holds no finished fold with test predictions")
    if len({fold.metrics["data"]["sha256"] for fold in folds}) > 1:
        raise InputError(f"the folds in {run_dir} were trained on different data")
    return folds


def summarise(folds: list[Fold]) -> dict[str, Any]:
    """Each fold's scores, with their mean and their standard deviation (ddof 0)."""
    table = pd.DataFrame([fold.scores for fold in folds])
    changed = {
        change.split()[0]
        for fold in folds
        for first, model in zip(folds[0].models, fold.models, strict=True)
        for change in differences(first.config, model.config)
    }
    member_maes = np.mean([[one.scores["mae"] for one in fold.members] for fold in folds], axis=0)
    return {
        "data": folds[0].metrics["data"],
        "unit": "eV/atom",
        "folds": [
            {
                "fold": fold.number,
                "rows": len(fold.rows),
                "unsupported": fold.rows.id[fold.rows.prediction.isna()].tolist(),
                "seen_by_init": fold.metrics["test"]["seen_by_init"],
                **fold.scores,
            }
            for fold in folds
        ],
        "mean": table.mean().to_dict(),
        "std": table.std(ddof=0).to_dict(),
        "member_maes": member_maes.tolist(),
        "settings_that_differ": sorted(changed - {"fold", "init_from_sha256"}),
    }


def _read_csv(path: Path, columns: list[str]) -> pd.DataFrame:
    try:
        return pd.read_csv(
            path,
            usecols=columns,
            dtype={name: str if name in ("id", "formula") else float for name in columns},
            keep_default_na=False,  # NaN is a formula
            na_values=[""],
            float_precision="round_trip",
        )
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error
