"""The steps of ASE's `BFGS` on a `FrechetCellFilter`, without their overhead.

The protocol of the ordering evaluation fixes this optimiser.
"""

import numpy as np
from ase import Atoms
from scipy.linalg import cho_factor, cho_solve, expm

from eform.relax.constraints import starting_point
from eform.relax.options import RelaxOptions, check_runaway, check_size, moved_to
from eform.structure.record import Crystal, Prediction

START_CURVATURE = 70.0  # eV/Å²
MAX_STEP = 0.2  # Å


class BFGS:
    """One relaxation. Its coordinates are the unstrained positions, then n times the log strain."""

    def __init__(self, given: Atoms, options: RelaxOptions, volume_only: bool = False) -> None:
        check_size(given, options)
        self.given, self.options, self.volume_only, self.steps = given, options, volume_only, 0
        start, constraints = starting_point(given, options)
        self.start, self.free = start, constraints.free
        self.hessian = START_CURVATURE * np.eye(3 * len(start) + 9)
        self.previous: tuple[np.ndarray, np.ndarray] | None = None
        self._move_to(np.concatenate([start.positions, np.zeros((3, 3))]))

    def advance(self, energy: float, forces: np.ndarray, virial: np.ndarray) -> Prediction | None:
        """Take one step from the present geometry's results, or return the end."""
        check_runaway(energy, np.linalg.det(self.deformation))
        gradient = self._gradient(forces, (virial + virial.T) / 2)
        converged = bool(np.linalg.norm(gradient, axis=1).max() < self.options.fmax)
        if converged or self.steps >= self.options.steps:
            end = moved_to(self.given, self.crystal.positions, self.crystal.cell)
            return Prediction.relaxed(self.given, end, energy / len(end), converged, self.steps)
        move = self._newton_step(gradient.ravel()).reshape(-1, 3)
        move *= min(1.0, MAX_STEP / np.linalg.norm(move, axis=1).max())
        self._move_to(self.coordinates + move)
        self.steps += 1
        return None

    def _move_to(self, coordinates: np.ndarray) -> None:
        self.coordinates = coordinates
        self.log_strain = coordinates[-3:] / len(self.start)
        self.deformation = expm(self.log_strain)
        positions = coordinates[:-3] @ self.deformation.T
        cell = self.start.cell.array @ self.deformation.T
        self.crystal = Crystal(self.start.numbers, positions, cell, self.start.pbc)

    def _gradient(self, forces: np.ndarray, virial: np.ndarray) -> np.ndarray:
        if self.volume_only:
            virial, forces = np.trace(virial) / 3 * np.eye(3), np.zeros_like(forces)
        # The corner of this block's exponential is the Fréchet derivative's adjoint.
        block = np.zeros((6, 6))
        block[:3, :3] = block[3:, 3:] = self.log_strain.T
        block[:3, 3:] = virial @ np.linalg.inv(self.deformation.T)
        by_strain = expm(block)[:3, 3:] / len(self.start)
        by_position = -forces @ self.deformation
        if self.free is not None:
            by_position = np.einsum("nij,nj->ni", self.free, by_position)
        return np.concatenate([by_position, by_strain])

    def _newton_step(self, gradient: np.ndarray) -> np.ndarray:
        here = self.coordinates.ravel()
        if self.previous and np.abs(moved := here - self.previous[0]).max() >= 1e-7:
            change, expected = gradient - self.previous[1], self.hessian @ moved
            self.hessian += np.outer(change, change / (moved @ change))
            self.hessian -= np.outer(expected, expected / (moved @ expected))
        self.previous = here, gradient
        try:
            return -cho_solve(cho_factor(self.hessian), gradient)
        except np.linalg.LinAlgError:  # like ASE, go downhill where the curvature is negative
            curvatures, modes = np.linalg.eigh(self.hessian)
            return -modes @ (gradient @ modes / np.abs(curvatures))
