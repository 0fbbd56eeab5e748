"""The force evaluation's `report.html`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase.units import GPa

from eform.evaluation.forces import Comparison, by_group, unlearnt
from eform.reports.pages import parity_plot, write_page

MAX_PLOTTED_GROUPS = 12
MAX_POINTS = 50_000
WORST_FRAMES = 10
UNITS = {"energy": ("eV/atom", 1.0), "forces": ("eV/Å", 1.0), "stress": ("GPa", 1 / GPa)}


def write_report(comparisons: Sequence[Comparison], summary: Mapping[str, Any], path: Path) -> None:
    comparisons = unlearnt(comparisons)
    groups = by_group(comparisons)
    largest = sorted(groups, key=lambda name: -len(groups[name]))[:MAX_PLOTTED_GROUPS]
    force_errors = [
        {"id": each.id, "group": each.group, "mae": np.abs(np.subtract(*pair)).mean()}
        for each in comparisons
        if (pair := each.pairs.get("forces")) is not None
    ]
    write_page(
        path,
        "forces.html",
        summary=summary,
        gpa=1 / GPa,
        parity=_parity(comparisons),
        group_plots={name: _parity(groups[name]) for name in sorted(largest) if len(groups) > 1},
        worst=sorted(force_errors, key=lambda frame: -frame["mae"])[:WORST_FRAMES],
    )


def _parity(comparisons: Sequence[Comparison]) -> dict[str, str]:
    plots = {}
    for name, (unit, factor) in UNITS.items():
        if found := [each.pairs[name] for each in comparisons if name in each.pairs]:
            pairs = factor * np.hstack(found)
            # Thinned in order of error, so that the largest stays.
            order = np.argsort(-np.abs(pairs[1] - pairs[0]))
            true, predicted = pairs[:, order[:: 1 + len(order) // MAX_POINTS]]
            plots[f"{name.capitalize()}, {unit}"] = parity_plot(true, predicted, "reference", unit)
    return plots
