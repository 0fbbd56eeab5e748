"""The `report.html` of a run's folds."""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from ase.data import atomic_numbers

from eform.evaluation.matbench.scores import INTERVAL_STDS, Fold, published_folds, published_means
from eform.reports.pages import BLUE, GREY, as_image, new_figure, write_page

WORST_ROWS = 20


class ErrorUnit(NamedTuple):
    """How errors are shown: times `factor`, and a mean error with `digits` decimals."""

    name: str
    factor: float
    digits: int

    @classmethod
    def of(cls, folds: list[Fold]) -> "ErrorUnit":
        if folds[0].target.is_energy:
            return cls("meV/atom", 1000, 2)
        magnitude = math.floor(math.log10(folds[0].scores["mae"] or 1))
        return cls(folds[0].target.unit or "the labels' unit", 1, max(3 - magnitude, 2))


def write_report(folds: list[Fold], summary: dict[str, Any], path: Path) -> None:
    rows = pd.concat(fold.scored_rows.assign(fold=fold.number) for fold in folds)
    rows["error"] = (rows.prediction - rows.target).abs()
    numbers, errors = [fold.number for fold in folds], ErrorUnit.of(folds)
    calibrated = all(fold.is_calibrated for fold in folds)
    write_page(
        path,
        "matbench.html",
        **summary,
        target=folds[0].target,
        is_task=folds[0].task is not None,
        errors=errors,
        published={name: np.array(maes)[numbers] for name, maes in published_folds(folds).items()},
        published_means=published_means(folds),
        teachers=sorted({name for fold in folds for name in fold.teachers}),
        networks=folds[0].config.get("members", 1),
        pretrained=any(model.config["init_from"] for fold in folds for model in fold.models),
        coverage=(rows.error <= INTERVAL_STDS * rows["std"]).mean() if calibrated else None,
        overview=_overview(rows, folds, errors),
        by_element=_by_element(rows, errors),
        worst=rows.nlargest(WORST_ROWS, "error").to_dict("records"),
    )


def _overview(rows: pd.DataFrame, folds: list[Fold], errors: ErrorUnit) -> str:
    figure = new_figure(11, 4.6)
    parity, curves = figure.subplots(1, 2)
    parity.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    size = 2 if len(rows) > 5000 else 10
    parity.scatter(rows.target, rows.prediction, s=size, color=BLUE, alpha=0.4, linewidths=0)
    unit = _plain(folds[0].target.unit or errors.name)
    parity.set(title="Test rows", xlabel=f"DFT, {unit}", ylabel=f"predicted, {unit}")
    for fold in folds:
        history, colour = fold.history, f"C{fold.number}"
        curves.plot(history.epochs, errors.factor * history.train_mae, color=colour, alpha=0.3)
        checked = history.dropna(subset="val_mae")
        label, maes = f"fold {fold.number}", errors.factor * checked.val_mae
        curves.plot(checked.epochs, maes, "o-", color=colour, ms=3, label=label)
    curves.set(title="Validation, and training (faint)", xlabel="epochs")
    curves.set_ylabel(f"MAE, {_plain(errors.name)}")
    if any(len(fold.history) for fold in folds):
        curves.set_yscale("log")
    curves.legend()
    return as_image(figure)


def _by_element(rows: pd.DataFrame, errors: ErrorUnit) -> str:
    holders = rows.assign(element=rows.formula.map(re.compile("[A-Z][a-z]?").findall))
    mae = errors.factor * holders.explode("element").groupby("element").error.mean()
    mae = mae.sort_index(key=lambda symbols: symbols.map(atomic_numbers))
    figure = new_figure(11, 3)
    axes = figure.subplots()
    axes.bar(mae.index, mae, color=BLUE)
    axes.set(ylabel=f"MAE, {_plain(errors.name)}", xlim=(-1, len(mae)))
    axes.tick_params(axis="x", labelsize=7, rotation=90)
    return as_image(figure)


def _plain(text: str) -> str:
    """Matplotlib would read what lies between two dollar signs as mathematics."""
    return text.replace("$", r"\$")
