"""Relax many cells at once: one call of the network serves a step of each."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np
from ase import Atoms
from threadpoolctl import ThreadpoolController

from eform.errors import InputError
from eform.potential.calculator import warn_unless_taught_to_relax
from eform.potential.predictor import Predictor
from eform.relax.constraints import only_fixes_coordinates
from eform.relax.lbfgs import Descent
from eform.relax.options import PRECONDITIONED, Relaxed, RelaxOptions
from eform.structure.record import Crystal

Outcome = tuple[int, Relaxed | InputError]


class Stepper(Protocol):
    crystal: Crystal

    def advance(self, energy: float, forces: np.ndarray, virial: np.ndarray) -> Relaxed | None: ...


def relax_all(
    predictor: Predictor, structures: Iterable[Atoms], options: RelaxOptions
) -> Iterator[Outcome]:
    """Relax as `eform relax` does. Yield each index and outcome as it ends."""

    def begin(atoms: Atoms) -> Stepper | Relaxed:
        if options.optimizer == PRECONDITIONED and only_fixes_coordinates(atoms):
            return Descent(atoms, options)
        from eform.relax.ase_optimizers import relax_through_ase

        name = "LBFGS" if options.optimizer == PRECONDITIONED else options.optimizer
        return relax_through_ase(atoms, predictor, replace(options, optimizer=name))

    return _run(predictor, structures, begin)


def relax_many(
    predictor: Predictor,
    structures: Iterable[Atoms],
    fmax: float = 0.01,
    steps: int = 300,
    volume_only: bool = False,
) -> Iterator[Outcome]:
    """Like `relax_all`, with the very steps of ASE's `BFGS` on a `FrechetCellFilter`."""
    from eform.relax.bfgs import PlainDescent

    return _run(predictor, structures, lambda atoms: PlainDescent(atoms, fmax, steps, volume_only))


def _run(
    predictor: Predictor, structures: Iterable[Atoms], begin: Callable[[Atoms], Stepper | Relaxed]
) -> Iterator[Outcome]:
    predictor.require_energy("relaxation")
    warn_unless_taught_to_relax(predictor)
    waiting, blas = enumerate(structures), ThreadpoolController().select(user_api="blas")
    active: dict[int, Stepper] = {}
    atom_count = 0
    while True:
        while atom_count < predictor.batch_atoms and (following := next(waiting, None)):
            index, atoms = following
            try:
                begun: Stepper | Relaxed | InputError = begin(atoms)
            except InputError as error:
                begun = error
            if isinstance(begun, Relaxed | InputError):
                yield index, begun
            else:
                active[index] = begun
                atom_count += len(atoms)
        if not active:
            return
        # Idle BLAS threads spin on the network's cores, and their number changes the rounding.
        with blas.limit(limits=1):
            ended = list(_step_all(predictor, active))
        for index, outcome in ended:
            atom_count -= len(active.pop(index).crystal)
            yield index, outcome


def _step_all(predictor: Predictor, active: dict[int, Stepper]) -> Iterator[Outcome]:
    results = predictor.evaluate([stepper.crystal for stepper in active.values()], forces=True)
    for (index, stepper), result in zip(active.items(), results, strict=True):
        try:
            if isinstance(result, InputError):
                raise result
            assert result.forces is not None and result.virial is not None
            if end := stepper.advance(float(result.energies.sum()), result.forces, result.virial):
                yield index, end
        except InputError as error:
            yield index, error
        except np.linalg.LinAlgError:
            yield index, InputError("the relaxation broke down: its forces are not finite")
