"""The `report.html` of a screen or a search. The browser draws its structures and diagrams."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import chemical_symbols, covalent_radii
from ase.data.colors import jmol_colors
from ase.geometry import cell_to_cellpar

from eform.reports.pages import write_page
from eform.structure.record import Crystal
from eform.thermo.hull import Hull
from eform.thermo.references.record import System, composition_of, system_name

REPORT_ROWS, SHOWN_ROWS, DIAGRAMS = 10_000, 200, 6
DRAWN_ATOMS = 400
BAR_RANGE = (-0.15, 0.35)  # eV/atom
# Columns that the page shows only when a row is opened.
DETAILS = (
    *("volume_change", "steps", "seen", "selection_bias"),
    *("reference_lowest", "above_reference_lowest"),
)
Row = Mapping[str, Any]


def write_screen_page(
    path: Path,
    rows: Sequence[Row],
    crystals: Sequence[Crystal],
    hull: Hull,
    refused: Sequence[tuple[str, object]] = (),
    scale: str | None = None,
    trained_on: str | None = None,
    why_no_std: str | None = None,
    title: str | None = None,
) -> None:
    """`rows` are the table's, best first, and `crystals` their structures."""
    pairs = list(zip(rows[:REPORT_ROWS], crystals, strict=False))
    systems = {composition_of(crystal)[0] for row, crystal in pairs if row["rank"]}
    write_page(
        path,
        "ranking.html",
        title=title,
        reference=hull.reference,
        scale=scale,
        trained_on=trained_on,
        why_no_std=why_no_std,
        refused=refused,
        all_rows=rows,
        rows=[{**row, "bar": _bar(row)} for row, _ in pairs],
        filled={name for row in rows for name, cell in row.items() if cell not in (None, "")},
        shown=SHOWN_ROWS,
        bar_range=BAR_RANGE,
        bar_zero=_percent(0.0),
        data={
            "within": rows[0]["within"],
            "gallery": DIAGRAMS,
            "symbols": chemical_symbols,
            "radii": covalent_radii.tolist(),
            "colours": np.rint(255 * jmol_colors).astype(int).tolist(),
            "details": DETAILS,
            "rows": [_details(row, crystal, hull) for row, crystal in pairs],
            **_diagrams(hull, sorted(one for one in systems if len(one) in (2, 3))),
        },
    )


def _bar(row: Row) -> dict[str, float] | None:
    """Where a hull distance and its interval lie along the cell that draws them."""
    if (distance := row["hull_distance"]) is None:
        return None
    left, middle, right = (_percent(distance + side * _reach(row)) for side in (-1, 0, 1))
    return {"left": left, "middle": middle, "width": round(right - left, 1), "reach": _reach(row)}


def _reach(row: Row) -> float:
    return 0.0 if row["std"] is None else round(row["high"] - row["e_form"], 6)


def _percent(distance: float) -> float:
    return round(float(np.interp(distance, BAR_RANGE, (0, 100))), 1)


def _details(row: Row, crystal: Crystal, hull: Hull) -> list[Any]:
    """A list, since names would double the size. An atom is four bytes: its number, x, y and z."""
    shares = np.rint(256 * np.linalg.solve(crystal.cell.T, crystal.positions.T).T) % 256
    packed = np.column_stack([crystal.numbers, shares]).astype(np.uint8).tobytes()
    return [
        round(hull.formation_energy(crystal, row["e_form"]), 4) if row["rank"] else None,
        round(_reach(row), 4),
        len(crystal),
        cell_to_cellpar(crystal.cell).round(2).tolist(),
        base64.b64encode(packed).decode() if len(crystal) <= DRAWN_ATOMS else None,
        *(round(one, 4) if isinstance(one, float) else one for one in map(row.get, DETAILS)),
    ]


def _diagrams(hull: Hull, systems: Iterable[System]) -> dict[str, Any]:
    """Each system's stable phases, as places in one list, and the tie lines between them."""
    phases: dict[tuple[str, str, float], int] = {}
    diagrams = {}
    for system in systems:
        diagram, places = hull.diagram(system), {}
        for index in np.unique(diagram.facets).tolist():
            entry = diagram.qhull_entries[index]
            names = entry.composition.reduced_formula, entry.composition.formula
            places[index] = phases.setdefault(
                (*names, round(entry.energy_per_atom, 4)), len(phases)
            )
        corners = (sorted(places[index] for index in facet) for facet in diagram.facets)
        diagrams[system_name(system)] = sorted({p for c in corners for p in combinations(c, 2)})
    return {"phases": list(phases), "ties": diagrams}
