"""Relax a crystal with any ASE calculator."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS, FIRE, LBFGS
from threadpoolctl import threadpool_limits

from eform.errors import InputError

MODES = ("sp", "hydro", "full")
OPTIMIZERS = {"BFGS": BFGS, "FIRE": FIRE, "LBFGS": LBFGS}
RUNAWAY_VOLUME_FACTOR = 10.0
MAX_BFGS_ATOMS = 2000  # its Hessian is dense
MAX_SERIAL_ATOMS = 200  # above this, the Hessian is large enough to keep threads busy


class RunawayError(InputError):
    """The cell collapsed or flew apart, or its energy is not finite."""


@dataclass(frozen=True)
class RelaxSettings:
    """The optimiser, its force threshold in eV/Å, and its step limit."""

    optimizer: str = "BFGS"
    fmax: float = 0.01
    steps: int = 300

    def __post_init__(self) -> None:
        if self.optimizer not in OPTIMIZERS:
            raise InputError(f"optimizer must be one of {', '.join(OPTIMIZERS)}")
        if not (self.fmax > 0 and self.steps >= 0):
            raise InputError("fmax must be positive, and steps must not be negative")


@dataclass(frozen=True)
class Relaxed:
    """The end of a relaxation.

    `energy` is in eV/atom and `volume_change` is a fraction of the starting volume.
    `displacement` is the atoms' root-mean-square move in Å, apart from the cell's strain.
    """

    atoms: Atoms
    energy: float
    converged: bool
    steps: int
    volume_change: float
    displacement: float

    @classmethod
    def between(
        cls, start: Atoms, end: Atoms, energy: float, converged: bool, steps: int
    ) -> "Relaxed":
        moves = end.get_scaled_positions(wrap=False) - start.get_scaled_positions(wrap=False)
        displacement = float(np.sqrt(np.square(moves @ end.cell.array).sum(axis=1).mean()))
        volume_change = float(end.get_volume() / start.get_volume() - 1)
        return cls(end, float(energy) / len(end), converged, steps, volume_change, displacement)


def check_size(atoms: Atoms, optimizer: str) -> None:
    if optimizer == "BFGS" and len(atoms) > MAX_BFGS_ATOMS:
        raise InputError(
            f"it has {len(atoms):,} atoms, and BFGS takes up to {MAX_BFGS_ATOMS:,}: "
            "use eform relax --optimizer LBFGS"
        )


def check_runaway(energy: float, volume_ratio: float) -> None:
    if not np.isfinite(energy):
        raise RunawayError("the energy is not finite")
    if not 1 / RUNAWAY_VOLUME_FACTOR < volume_ratio < RUNAWAY_VOLUME_FACTOR:
        raise RunawayError(f"the relaxation ran away, to {volume_ratio:.2g} times the volume")


def optimizer_threads(atom_count: int) -> AbstractContextManager[object]:
    """One BLAS thread for small cells: idle ones spin, and take the cores that torch needs."""
    return threadpool_limits(1, "blas") if atom_count <= MAX_SERIAL_ATOMS else nullcontext()


def relax(start: Atoms, calculator: object, mode: str, settings: RelaxSettings) -> Relaxed:
    """Relax a copy of `start`: nothing (`sp`), the volume (`hydro`) or everything (`full`)."""
    if mode not in MODES:
        raise InputError(f"unknown mode {mode!r}: choose from {', '.join(MODES)}")
    atoms = start.copy()
    atoms.calc = calculator
    converged, steps = True, 0

    def check() -> None:
        check_runaway(atoms.get_potential_energy(), atoms.get_volume() / start.get_volume())

    if mode != "sp":
        check_size(atoms, settings.optimizer)
        if mode == "hydro":
            # The filter alone would still move the atoms.
            atoms.set_constraint(FixAtoms(range(len(atoms))))
        cell_filter = FrechetCellFilter(atoms, hydrostatic_strain=mode == "hydro")
        optimizer = OPTIMIZERS[settings.optimizer](cell_filter, logfile=None)
        optimizer.attach(check)
        with optimizer_threads(len(atoms)):
            converged = bool(optimizer.run(fmax=settings.fmax, steps=settings.steps))
        steps = optimizer.nsteps
    check()
    end = atoms.copy()
    end.set_constraint(start.constraints)
    return Relaxed.between(start, end, atoms.get_potential_energy(), converged, steps)
