"""Rank rows on a hull, mark those that are nothing new, and say how likely the others are."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from eform.errors import printable
from eform.potential.uncertainty import probability_within
from eform.screening.matching import Shape
from eform.screening.row import Row
from eform.structure.record import as_crystal
from eform.thermo.hull import Hull

# In eV/atom. Two relaxed crystals are one if they have the same shape and lie within the first,
# or nearly the same shape and lie within the second. The third allows for the model's error.
SAME_MINIMUM, SAME_ENERGY, NEAR_REFERENCE = 0.01, 0.002, 0.05
MAX_RIVALS, DRAWS = 200, 500


def rank(rows: Iterable[Row], hull: Hull, within: float) -> list[Row]:
    """The rows, best first, with all but the short list's columns. Those with no rank are last."""
    rows = sorted(rows, key=_system)
    for row in rows:
        _place(row, hull)
    rows.sort(key=lambda r: (r.hull_distance is None, r.hull_distance or 0, r.source, r.e_form))
    by_formula: dict[str, list[Row]] = defaultdict(list)
    for number, row in enumerate(rows, 1):
        row.rank, row.within = None if row.hull_distance is None else number, within
        by_formula[row.crystal.formula].append(row)
    for group in by_formula.values():
        families = _families(sorted(group, key=lambda row: row.e_form))
        _mark_known(families, hull)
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
    row.reference_note = found.note
    row.hull_distance = None if found.no_rank else found.distance
    row.rivals_known = not (found.no_rank or found.unknown_rivals)
    row.decomposition = " + ".join(f"{x:.3f} {name}" for name, x in found.products.items())
    row.reference_compounds = found.compounds
    row.reference_lowest, row.above_reference_lowest = found.lowest_id, found.above_lowest


def _families(group: list[Row]) -> dict[Shape, list[Row]]:
    """The rows of each distinct crystal. `group` has one formula, and ascends in energy."""
    families: dict[Shape, list[Row]] = {}
    for row in group:
        shape = Shape(row.crystal)
        same, near = (
            [one for one, (first, *_) in families.items() if row.e_form - first.e_form < gap]
            for gap in ((SAME_MINIMUM, SAME_ENERGY) if row.relaxed else (math.inf, -math.inf))
        )
        twin = next((same[index] for index in shape.matches(same)), None)
        twin = twin or next((near[index] for index in shape.matches(near, near=True)), None)
        if twin:
            row.duplicate_of = families[twin][0].source
        families.setdefault(twin or shape, []).append(row)
    return families


def _mark_known(families: dict[Shape, list[Row]], hull: Hull) -> None:
    """A crystal is known if it is, lies near, or relaxed from one of the reference's."""
    reference = hull.reference
    listed = reference.rows_like(next(iter(families)).crystal)
    known = {Shape(one): index for index in listed if (one := reference.crystal(index)) is not None}
    for row in chain(*families.values()) if listed and not known else ():
        row.may_be_known = (row.above_reference_lowest or 0) > -NEAR_REFERENCE

    def matching(shape: Shape, among: list[Shape], near: bool = False) -> list[str]:
        found = shape.matches(among, near)
        return [printable(str(reference.ids[known[among[index]]])) for index in found]

    for shape, family in families.items() if known else ():
        ids = matching(shape, [*known])
        if not ids and family[0].relaxed:
            energy = hull.formation_energy(shape.crystal, family[0].e_form)
            gaps = {one: abs(reference.energies[known[one]] - energy) for one in known}
            starts = (matching(Shape(as_crystal(row.given)), [*known]) for row in family)
            near = [one for one in known if gaps[one] < NEAR_REFERENCE]
            ids = next(filter(None, starts), []) or matching(shape, near, near=True)
        for row in family:
            row.reference_match = "; ".join(ids) or None


def _allow_for_selection(families: dict[Shape, list[Row]]) -> None:
    rivals = [family for family in families.values() if not family[0].out_of_domain][:MAX_RIVALS]
    energies = [family[0].e_form for family in rivals]
    stds = [family[0].std or 0.0 for family in rivals]
    biases = selection_bias(energies, stds).tolist() if len(rivals) > 1 else []
    for place, family in enumerate(rivals):
        for row in family if family[0].std else ():
            row.selection_bias = biases[place] if biases else 0.0


def _compete(rows: list[Row], hull: Hull) -> None:
    """A known crystal is on the hull already, with the reference's own energy."""
    below = [row for row in rows if (row.hull_distance or 0) < 0]
    finds = [(row.crystal, row.e_form) for row in below if row.is_new and not row.out_of_domain]
    joint = hull.with_finds(finds) if finds else None
    for row in sorted(rows, key=_system):
        distance = joint.stability(row.crystal, row.e_form).distance if joint else row.hull_distance
        row.hull_distance_with_finds = distance


def _system(row: Row) -> list[int]:
    """A hull keeps only its latest phase diagrams, so it is asked system by system."""
    return sorted(set(row.crystal.numbers.tolist()))
