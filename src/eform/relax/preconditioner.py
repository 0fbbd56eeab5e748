"""The preconditioner: a model of a crystal's Hessian, from springs between neighbours.

It knows that short bonds are stiff, that bonds bend more easily than they stretch, and how the
atoms follow a strain. The constants were chosen on validation rows.
"""

from collections.abc import Callable

import numpy as np

from eform.relax.constraints import STRAINS, Constraints
from eform.structure.neighbors import GraphSettings, find_pairs
from eform.structure.record import Crystal

NEIGHBORS = GraphSettings(neighbors=14, max_radius=6.0)
BOND_LENGTH, BOND_STIFFNESS = 2.0, 5.0  # Å, eV/Å²
LENGTH_POWER = 4.0
SHORTEST_BOND = 0.8  # Å
SCREENING = 2.0  # how fast springs weaken beyond their atoms' nearest neighbours
BENDING = 0.05  # as a share of the stretching stiffness
LEAST_STIFFNESS = 0.1  # eV/Å² for an atom, and eV an atom for a strain
RIGID = 1e6
MAX_COUPLED_ATOMS = 400  # above this, each atom is taken alone: the whole matrix is dense


def compliance(crystal: Crystal, constraints: Constraints) -> Callable[[np.ndarray], np.ndarray]:
    """The function that takes a gradient to the move that the springs would make under it."""
    count = len(crystal)
    first, second, vector, distance = find_pairs(crystal, NEIGHBORS)
    nearest = np.full(count, np.inf)
    np.minimum.at(nearest, first, distance)
    beyond = 2 * distance / (nearest[first] + nearest[second]) - 1
    strength = BOND_STIFFNESS * (BOND_LENGTH / np.maximum(distance, SHORTEST_BOND)) ** LENGTH_POWER
    strength *= np.exp(-SCREENING * beyond)
    along = vector / distance[:, None]
    springs = strength[:, None, None] * (along[:, :, None] * along[:, None] + BENDING * np.eye(3))

    own = _sum_by(first, springs, count) + LEAST_STIFFNESS * np.eye(3)
    if constraints.free is not None:
        own += RIGID * (np.eye(3) - constraints.free)
    by_strain = (vector @ STRAINS.reshape(6, 3, 3).transpose(1, 2, 0).reshape(3, 18)).reshape(
        -1, 3, 6
    )
    pulls = springs @ by_strain
    cell = by_strain.reshape(-1, 6).T @ pulls.reshape(-1, 6) / 2
    cell += (LEAST_STIFFNESS + RIGID * constraints.fix_cell) * count * np.eye(6)

    if count > MAX_COUPLED_ATOMS:
        own, cell = np.linalg.inv(own), np.linalg.inv(cell)
        return lambda gradient: np.concatenate(
            [(own @ gradient[:-6].reshape(-1, 3, 1)).ravel(), cell @ gradient[-6:]]
        )
    blocks = -_sum_by(first * count + second, springs, count * count).reshape(count, count, 3, 3)
    blocks[np.diag_indices(count)] += own
    hessian = np.empty((3 * count + 6, 3 * count + 6))
    hessian[:-6, :-6] = blocks.swapaxes(1, 2).reshape(3 * count, 3 * count)
    hessian[:-6, -6:] = -_sum_by(first, pulls, count).reshape(-1, 6)
    hessian[-6:, :-6], hessian[-6:, -6:] = hessian[:-6, -6:].T, cell
    return np.linalg.inv(hessian).dot


def _sum_by(group: np.ndarray, matrices: np.ndarray, groups: int) -> np.ndarray:
    size = matrices.shape[1] * matrices.shape[2]
    slots = (size * group[:, None] + np.arange(size)).ravel()
    sums = np.bincount(slots, matrices.ravel(), size * groups)
    # With nothing to sum, bincount gives integers.
    return sums.astype(float, copy=False).reshape(groups, *matrices.shape[1:])
