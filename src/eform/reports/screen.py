"""What `eform screen` writes: a table, the relaxed structures, and a report."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import chemical_symbols
from pymatgen.analysis.phase_diagram import PhaseDiagram

from eform.crystal.files.writer import write_structures
from eform.inference.hull import Hull, System
from eform.inference.screening import Candidate
from eform.reports.pages import BLUE, GREY, ORANGE, as_image, new_figure, write_page
from eform.storage import write_csv

FILES = TABLE, REPORT, STRUCTURES = "screen.csv", "report.html", "relaxed.extxyz"
REPORT_ROWS, DIAGRAMS = 1000, 12
TRIANGLE = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])


def write_results(
    folder: Path,
    ranked: Sequence[tuple[str, Candidate]],
    refused: Sequence[tuple[str, str]],
    hull: Hull,
    reference: str,
    trained_on: str | None,
) -> list[dict[str, Any]]:
    """Write the candidates, given with their sources and best first. Return the table's rows."""
    rows = [_row(rank, *pair) for rank, pair in enumerate(ranked, 1)]
    write_csv(folder / TABLE, list(rows[0]), rows)
    ends = [candidate.relaxed.atoms for _, candidate in ranked if candidate.relaxed]
    for atoms, row in zip(ends, rows, strict=False):
        atoms.info = {key: row[key] for key in ("rank", "e_form", "hull_distance")}
    if ends:
        write_structures(folder / STRUCTURES, ends)
    else:
        (folder / STRUCTURES).unlink(missing_ok=True)  # it would belong to another table

    systems: dict[System, list[tuple[int, Candidate]]] = defaultdict(list)
    for rank, (_, candidate) in enumerate(ranked[:REPORT_ROWS], 1):
        systems[tuple(np.unique(candidate.crystal.numbers).tolist())].append((rank, candidate))
    drawn = [system for system in systems if len(system) in (2, 3)][:DIAGRAMS]
    write_page(
        folder / REPORT,
        "screen.html",
        rows=rows[:REPORT_ROWS],
        total=len(rows),
        refused=refused,
        relaxed=bool(ends),
        reference=reference,
        trained_on=trained_on,
        diagrams=[_diagram(hull.diagram(system), system, systems[system]) for system in drawn],
    )
    return rows


def _row(rank: int, source: str, candidate: Candidate) -> dict[str, Any]:
    stability, end = candidate.stability, candidate.relaxed
    notes = []
    if not stability.compounds and len(elements := np.unique(candidate.crystal.numbers)) > 1:
        notes.append(f"the reference has no {_name(tuple(elements))} compound")
    if end and not end.converged:
        notes.append("the relaxation did not converge")
    return {
        "rank": rank,
        "source": source,
        "formula": candidate.crystal.formula,
        "e_form": round(candidate.e_form, 6),
        "hull_distance": round(stability.distance, 6),
        "decomposition": " + ".join(f"{x:.3f} {name}" for name, x in stability.products.items()),
        "reference_compounds": stability.compounds,
        "converged": end and end.converged,
        "volume_change": end and round(end.volume_change, 6),
        "note": "; ".join(notes),
    }


def _name(system: System) -> str:
    return "-".join(sorted(chemical_symbols[number] for number in system))


def _diagram(
    diagram: PhaseDiagram, system: System, candidates: Sequence[tuple[int, Candidate]]
) -> dict[str, str]:
    """A binary system's energy against composition, or a ternary system's triangle."""
    symbols, binary = [chemical_symbols[number] for number in system], len(system) == 2

    def place(fractions: Sequence[float], energy: float) -> tuple[float, float]:
        return (fractions[1], energy) if binary else tuple(fractions @ TRIANGLE)

    entries = diagram.qhull_entries
    points = [
        place([entry.composition.get_atomic_fraction(s) for s in symbols], entry.energy_per_atom)
        for entry in entries
    ]
    figure = new_figure(5.2, 4.4)
    axes = figure.subplots()
    for first, second in {pair for facet in diagram.facets for pair in combinations(facet, 2)}:
        axes.plot(*zip(points[first], points[second], strict=True), color=GREY, linewidth=0.8)
    label: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "fontsize": 7}
    for index in np.unique(diagram.facets):
        axes.plot(*points[index], "o", color=BLUE, markersize=5)
        axes.annotate(entries[index].composition.reduced_formula, points[index], (0, -11), **label)
    labelled = set()
    for rank, candidate in candidates:
        fractions = tuple(float(np.mean(candidate.crystal.numbers == z)) for z in system)
        point = place(fractions, candidate.e_form)
        fill = ORANGE if candidate.stability.distance <= 0 else "none"
        axes.plot(*point, "D", color=ORANGE, markerfacecolor=fill, markersize=6)
        if fractions not in labelled:
            axes.annotate(f"#{rank}", point, (0, 6), color=ORANGE, **label)
            labelled.add(fractions)
    axes.set_title(_name(system))
    axes.margins(0.08)
    if binary:
        axes.set(xlabel=f"share of {symbols[1]} atoms", ylabel="formation energy, eV/atom")
    else:
        axes.set_aspect("equal")
        axes.set_axis_off()
    return {"name": _name(system), "image": as_image(figure)}
