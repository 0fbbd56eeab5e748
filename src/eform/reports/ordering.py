"""The ordering evaluation's `report.html`."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ase.data import chemical_symbols
from matplotlib import colormaps
from matplotlib.colors import to_hex

from eform.evaluation.ordering.leaderboard import Standings
from eform.reports.pages import table_positions, write_page


def write_report(standings: Standings, path: Path) -> None:
    lines = standings.leaderboard.to_dict("records")
    structures = standings.rows.drop_duplicates("id")
    comparisons = standings.comparisons
    write_page(
        path,
        "ordering.html",
        corpus=standings.corpus,
        caveat=standings.caveat,
        seen_by=standings.seen_by,
        seen_rows=int(structures.seen.eq(True).sum()),
        all_rows=len(structures),
        lines=lines,
        comparisons=comparisons[comparisons.metric == "mean_spearman"].to_dict("records"),
        views=[_view(standings, line["potential"], line["mode"]) for line in lines],
    )


def _view(standings: Standings, potential: str, mode: str) -> dict[str, Any]:
    elements, rows = (
        table[(table.potential == potential) & (table["mode"] == mode)]
        for table in (standings.elements, standings.rows)
    )
    spearman = dict(zip(elements.element, elements.spearman, strict=True))
    cells, panels = [], []
    for atomic_number, (row, column) in table_positions().items():
        symbol = chemical_symbols[atomic_number]
        value = spearman.get(symbol, np.nan)
        colour = "#eeeeee" if np.isnan(value) else to_hex(colormaps["RdBu"](0.5 + 0.45 * value))
        look = {"colour": colour, "ink": "#fff" if abs(value) > 0.65 else "#222"}
        cells.append({"symbol": symbol, "row": row, "column": column, "spearman": value, **look})
        if symbol in spearman:
            panels.append(_panel(symbol, rows[(rows.element == symbol) & (rows.status == "done")]))
    return {"potential": potential, "mode": mode, "cells": cells, "panels": panels}


def _panel(element: str, rows: pd.DataFrame) -> dict[str, Any]:
    dft, predicted = rows.dft - rows.dft.min(), rows.energy - rows.energy.min()
    span = max(dft.max(), predicted.max(), 1e-3)
    points = {"x": 100 * dft / span, "y": 100 - 100 * predicted / span}
    table = pd.DataFrame({**points, "id": rows.id, "unseen": rows.seen.eq(False)})
    return {"element": element, "span": span, "points": table.to_dict("records")}
