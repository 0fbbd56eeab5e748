"""What `eform screen` writes: a table, the relaxed structures, and a report."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from eform.io.writer import without_results, write_structures
from eform.reports.pages import as_image, write_page
from eform.reports.phase_diagrams import Mark, draw
from eform.screening.ranking import COLUMNS, Ranked, Row, system_name, table_rows
from eform.screening.run import Screened
from eform.storage import write_csv
from eform.thermo.hull import Hull, System

FILES = TABLE, REPORT, STRUCTURES = "screen.csv", "report.html", "relaxed.extxyz"
REPORT_ROWS, SHOWN_ROWS, DIAGRAMS = 10_000, 200, 12
EMPTY = (None, "")
BAR_RANGE = (-0.15, 0.35)  # eV/atom


def write_results(
    folder: Path,
    ranked: Ranked,
    refused: Sequence[tuple[str, str]],
    hull: Hull,
    reference: str,
    trained_on: str | None,
) -> list[Row]:
    """Write the candidates, given with their sources and best first. Return the table's rows."""
    rows = table_rows(ranked)
    write_screen(
        folder, Screened(rows, ranked, [*refused], hull, reference, None, trained_on, None)
    )
    return rows


def write_screen(folder: Path, screened: Screened) -> None:
    write_csv(folder / TABLE, COLUMNS, screened.rows)
    ends = []
    for row, (_, candidate) in zip(screened.rows, screened.ranked, strict=True):
        if candidate.relaxed:
            ends.append(atoms := without_results(candidate.relaxed.atoms))
            info = atoms.info | row  # an empty cell, too, replaces what an earlier screen wrote
            atoms.info = {key: value for key, value in info.items() if row.get(key, 0) not in EMPTY}
    if ends:
        write_structures(folder / STRUCTURES, ends)
    else:
        (folder / STRUCTURES).unlink(missing_ok=True)  # it would belong to another table
    write_page(
        folder / REPORT,
        "screen.html",
        screen=screened,
        rows=[row | {"bar": _bar(row)} for row in screened.rows[:REPORT_ROWS]],
        relaxed=bool(ends),
        shown=SHOWN_ROWS,
        bar_range=BAR_RANGE,
        bar_zero=_percent(0.0),
        diagrams=_diagrams(screened),
    )


def _bar(row: Row) -> dict[str, float] | None:
    """Where a hull distance and its interval lie along the cell that draws them."""
    if (distance := row["hull_distance"]) is None:
        return None
    reach = 0.0 if row["std"] is None else row["high"] - row["e_form"]
    left, middle, right = (_percent(distance + side * reach) for side in (-1, 0, 1))
    return {"left": left, "middle": middle, "width": round(right - left, 1), "reach": reach}


def _percent(distance: float) -> float:
    return round(float(np.interp(distance, BAR_RANGE, (0, 100))), 1)


def _diagrams(screened: Screened) -> list[dict[str, str]]:
    """Those of the best candidates' binary and ternary systems."""
    systems: dict[System, list[Mark]] = defaultdict(list)
    for row, (_, candidate) in zip(screened.rows, screened.ranked, strict=True):
        elements, counts = np.unique(candidate.crystal.numbers, return_counts=True)
        system = tuple(elements.tolist())
        if row["rank"] and len(system) in (2, 3) and (system in systems or len(systems) < DIAGRAMS):
            energy = screened.hull.formation_energy(candidate.crystal, candidate.e_form)
            reach = 0.0 if row["std"] is None else row["high"] - row["e_form"]
            shares = tuple((counts / counts.sum()).tolist())
            mark = Mark(row["rank"], row["formula"], shares, energy, row["hull_distance"], reach)
            systems[system].append(mark)
    diagrams = []
    for system, marks in systems.items():
        figure, unlabelled = draw(screened.hull.diagram(system), system, marks)
        name, image = system_name(system), as_image(figure)
        diagrams.append({"name": name, "image": image, "unlabelled": ", ".join(unlabelled)})
    return diagrams
