"""All that the model has to say about a structure, after relaxing it or as it is."""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from ase import Atoms

from eform.errors import InputError, one_line
from eform.potential.domain import changed_beyond_recognition
from eform.potential.estimates import Estimate, estimate
from eform.relax.options import Relaxed, RelaxOptions, moved_to
from eform.structure.record import Crystal, as_crystal
from eform.structure.symmetry import MAX_SYMMETRY_ATOMS, group_and_size, idealised

if TYPE_CHECKING:
    from eform.potential.predictor import Predictor

NOT_CONVERGED = "the relaxation did not converge"
# A relaxation stops before soft modes have shed all of the rattle, which hides their symmetry.
LOOSE_TOLERANCES = (0.2, 0.1)  # Å
SAME_ENERGY = 5e-4  # eV/atom


@dataclass(frozen=True)
class Ending:
    """Where a relaxation ended. `energy_drop` is in eV/atom, from the structure as given."""

    positions: np.ndarray
    cell: np.ndarray
    converged: bool
    steps: int
    energy_drop: float
    space_group: int | None


@dataclass(frozen=True)
class Assessment:
    """`estimate` is of the last geometry, on the model's scale; `space_group` is the first's."""

    estimate: Estimate
    space_group: int | None
    ending: Ending | None = None

    def relaxed(self, given: Atoms) -> Relaxed | None:
        if not (ending := self.ending):
            return None
        end = moved_to(given, ending.positions, ending.cell)
        energy = self.estimate.value * len(end)
        return Relaxed.between(given, end, energy, ending.converged, ending.steps)


Outcome = Assessment | str  # text is the cause of a refusal


def assess(
    predictor: "Predictor", structures: Sequence[Atoms], options: RelaxOptions | None
) -> list[Outcome]:
    crystals = [as_crystal(atoms) for atoms in structures]
    outcomes: list[Outcome] = [
        one_line(one) if isinstance(one, InputError) else Assessment(one, _space_group(crystal))
        for crystal, one in zip(crystals, estimate(predictor, crystals, not options), strict=True)
    ]
    if options is None:
        return outcomes
    from eform.potential.calculator import CANNOT_RELAX
    from eform.relax.batches import relax_all

    starts = [(index, one) for index, one in enumerate(outcomes) if isinstance(one, Assessment)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", re.escape(CANNOT_RELAX))  # said once, not by each worker
        ends = list(relax_all(predictor, (structures[i] for i, _ in starts), options))
    for position, end in ends:
        index, start = starts[position]
        if isinstance(end, InputError):
            outcomes[index] = one_line(end)
        else:
            outcomes[index] = _conclude(predictor, crystals[index], start, end)
    return outcomes


def _conclude(predictor: "Predictor", given: Crystal, start: Assessment, end: Relaxed) -> Outcome:
    (last,) = estimate(predictor, [crystal := as_crystal(end.atoms)])
    if isinstance(last, InputError):
        return one_line(last)
    notes = [*last.notes, changed_beyond_recognition(given, crystal)]
    notes.append(None if end.converged else NOT_CONVERGED)
    last = replace(last, std=predictor.relaxed_std(last.std), notes=tuple(filter(None, notes)))
    drop, group = start.estimate.value - last.value, _space_group(crystal)
    if group not in (None, start.space_group) and (ideal := _ideal(predictor, crystal, last.value)):
        group, last = _space_group(ideal), replace(last, seen=predictor.seen(ideal))
    ending = Ending(crystal.positions, crystal.cell, end.converged, end.steps, drop, group)
    return Assessment(last, start.space_group, ending)


def _ideal(predictor: "Predictor", crystal: Crystal, energy: float) -> Crystal | None:
    """The crystal without any small distortion that gains it no energy."""
    symmetry = group_and_size(crystal)
    for tolerance in LOOSE_TOLERANCES:
        if (ideal := idealised(crystal, tolerance)) is None:
            continue
        if group_and_size(ideal) == symmetry:
            return None
        (found,) = estimate(predictor, [ideal], look_up=False)
        if isinstance(found, Estimate) and found.value < energy + SAME_ENERGY:
            return ideal
    return None


def _space_group(crystal: Crystal) -> int | None:
    possible = crystal.pbc.all() and len(crystal) <= MAX_SYMMETRY_ATOMS
    return group_and_size(crystal)[0] if possible else None


def to_record(outcome: Outcome) -> dict[str, Any]:
    """For JSON, which gives every number back exactly."""
    if isinstance(outcome, str):
        return {"refused": outcome}
    record = asdict(outcome)
    if math.isnan(outcome.estimate.std):
        record["estimate"]["std"] = None
    if ending := record["ending"]:
        ending.update(positions=ending["positions"].tolist(), cell=ending["cell"].tolist())
    return record


def from_record(record: Mapping[str, Any]) -> Outcome:
    if "refused" in record:
        return str(record["refused"])
    found, ending = record["estimate"], record["ending"]
    std = math.nan if found["std"] is None else found["std"]
    if ending:
        ending = Ending(**ending | {key: np.array(ending[key]) for key in ("positions", "cell")})
    stored = Estimate(found["value"], std, found["seen"], tuple(found["notes"]))
    return Assessment(stored, record["space_group"], ending)
