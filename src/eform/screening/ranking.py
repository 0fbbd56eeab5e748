"""The table of a screen: its order, its columns, and the candidates that are nothing new."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from ase.data import chemical_symbols

from eform.errors import printable
from eform.potential.estimates import Estimate
from eform.potential.uncertainty import probability_within
from eform.screening.assessment import NOT_CONVERGED, Assessment
from eform.screening.candidate import Candidate
from eform.screening.matching import Shape

if TYPE_CHECKING:
    from eform.thermo.references.sources import Reference

COLUMNS = (
    *("rank", "source", "formula", "e_form", "hull_distance", "decomposition"),
    *("reference_compounds", "converged", "volume_change", "note"),
    *("std", "low", "high", "seen", "probability", "within"),
    *("space_group", "relaxed_space_group", "energy_drop", "steps"),
    *("duplicate_of", "reference_match", "scale"),
)
SAME_MINIMUM = 0.01  # eV/atom; relaxed crystals further apart are not duplicates
Ranked = Sequence[tuple[str, Candidate]]
Row = dict[str, Any]


def in_order(candidates: Iterable[tuple[str, Candidate]]) -> list[tuple[str, Candidate]]:
    """Candidates with their sources, best first. Those that can have no rank come last."""

    def key(pair: tuple[str, Candidate]) -> tuple[float, str, float]:
        source, candidate = pair
        stability = candidate.stability
        return math.inf if stability.missing else stability.distance, source, candidate.e_form

    return sorted(candidates, key=key)


def table_rows(
    ranked: Ranked,
    reference: "Reference | None" = None,
    scale: str | None = None,
    within: float = 0.0,
) -> list[Row]:
    rows = [_row(rank, *pair, scale, within) for rank, pair in enumerate(ranked, 1)]
    by_formula: dict[str, list[tuple[Row, Candidate]]] = defaultdict(list)
    for row, (_, candidate) in zip(rows, ranked, strict=True):
        by_formula[row["formula"]].append((row, candidate))
    for group in by_formula.values():
        _mark_matches(group, reference)
    return rows


def system_name(numbers: Iterable[int]) -> str:
    return "-".join(sorted(chemical_symbols[number] for number in numbers))


def _row(rank: int, source: str, candidate: Candidate, scale: str | None, within: float) -> Row:
    stability, end = candidate.stability, candidate.relaxed
    assessment = candidate.assessment or Assessment(Estimate(candidate.e_form), None)
    found, ending = assessment.estimate, assessment.ending
    notes = []
    if stability.missing:
        notes.append(f"no rank, as the reference has no {', '.join(stability.missing)} at all")
    elif not stability.compounds and len(elements := np.unique(candidate.crystal.numbers)) > 1:
        notes.append(f"the reference has no {system_name(elements)} compound")
    notes += found.notes
    if end and not end.converged and NOT_CONVERGED not in notes:
        notes.append(NOT_CONVERGED)
    if end and end.atoms.constraints:
        notes.append("relaxed under its file's constraints")
    distance = math.nan if stability.missing else stability.distance
    row = dict.fromkeys(COLUMNS) | {
        "rank": None if stability.missing else rank,
        "source": source,
        "formula": candidate.crystal.formula,
        "e_form": candidate.e_form,
        "hull_distance": distance,
        "decomposition": " + ".join(f"{x:.3f} {name}" for name, x in stability.products.items()),
        "reference_compounds": stability.compounds,
        "converged": end and end.converged,
        "volume_change": end and end.volume_change,
        "note": "; ".join(notes),
        **found.error_bar(),
        "probability": probability_within(distance, found.std, within),
        "within": within,
        "space_group": assessment.space_group,
        "relaxed_space_group": ending and ending.space_group,
        "energy_drop": ending and ending.energy_drop,
        "steps": end and end.steps,
        "scale": scale,
    }
    return {name: _rounded(value) for name, value in row.items()}


def _rounded(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    return None if math.isnan(value) else round(float(value), 6) + 0.0


def _mark_matches(group: list[tuple[Row, Candidate]], reference: "Reference | None") -> None:
    """`group` has one formula, and is in the table's order."""
    known: list[tuple[str, Shape]] = []
    if reference is not None:
        for index in reference.rows_like(group[0][1].crystal):
            if (crystal := reference.crystal(index)) is not None:
                known.append((printable(str(reference.ids[index])), Shape(crystal)))
    distinct: list[tuple[Row, Shape]] = []
    for row, candidate in group:
        shape = Shape(candidate.crystal)
        gap = SAME_MINIMUM if candidate.relaxed else math.inf
        rivals = [pair for pair in distinct if abs(pair[0]["e_form"] - row["e_form"]) < gap]
        twin = next(shape.matches([other for _, other in rivals]), None)
        if twin is not None:
            row["duplicate_of"] = rivals[twin][0]["source"]
            row["reference_match"] = rivals[twin][0]["reference_match"]
            continue
        distinct.append((row, shape))
        matches = shape.matches([other for _, other in known])
        row["reference_match"] = "; ".join(known[index][0] for index in matches) or None
