"""What a relaxation is asked for, and how it ends."""

import math
from dataclasses import dataclass

import numpy as np
from ase import Atoms

from eform.errors import InputError, require

PRECONDITIONED = "PRECON"
OPTIMIZER_NAMES = (PRECONDITIONED, "BFGS", "FIRE", "LBFGS")
RUNAWAY_VOLUME_FACTOR = 10.0
MAX_RATTLE = 0.5  # Å; beyond this atoms land on each other
# A screen's defaults are here, where the command can show them without loading a model.
SCREEN_RATTLE = 0.05  # Å
WITHIN = 0.05  # eV/atom
SLURM_MINUTES = 240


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


def check_unrelaxed(rattle: float, fix_cell: bool, fix_symmetry: bool) -> None:
    """A screen that does not relax would pass over these without a word."""
    shaped = fix_cell or fix_symmetry or rattle not in (0, SCREEN_RATTLE)
    require(not shaped, "--rattle, --fix-cell and --fix-symmetry need --relax")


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
        per_atom = float(energy) / len(end)
        return cls(end, per_atom, bool(converged), int(steps), volume_change, displacement)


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
