"""The `report.html` of a run's folds."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from eform.evaluation.matbench.scores import (
    Fold,
    coverage,
    mae_by_element,
    published_folds,
    published_means,
)
from eform.reports.pages import as_image, new_plot, number, parity_plot, periodic_table, write_page
from eform.training.class_scores import roc_curve

WORST_ROWS = 20
# The scores of a table, by their headings.
ERRORS = {"MAE": "mae", "RMSE": "rmse", "worst": "max_error"}
CLASS_SCORES = {"ROC-AUC": "rocauc", "accuracy": "accuracy", "F1": "f1", "ranking": "ranking_auc"}


class ErrorUnit(NamedTuple):
    """How errors are shown: times `factor`, and a mean error with `digits` decimals."""

    name: str
    factor: float
    digits: int

    @classmethod
    def of(cls, folds: list[Fold]) -> "ErrorUnit":
        if folds[0].target.is_energy:
            return cls("meV/atom", 1000, 2)
        if folds[0].target.is_class:
            return cls("probability", 1, 4)
        magnitude = math.floor(math.log10(folds[0].scores["mae"] or 1))
        return cls(folds[0].target.unit or "the labels' unit", 1, max(3 - magnitude, 2))


def write_report(folds: list[Fold], summary: dict[str, Any], path: Path) -> None:
    rows = pd.concat(fold.scored_rows.assign(fold=fold.number) for fold in folds)
    rows["error"] = (rows.prediction - rows.target).abs()
    numbers, errors = [fold.number for fold in folds], ErrorUnit.of(folds)
    maes, target = pd.Series(mae_by_element(folds)), folds[0].target
    write_page(
        path,
        "matbench.html",
        **summary,
        target=target,
        is_task=folds[0].task is not None,
        errors=errors,
        columns=CLASS_SCORES if target.is_class else ERRORS,
        kinds=folds[0].networks,
        published={name: np.array(maes)[numbers] for name, maes in published_folds(folds).items()},
        published_means=published_means(folds),
        teachers=sorted({name for fold in folds for name in fold.teachers}),
        sources=sorted({name for fold in folds for name in fold.sources}),
        networks=folds[0].config.get("members", 1),
        pretrained=any(model.config["init_from"] for fold in folds for model in fold.models),
        coverage=coverage(folds),
        scored={fold.number: len(fold.scored_rows) for fold in folds},
        parity=_roc_curves(folds)
        if target.is_class
        else parity_plot(rows.target, rows.prediction, "DFT", target.unit or errors.name),
        curves=_learning_curves(folds, errors),
        elements=periodic_table(-(maes / (maes.quantile(0.95) or 1)).clip(upper=1)),
        element_maes={z: number(mae, errors.digits - 2, errors.factor) for z, mae in maes.items()},
        worst=rows.nlargest(WORST_ROWS, "error").to_dict("records"),
    )


def _roc_curves(folds: list[Fold]) -> str:
    axes = new_plot("false positive rate", "true positive rate")
    for fold in folds:
        curve = roc_curve(*fold.scored_rows[["target", "prediction"]].to_numpy().T)
        axes.plot(*curve, color=f"C{fold.number}")
    return as_image(axes)


def _learning_curves(folds: list[Fold], errors: ErrorUnit) -> str:
    axes = new_plot("epochs", f"MAE, {errors.name}")
    for fold in folds:
        history, colour = fold.history, f"C{fold.number}"
        axes.plot(history.epochs, errors.factor * history.train_mae, color=colour, alpha=0.3)
        checked = history.dropna(subset="val_mae")
        label, maes = f"fold {fold.number}", errors.factor * checked.val_mae
        axes.plot(checked.epochs, maes, "o-", color=colour, ms=3, label=label)
    if any(len(fold.history) for fold in folds):
        axes.set_yscale("log")
    axes.legend(frameon=False)
    return as_image(axes)
