"""The force evaluation's `report.html`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eform.evaluation.forces import UNITS, Comparison, by_group
from eform.reports.pages import BLUE, GREY, as_image, new_figure, write_page

MAX_PLOTTED_GROUPS = 12
MAX_POINTS = 50_000
WORST_FRAMES = 10


def write_report(comparisons: Sequence[Comparison], summary: Mapping[str, Any], path: Path) -> None:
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
        parity=_parity(comparisons),
        group_plots={name: _parity(groups[name]) for name in sorted(largest) if len(groups) > 1},
        worst=sorted(force_errors, key=lambda frame: -frame["mae"])[:WORST_FRAMES],
    )


def _parity(comparisons: Sequence[Comparison]) -> str | None:
    names = [name for name in UNITS if any(name in each.pairs for each in comparisons)]
    if not names:
        return None
    figure = new_figure(3.3 * len(names), 3.2)
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        pairs = np.hstack([each.pairs[name] for each in comparisons if name in each.pairs])
        # Thinned in order of error, so that the largest stays.
        order = np.argsort(-np.abs(pairs[1] - pairs[0]))
        true, predicted = pairs[:, order[:: 1 + len(order) // MAX_POINTS]]
        axes.axline((true[0], true[0]), slope=1, color=GREY, linewidth=0.8)
        axes.plot(true, predicted, ".", color=BLUE, markersize=3, alpha=0.5)
        axes.set(title=f"{name}, {UNITS[name]}", xlabel="reference", ylabel="predicted")
    return as_image(figure)
