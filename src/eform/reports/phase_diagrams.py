"""Binary and ternary phase diagrams, with candidates coloured by their distance from the hull."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from ase.data import chemical_symbols
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.transforms import Bbox
from pymatgen.analysis.phase_diagram import PhaseDiagram

from eform.screening.ranking import system_name
from eform.thermo.hull import System

TRIANGLE = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
COLOR_RANGE = (-0.05, 0.3)  # eV/atom
LABELLED_CANDIDATES = 12
SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
# Where a label may go, nearest first: a gap in pixels, and a direction.
GAPS = (9, 22, 38, 56, 78)
DIRECTIONS = [(0, -1), (0, 1), (1, 0), (-1, 0), (1, -1), (-1, -1), (1, 1), (-1, 1)]
MARKER_RADIUS = 7  # pixels


class Mark(NamedTuple):
    """A candidate. Its formation energy, distance and half interval are in eV/atom."""

    rank: int
    formula: str
    shares: tuple[float, ...]
    energy: float
    distance: float
    reach: float


class Label(NamedTuple):
    text: str
    point: tuple[float, float]
    is_candidate: bool


def draw(diagram: PhaseDiagram, system: System, marks: Sequence[Mark]) -> tuple[Figure, list[str]]:
    """`marks` come best first. Also returns the labels that found no room."""
    symbols, binary = [chemical_symbols[number] for number in system], len(system) == 2

    def place(shares: Sequence[float], energy: float) -> tuple[float, float]:
        return (shares[1], energy) if binary else tuple(shares @ TRIANGLE)

    figure = Figure(figsize=(6.4, 5.2), dpi=130)
    axes = figure.add_axes((0.12, 0.1, 0.73, 0.82) if binary else (0.0, 0.02, 0.87, 0.9))
    entries = diagram.qhull_entries
    points = [
        place([entry.composition.get_atomic_fraction(s) for s in symbols], entry.energy_per_atom)
        for entry in entries
    ]
    for first, second in sorted({p for facet in diagram.facets for p in combinations(facet, 2)}):
        axes.plot(*zip(points[first], points[second], strict=True), color="#bbb", linewidth=0.7)
    stable = sorted(np.unique(diagram.facets), key=lambda index: len(entries[index].composition))
    x, y = np.transpose([points[index] for index in stable])
    axes.scatter(x, y, s=18, c="#222", zorder=4)

    best = list({mark.shares: mark for mark in reversed(marks)}.values())
    best.sort()
    drawn = (marks if binary else best)[::-1]
    x, y = np.transpose([place(mark.shares, mark.energy) for mark in drawn])
    if binary:
        axes.errorbar(x, y, [mark.reach for mark in drawn], fmt="none", color="#777", linewidth=0.8)
    colors = axes.scatter(
        x,
        y,
        s=70,
        c=[mark.distance for mark in drawn],
        marker="D",
        cmap="RdYlBu_r",
        norm=TwoSlopeNorm(0.05, *COLOR_RANGE),
        edgecolors="#222",
        linewidths=0.7,
        zorder=3,
    )
    bar = figure.colorbar(colors, figure.add_axes((0.87, 0.2, 0.02, 0.6)), extend="both")
    bar.set_ticks([-0.05, 0, 0.05, 0.1, 0.2, 0.3])
    bar.ax.tick_params(labelsize=8)
    bar.set_label("distance from the hull, eV/atom", size=9, labelpad=0)
    axes.set_title(system_name(system))
    axes.margins(0.12)
    if binary:
        axes.set(xlabel=f"share of {symbols[1]} atoms", ylabel="formation energy, eV/atom")
    else:
        axes.set_aspect("equal")
        axes.set_axis_off()

    phases = [
        Label(entries[i].composition.reduced_formula.translate(SUBSCRIPTS), points[i], False)
        for i in stable
    ]
    candidates = [
        Label(f"#{m.rank} {m.formula.translate(SUBSCRIPTS)}", place(m.shares, m.energy), True)
        for m in best[:LABELLED_CANDIDATES]
    ]
    corners = len(system)
    labels = [*phases[:corners], *candidates, *phases[corners:]]
    markers = [*(label.point for label in phases), *zip(x, y, strict=True)]
    return figure, _write_labels(figure, axes, labels, markers)


def _write_labels(
    figure: Figure, axes: Axes, labels: Sequence[Label], markers: Sequence[tuple[float, float]]
) -> list[str]:
    """Put each label at the nearest place that covers no marker and no other label."""
    renderer = FigureCanvasAgg(figure).get_renderer()
    axes.autoscale_view()
    axes.apply_aspect()
    centers = axes.transData.transform(markers)
    taken = np.hstack([centers - MARKER_RADIUS, centers + MARKER_RADIUS])
    unlabelled = []
    for label in labels:
        weight = "bold" if label.is_candidate else "normal"
        probe = Text(0, 0, label.text, size=8.5, weight=weight, figure=figure)
        half = np.array(probe.get_window_extent(renderer).size) / 2 + 1.5
        anchor = axes.transData.transform(label.point)
        if not (room := _find_room(anchor, half, taken, axes.bbox)):
            unlabelled.append(label.text)
            continue
        center, gap = room
        taken = np.vstack([taken, [*center - half, *center + half]])
        leader = {"arrowstyle": "-", "color": "#444", "linewidth": 0.5, "shrinkA": 0}
        axes.annotate(
            label.text,
            label.point,
            (center - anchor) * 72 / figure.dpi,
            textcoords="offset points",
            ha="center",
            va="center",
            size=8.5,
            weight=weight,
            bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.3},
            arrowprops=leader if gap > GAPS[0] else None,
            zorder=5,
        )
    return unlabelled


def _find_room(
    anchor: np.ndarray, half: np.ndarray, taken: np.ndarray, frame: Bbox
) -> tuple[np.ndarray, int] | None:
    """The centre of a free box of twice `half`, in pixels, and its gap from `anchor`."""
    outward = anchor - frame.get_points().mean(axis=0)
    directions = sorted(DIRECTIONS, key=lambda d: -np.dot(d, outward) / np.hypot(*d) ** 2)
    for gap in GAPS:
        for direction in directions:
            center = anchor + direction * (half + gap)
            low, high = center - half, center + half
            covers = ((taken[:, :2] < high) & (low < taken[:, 2:])).all(axis=1).any()
            if not covers and (low > frame.min).all() and (high < frame.max).all():
                return center, gap
    return None
