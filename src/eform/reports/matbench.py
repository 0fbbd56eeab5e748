"""The `report.html` of a run's folds."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ase.data import atomic_numbers

from eform.evaluation.matbench.scores import PUBLISHED, Fold
from eform.reports.pages import BLUE, GREY, as_image, new_figure, write_page

WORST_ROWS = 20


def write_report(folds: list[Fold], summary: dict[str, Any], path: Path) -> None:
    rows = pd.concat(fold.rows.assign(fold=fold.number) for fold in folds)
    rows = rows.dropna(subset="prediction")
    rows["error"] = (rows.prediction - rows.target).abs()
    published = {
        name: np.array(maes)[[f.number for f in folds]] for name, maes in PUBLISHED.items()
    }
    write_page(
        path,
        "matbench.html",
        **summary,
        published=published,
        overview=_overview(rows, folds),
        by_element=_by_element(rows),
        worst=rows.nlargest(WORST_ROWS, "error").to_dict("records"),
    )


def _overview(rows: pd.DataFrame, folds: list[Fold]) -> str:
    figure = new_figure(11, 4.6)
    parity, curves = figure.subplots(1, 2)
    parity.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    size = 2 if len(rows) > 5000 else 10
    parity.scatter(rows.target, rows.prediction, s=size, color=BLUE, alpha=0.4, linewidths=0)
    parity.set(title="Test rows", xlabel="DFT, eV/atom", ylabel="predicted, eV/atom")
    for fold in folds:
        history, colour = fold.history, f"C{fold.number}"
        curves.plot(history.epochs, 1000 * history.train_mae, color=colour, alpha=0.3)
        checked = history.dropna(subset="val_mae")
        label = f"fold {fold.number}"
        curves.plot(checked.epochs, 1000 * checked.val_mae, "o-", color=colour, ms=3, label=label)
    curves.set(title="Validation, and training (faint)", xlabel="epochs", ylabel="MAE, meV/atom")
    curves.set_yscale("log")
    curves.legend()
    return as_image(figure)


def _by_element(rows: pd.DataFrame) -> str:
    holders = rows.assign(element=rows.formula.map(re.compile("[A-Z][a-z]?").findall))
    mae = 1000 * holders.explode("element").groupby("element").error.mean()
    mae = mae.sort_index(key=lambda symbols: symbols.map(atomic_numbers))
    figure = new_figure(11, 3)
    axes = figure.subplots()
    axes.bar(mae.index, mae, color=BLUE)
    axes.set(ylabel="MAE, meV/atom", xlim=(-1, len(mae)))
    axes.tick_params(axis="x", labelsize=7, rotation=90)
    return as_image(figure)
