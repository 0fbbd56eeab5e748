"""The default optimiser: L-BFGS on a preconditioner of springs, with one force call a step."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.units import GPa

from eform.relax.constraints import STRAINS, starting_point
from eform.relax.options import RelaxOptions, check_runaway, moved_to
from eform.relax.preconditioner import compliance
from eform.structure.record import Crystal, Prediction

MAX_SHIFT, MAX_STRAIN = 0.3, 0.08  # in one step; Å, and the norm of the strain
MEMORY = 30
REBUILD_AFTER = 0.7  # of a longest step, since the springs were last found
DAMPING = 0.2
ENERGY_NOISE = 2e-5  # eV/atom; float32 cannot tell smaller rises from falls
SCALE_RANGE = (0.1, 10.0)
IDENTITY = np.eye(3)


class _Point(NamedTuple):
    coordinates: np.ndarray
    enthalpy: float
    gradient: np.ndarray
    energy: float
    crystal: Crystal


class PreconLBFGS:
    """One relaxation. `crystal` is the geometry whose forces it needs next.

    It has converged when no force, and no row of the virial per atom, exceeds `fmax`: the test of
    ASE's `FrechetCellFilter`, taken in the present cell.
    """

    def __init__(self, given: Atoms, options: RelaxOptions) -> None:
        self.given, self.options, self.steps = given, options, 0
        self.start, self.constraints = starting_point(given, options)
        self._volume = self.start.get_volume()
        self._curvature = _Curvature(3 * len(given) + 6)
        self._best: _Point | None = None
        self._built_at: np.ndarray | None = None
        self._reach, self._fraction = 1.0, 1.0
        self._move_to(np.concatenate([self.start.positions.ravel(), np.zeros(6)]))

    def advance(self, energy: float, forces: np.ndarray, virial: np.ndarray) -> Prediction | None:
        """Take one step from the present geometry's results, or return the end."""
        here, residual = self._measure(energy, forces, virial)
        best, converged = self._best or here, residual < self.options.fmax
        fell = here.enthalpy <= best.enthalpy + ENERGY_NOISE * len(forces)
        if (converged and fell) or self.steps >= self.options.steps:
            end = here if fell else best
            atoms = moved_to(self.given, end.crystal.positions, end.crystal.cell)
            value = end.energy / len(atoms)
            return Prediction.relaxed(self.given, atoms, value, converged and fell, self.steps)

        if fell and (
            self._built_at is None or _length(here.coordinates - self._built_at) > REBUILD_AFTER
        ):
            self._curvature.compliance = compliance(self.crystal, self.constraints)
            self._built_at = here.coordinates
        if best is not here:
            move = here.coordinates - best.coordinates
            expected = -self._fraction * best.gradient
            self._curvature.learn(move, here.gradient - best.gradient, expected)
            self._reach = min(1.0, 2 * self._reach) if fell else _length(move) / 2
            if self._reach < 1e-4:  # a kink, or a history that misleads
                self._curvature.forget()
                self._reach, fell = 0.02, True
        self._best = best = here if fell else best
        move = -self.constraints.project(self._curvature.solve(best.gradient))
        self._fraction = min(1.0, self._reach / max(_length(move), 1e-300))
        self._move_to(best.coordinates + self._fraction * move)
        self.steps += 1
        return None

    def _move_to(self, coordinates: np.ndarray) -> None:
        self._coordinates, start = coordinates, self.start
        self._deformation = IDENTITY + (coordinates[-6:] @ STRAINS).reshape(3, 3)
        positions = coordinates[:-6].reshape(-1, 3) @ self._deformation
        cell = start.cell.array @ self._deformation
        self.crystal = Crystal(start.numbers, positions, cell, start.pbc)

    def _measure(
        self, energy: float, forces: np.ndarray, virial: np.ndarray
    ) -> tuple[_Point, float]:
        """The present point, and its largest allowed force."""
        deformation = self._deformation
        undo, swelling = np.linalg.inv(deformation), float(np.linalg.det(deformation))
        check_runaway(energy, swelling)
        work = self.options.pressure * GPa * self._volume * swelling
        virial = virial + work * IDENTITY
        gradient = self.constraints.project(
            np.concatenate([-(forces @ deformation).ravel(), STRAINS @ (undo @ virial).ravel()])
        )
        rows = gradient[:-6].reshape(-1, 3) @ undo
        if not self.constraints.fix_cell:
            rows = np.concatenate([rows, virial / len(forces)])
        residual = float(np.einsum("ij,ij->i", rows, rows).max()) ** 0.5
        return _Point(self._coordinates, energy + work, gradient, energy, self.crystal), residual


def _length(move: np.ndarray) -> float:
    """As a share of the longest step."""
    shifts, strain = move[:-6].reshape(-1, 3), move[-6:]
    shift = float(np.einsum("ij,ij->i", shifts, shifts).max()) ** 0.5
    return max(shift / MAX_SHIFT, float(strain @ strain) ** 0.5 / MAX_STRAIN)


class _Curvature:
    """The inverse Hessian of L-BFGS, in the compact form of Byrd, Nocedal and Schnabel (1994)."""

    compliance: Callable[[np.ndarray], np.ndarray]

    def __init__(self, size: int) -> None:
        self._moves, self._changes = np.zeros((2, MEMORY, size))
        self._products = np.zeros(MEMORY)
        # The inverse of the triangle move_i · change_j, i no later than j. Unused slots hold zeros.
        self._inverse = np.zeros((MEMORY, MEMORY))
        self._count, self._scale = 0, 1.0

    def forget(self) -> None:
        self._inverse[:] = 0
        self._scale = 1.0

    def learn(self, move: np.ndarray, change: np.ndarray, expected: np.ndarray) -> None:
        """`change` is the gradient's over `move`, where this Hessian `expected` another."""
        found, foreseen = float(move @ change), float(move @ expected)
        if not foreseen > 0:
            return
        if found < DAMPING * foreseen:  # Powell's damping keeps the Hessian positive
            share = (1 - DAMPING) * foreseen / (foreseen - found)
            change, found = share * change + (1 - share) * expected, DAMPING * foreseen
        slot, self._count = self._count % MEMORY, self._count + 1
        self._inverse[slot] = self._inverse[:, slot] = 0
        self._moves[slot], self._changes[slot], self._products[slot] = move, change, found
        self._inverse[:, slot] = self._inverse @ (self._moves @ change) / -found
        self._inverse[slot, slot] = 1 / found
        scale = found / float(change @ self.compliance(change))
        self._scale = min(max(scale, SCALE_RANGE[0]), SCALE_RANGE[1])

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        weights = self._inverse @ (self._moves @ gradient)
        move = self._scale * self.compliance(gradient - weights @ self._changes)
        mends = (self._products * weights - self._changes @ move) @ self._inverse
        return move + mends @ self._moves
