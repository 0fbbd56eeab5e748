"""The ordering evaluation's `report.html`."""

from pathlib import Path
from typing import Any

import pandas as pd
from ase.data import atomic_numbers

from eform.evaluation.ordering.leaderboard import Standings
from eform.reports.pages import number, periodic_table, write_page


def write_report(standings: Standings, path: Path) -> None:
    lines = standings.leaderboard.to_dict("records")
    comparisons = standings.comparisons
    write_page(
        path,
        "ordering.html",
        corpus=standings.corpus,
        caveat=standings.caveat,
        seen_by=standings.seen_by,
        all_rows=standings.rows.id.nunique(),
        lines=lines,
        comparisons=comparisons[comparisons.metric == "mean_spearman"].to_dict("records"),
        views=[_view(standings, line["potential"], line["mode"]) for line in lines],
    )


def _view(standings: Standings, potential: str, mode: str) -> dict[str, Any]:
    elements, rows = (
        table[(table.potential == potential) & (table["mode"] == mode)]
        for table in (standings.elements, standings.rows)
    )
    spearman = elements.set_index("element").spearman
    done = rows[rows.status == "done"]
    return {
        "potential": potential,
        "mode": mode,
        "cells": periodic_table(spearman.dropna().to_dict()),
        "labels": {symbol: number(value, 2) for symbol, value in spearman.items()},
        "panels": [
            _panel(symbol, done[done.element == symbol])
            for symbol in sorted(spearman.index, key=atomic_numbers.__getitem__)
        ],
    }


def _panel(element: str, rows: pd.DataFrame) -> dict[str, Any]:
    dft, predicted = rows.dft - rows.dft.min(), rows.energy - rows.energy.min()
    span = max(dft.max(), predicted.max(), 1e-3)
    points = {"x": 100 * dft / span, "y": 100 - 100 * predicted / span}
    table = pd.DataFrame({**points, "id": rows.id, "unseen": rows.seen.eq(False)})
    return {"element": element, "span": span, "points": table.to_dict("records")}
