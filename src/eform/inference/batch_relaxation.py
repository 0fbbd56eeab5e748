"""Relax many cells at once: one call of the network serves a step of each.

The steps are those of ASE's `BFGS` on a `FrechetCellFilter`, without their overhead.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from ase import Atoms
from ase.stress import voigt_6_to_full_3x3_stress
from scipy.linalg import cho_factor, cho_solve, expm

from eform.crystal.record import Crystal
from eform.errors import InputError
from eform.inference.calculator import crystal_results, warn_unless_taught_to_relax
from eform.inference.predictor import Predictor
from eform.inference.relaxation import Relaxed, check_runaway, check_size, optimizer_threads

START_CURVATURE = 70.0  # eV/Å²
MAX_STEP = 0.2  # Å


def relax_many(
    predictor: Predictor,
    structures: Iterable[Atoms],
    fmax: float = 0.01,
    steps: int = 300,
    volume_only: bool = False,
) -> Iterator[tuple[int, Relaxed | InputError]]:
    """Relax atoms and cells, ignoring constraints. Yield each index and outcome as it ends."""
    warn_unless_taught_to_relax(predictor)
    waiting = enumerate(structures)
    active: dict[int, _Descent] = {}
    while True:
        while sum(len(descent.start) for descent in active.values()) < predictor.batch_atoms:
            if (following := next(waiting, None)) is None:
                break
            try:
                active[following[0]] = _Descent(following[1], volume_only)
            except InputError as error:
                yield following[0], error
        if not active:
            return
        with optimizer_threads(max(len(descent.start) for descent in active.values())):
            ended = _step_all(predictor, active, fmax, steps)
        for index, outcome in ended:
            del active[index]
            yield index, outcome


def _step_all(
    predictor: Predictor, active: dict[int, "_Descent"], fmax: float, steps: int
) -> list[tuple[int, Relaxed | InputError]]:
    ended: list[tuple[int, Relaxed | InputError]] = []
    nodes = {}
    for index, descent in active.items():
        try:
            nodes[index] = predictor.nodes(descent.crystal)
        except InputError as error:
            ended.append((index, error))
    results = crystal_results(predictor, [active[i].crystal for i in nodes], nodes.values())
    for index, result in zip(nodes, results, strict=True):
        try:
            if end := active[index].advance(result, fmax, steps):
                ended.append((index, end))
        except InputError as error:
            ended.append((index, error))
    return ended


class _Descent:
    """One relaxation. Its coordinates are the unstrained positions, then n times the log strain."""

    def __init__(self, start: Atoms, volume_only: bool) -> None:
        check_size(start, "BFGS")
        self.start, self.volume_only, self.steps = start, volume_only, 0
        self.hessian = START_CURVATURE * np.eye(3 * len(start) + 9)
        self.previous: tuple[np.ndarray, np.ndarray] | None = None
        self._move_to(np.concatenate([start.positions, np.zeros((3, 3))]))

    def advance(self, result: dict[str, Any], fmax: float, steps: int) -> Relaxed | None:
        """Take one step from the present geometry's results, or return the end."""
        check_runaway(result["energy"], np.linalg.det(self.deformation))
        gradient = self._gradient(result)
        converged = bool(np.linalg.norm(gradient, axis=1).max() < fmax)
        if converged or self.steps >= steps:
            end = self.crystal.to_atoms()
            return Relaxed.between(self.start, end, result["energy"], converged, self.steps)
        move = self._newton_step(gradient.ravel()).reshape(-1, 3)
        move *= min(1.0, MAX_STEP / np.linalg.norm(move, axis=1).max())
        self._move_to(self.coordinates + move)
        self.steps += 1
        return None

    def _move_to(self, coordinates: np.ndarray) -> None:
        self.coordinates = coordinates
        self.log_strain = coordinates[-3:] / len(self.start)
        self.deformation = expm(self.log_strain)
        positions, cell = coordinates[:-3], self.start.cell.array
        self.crystal = Crystal(
            self.start.numbers, positions @ self.deformation.T, cell @ self.deformation.T
        )

    def _gradient(self, result: dict[str, Any]) -> np.ndarray:
        virial = self.crystal.volume * voigt_6_to_full_3x3_stress(result["stress"])
        forces = result["forces"]
        if self.volume_only:
            virial, forces = np.trace(virial) / 3 * np.eye(3), np.zeros_like(forces)
        # The corner of this block's exponential is the Fréchet derivative's adjoint.
        block = np.zeros((6, 6))
        block[:3, :3] = block[3:, 3:] = self.log_strain.T
        block[:3, 3:] = virial @ np.linalg.inv(self.deformation.T)
        by_strain = expm(block)[:3, 3:] / len(self.start)
        return np.concatenate([-forces @ self.deformation, by_strain])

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
