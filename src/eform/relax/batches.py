"""Relax many cells at once: one call of the network serves a step of each."""

import math
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np
from ase import Atoms
from threadpoolctl import ThreadpoolController

from eform.errors import InputError, one_line
from eform.potential.domain import OutOfDomainWarning, relaxed_elsewhere
from eform.potential.predictor import Outcome, Predictor
from eform.relax.constraints import only_fixes_coordinates
from eform.relax.lbfgs import PreconLBFGS
from eform.relax.options import NOT_CONVERGED, PRECONDITIONED, RelaxOptions
from eform.structure.open_axes import check_open_axes
from eform.structure.record import Crystal, Prediction, as_crystal


class Stepper(Protocol):
    """One relaxation of the atoms `given`. `crystal` is the geometry whose forces it needs next."""

    given: Atoms
    crystal: Crystal

    def advance(
        self, energy: float, forces: np.ndarray, virial: np.ndarray
    ) -> Prediction | None: ...


def relax_all(
    predictor: Predictor,
    structures: Iterable[Atoms],
    options: RelaxOptions,
    scale: str | None = "own",
    volume_only: bool = False,
    untrained_forces: bool = False,
) -> Iterator[tuple[int, Outcome]]:
    """Yield each index and outcome as it ends, with the value on `scale`, error bar and notes."""
    predictor.target.require_energy("relaxation")
    if not untrained_forces:
        predictor.require_forces("relaxation")
    scale = predictor.scale_for(scale)
    waiting, blas = enumerate(structures), ThreadpoolController().select(user_api="blas")
    active: dict[int, Stepper] = {}
    atom_count = 0
    while True:
        while atom_count < predictor.batch_atoms and (following := next(waiting, None)):
            index, atoms = following
            try:
                check_open_axes(as_crystal(atoms))
                if stepper := _stepper(atoms, options, volume_only):
                    active[index] = stepper
                    atom_count += len(atoms)
                else:
                    end = _through_ase(predictor, atoms, options, volume_only)
                    yield index, _concluded(predictor, atoms, end, scale)
            except InputError as error:
                yield index, error
        if not active:
            return
        # Idle BLAS threads spin on the network's cores, and their number changes the rounding.
        with blas.limit(limits=1):
            ended = list(_step_all(predictor, active, scale))
        for index, outcome in ended:
            atom_count -= len(active.pop(index).crystal)
            yield index, outcome


def _stepper(atoms: Atoms, options: RelaxOptions, volume_only: bool) -> Stepper | None:
    """None where the options or the constraints need ASE's own optimiser."""
    if not only_fixes_coordinates(atoms):
        return None
    if options.optimizer == PRECONDITIONED and not volume_only:
        return PreconLBFGS(atoms, options)
    if options.optimizer != "BFGS" or options.fix_cell or options.fix_symmetry or options.pressure:
        return None
    from eform.relax.bfgs import BFGS  # SciPy is slow to import

    return BFGS(atoms, options, volume_only)


def _through_ase(
    predictor: Predictor, atoms: Atoms, options: RelaxOptions, volume_only: bool
) -> Prediction:
    from eform.potential.calculator import Calculator
    from eform.relax.ase_optimizers import relax

    calculator = Calculator(predictor, scale="own", untrained_forces=True)
    try:
        with warnings.catch_warnings(action="ignore", category=OutOfDomainWarning):
            return relax(atoms, calculator, "hydro" if volume_only else "full", options)
    except (RuntimeError, np.linalg.LinAlgError) as error:  # a constraint that cannot be met
        raise InputError(f"the relaxation broke down: {one_line(error)}") from error


def _step_all(
    predictor: Predictor, active: dict[int, Stepper], scale: str | None
) -> Iterator[tuple[int, Outcome]]:
    crystals = [stepper.crystal for stepper in active.values()]
    results = predictor.evaluate(crystals, forces=True, std=False)
    for (index, stepper), result in zip(active.items(), results, strict=True):
        try:
            if isinstance(result, InputError):
                raise result
            if end := stepper.advance(float(result.energies.sum()), result.forces, result.virial):
                yield index, _concluded(predictor, stepper.given, end, scale)
        except InputError as error:
            yield index, error
        except np.linalg.LinAlgError:
            yield index, InputError("the relaxation broke down: its forces are not finite")


def _concluded(predictor: Predictor, given: Atoms, end: Prediction, scale: str | None) -> Outcome:
    crystals = start, last = as_crystal(given), as_crystal(end.atoms)
    before, after = predictor.evaluate(crystals)
    if isinstance(before, InputError) or isinstance(after, InputError):
        return before if isinstance(before, InputError) else after
    notes = [*predictor.notes(last), relaxed_elsewhere(start, last)]
    notes.append(None if end.converged else NOT_CONVERGED)
    return replace(
        end,
        value=predictor.on_scale(after.value, last, scale),
        std=math.hypot(predictor.relaxed_std(after.std), predictor.correction_std(last, scale)),
        notes=tuple(filter(None, notes)),
        energy_drop=before.value - after.value,
    )
