"""Predict candidates, relaxed or as they are, and place them on a hull."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ase import Atoms

from eform.errors import InputError
from eform.potential.predictor import Predictor
from eform.relax.batches import relax_many
from eform.relax.options import Relaxed
from eform.screening.assessment import Assessment
from eform.structure.record import Crystal, as_crystal
from eform.thermo.hull import Hull, Stability

if TYPE_CHECKING:
    from eform.relax.ase_optimizers import RelaxSettings


@dataclass(frozen=True)
class Candidate:
    """`e_form` is in eV/atom. `relaxed` is None for a structure that was taken as given.

    `assessment` is on the scale of `e_form`.
    """

    crystal: Crystal
    e_form: float
    stability: Stability
    relaxed: Relaxed | None
    assessment: Assessment | None = None


def place(
    given: Atoms, assessment: Assessment, hull: Hull, model_scale: str | None, scale: str | None
) -> Candidate:
    """Put an assessed structure on a hull whose energies are on `scale`."""
    relaxed = assessment.relaxed(given)
    crystal = as_crystal(relaxed.atoms if relaxed else given)
    found = assessment.estimate.on_scale(crystal, model_scale, scale)
    stability = hull.stability(crystal, found.value)
    return Candidate(crystal, found.value, stability, relaxed, replace(assessment, estimate=found))


def screen(
    predictor: Predictor, hull: Hull, structures: Sequence[Atoms], relax: "RelaxSettings | None"
) -> Iterator[tuple[int, Candidate | InputError]]:
    """Yield each structure's index and outcome as it ends.

    This is the bare loop, with ASE's BFGS steps and no error bars: `eform.screen` does the rest.
    """
    predictor.require_energy("screening")
    outcomes = (
        relax_many(predictor, structures, relax.fmax, relax.steps)
        if relax
        else enumerate(predictor.outcomes(map(as_crystal, structures)))
    )
    for index, outcome in outcomes:
        if isinstance(outcome, InputError):
            yield index, outcome
            continue
        if isinstance(outcome, Relaxed):
            crystal, e_form, relaxed = as_crystal(outcome.atoms), outcome.energy, outcome
        else:
            crystal, e_form, relaxed = as_crystal(structures[index]), outcome, None
        yield index, Candidate(crystal, e_form, hull.stability(crystal, e_form), relaxed)
