"""Rank rows on a hull, and say how likely each is to lie near it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from eform.potential.uncertainty import probability_within
from eform.screening.novelty import Families, Relax, find_duplicates, find_known
from eform.screening.row import Row
from eform.thermo.hull import Hull, Stability

MAX_RIVALS, DRAWS = 200, 500


def rank(rows: Iterable[Row], hull: Hull, within: float, relax: Relax | None = None) -> list[Row]:
    """The rows, best first, with all but the short list's columns."""
    rows = sorted(rows, key=_system)
    for row in rows:
        _place(row, hull)
    rows.sort(key=_merit)
    by_formula: dict[str, list[Row]] = defaultdict(list)
    for number, row in enumerate(rows, 1):
        row.rank, row.within = None if row.hull_distance is None else number, within
        by_formula[row.crystal.formula].append(row)
    formulas = [find_duplicates(group) for group in by_formula.values()]
    find_known(formulas, hull, relax)
    for families in formulas:
        _allow_for_selection(families)
    _compete([row for row in rows if row.rank], hull)
    for row in rows:
        row.probability = probability(row, row.hull_distance) if row.rivals_known else None
    return rows


def probability(row: Row, distance: float | None) -> float | None:
    """That this predicted distance from a hull is truly at most `row.within`."""
    if distance is None or row.std is None or row.within is None:
        return None
    return probability_within(distance + (row.selection_bias or 0), row.std, row.within)


def selection_bias(energies: Sequence[float], stds: Sequence[float]) -> np.ndarray:
    """How far too low each of these ascending energies is expected to be, given its place.

    The lowest of many predictions is partly the lowest error. This is the bootstrap estimate:
    add errors to the energies, sort again, and take the mean error at each place.
    """
    errors = np.random.default_rng(0).normal(size=(DRAWS, len(energies))) * stds
    errors = np.concatenate([errors, -errors])
    by_place = np.take_along_axis(errors, np.argsort(errors + energies, axis=1), axis=1)
    return np.asarray(np.maximum(-by_place.mean(axis=0), 0))


def _place(row: Row, hull: Hull) -> None:
    found = hull.stability(row.crystal, row.e_form)
    if row.is_partly_oxidised:
        found = Stability(math.nan, {}, found.compounds, no_rank="its energy is without +U")
    row.reference_note = found.note
    row.hull_distance = None if found.no_rank else found.distance
    row.rivals_known = not (found.no_rank or found.unknown_rivals)
    row.decomposition = " + ".join(f"{x:.3f} {name}" for name, x in found.products.items())
    row.reference_compounds = found.compounds
    row.reference_lowest, row.above_reference_lowest = found.lowest_id, found.above_lowest


def _merit(row: Row) -> tuple[str, float, str]:
    """Rows with no rank come last, and each formula's are in order of energy."""
    if row.hull_distance is None:
        return row.crystal.formula, row.e_form, row.source
    return "", row.hull_distance, row.source


def _allow_for_selection(families: Families) -> None:
    rivals = [family for family in families.values() if not family[0].out_of_domain][:MAX_RIVALS]
    energies = [family[0].e_form for family in rivals]
    stds = [family[0].std or 0.0 for family in rivals]
    biases = selection_bias(energies, stds).tolist() if len(rivals) > 1 else [0.0]
    for family, std, bias in zip(rivals, stds, biases, strict=False):
        for row in family:
            row.selection_bias = bias if std else None


def _compete(rows: list[Row], hull: Hull) -> None:
    """A known crystal is on the hull already, with the reference's own energy."""
    below = [row for row in rows if (row.hull_distance or 0) < 0]
    finds = [(row.crystal, row.e_form) for row in below if row.is_new and not row.out_of_domain]
    joint = Hull(hull.reference, finds) if finds else None
    for row in sorted(rows, key=_system):
        distance = joint.stability(row.crystal, row.e_form).distance if joint else row.hull_distance
        row.hull_distance_with_finds = distance


def _system(row: Row) -> list[int]:
    """A hull keeps only its latest phase diagrams, so it is asked system by system."""
    return sorted(set(row.crystal.numbers.tolist()))
