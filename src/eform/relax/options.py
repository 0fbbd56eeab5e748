"""What a relaxation is asked for, and when it is stopped."""

import math
from dataclasses import dataclass

import numpy as np
from ase import Atoms

from eform.errors import InputError, require

PRECONDITIONED = "PRECON"
OPTIMIZER_NAMES = (PRECONDITIONED, "BFGS", "FIRE", "LBFGS")
RUNAWAY_VOLUME_FACTOR = 10.0
MAX_RATTLE = 0.5  # Å; beyond this atoms land on each other
MAX_BFGS_ATOMS = 2000  # its Hessian is dense
NOT_CONVERGED = "the relaxation did not converge"


class RunawayError(InputError):
    """The cell collapsed or flew apart, or its energy is not finite."""


@dataclass(frozen=True)
class RelaxOptions:
    """`fmax` is in eV/Å, `rattle` in Å and `pressure` in GPa. The other optimisers are ASE's."""

    fmax: float = 0.01
    steps: int = 300
    rattle: float = 0.0
    seed: int = 0
    fix_cell: bool = False
    fix_symmetry: bool = False
    pressure: float = 0.0
    optimizer: str = PRECONDITIONED

    def __post_init__(self) -> None:
        names = ", ".join(OPTIMIZER_NAMES)
        require(self.optimizer in OPTIMIZER_NAMES, f"optimizer must be one of {names}")
        require(
            0 < self.fmax < math.inf and self.steps >= 0,
            "fmax must be positive, and steps must not be negative",
        )
        require(0 <= self.rattle <= MAX_RATTLE, f"rattle must be from 0 to {MAX_RATTLE} Å")
        require(self.seed >= 0, "seed must not be negative")
        require(math.isfinite(self.pressure), "pressure must be a number of GPa")
        require(
            not (self.pressure and self.fix_cell),
            "a pressure does nothing to a fixed cell: leave out one of the two",
        )


def check_size(atoms: Atoms, options: RelaxOptions) -> None:
    if options.optimizer == "BFGS" and len(atoms) > MAX_BFGS_ATOMS:
        raise InputError(
            f"it has {len(atoms):,} atoms, and BFGS takes up to {MAX_BFGS_ATOMS:,}: "
            "use eform relax --optimizer LBFGS, or its default"
        )


def moved_to(start: Atoms, positions: np.ndarray, cell: np.ndarray) -> Atoms:
    """A copy with another geometry. It keeps the constraints, and does not apply them."""
    atoms = start.copy()
    atoms.set_cell(cell, apply_constraint=False)
    atoms.positions = positions
    return atoms


def check_runaway(energy: float, volume_ratio: float) -> None:
    if not math.isfinite(energy):
        raise RunawayError("the energy is not finite")
    if not 1 / RUNAWAY_VOLUME_FACTOR < volume_ratio < RUNAWAY_VOLUME_FACTOR:
        raise RunawayError(f"the relaxation ran away, to {volume_ratio:.2g} times the volume")
