"""Neighbours and the smooth "K nearest" radius of each atom.

Atom i's radius R solves  Σ_j s((r_ij − R) / w) + (K + 1) (R / R_max)⁴ = K + 1,  where s falls
smoothly from 1 to 0 on [0, 1]. At most K neighbours lie inside R, and R is smooth in the positions.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from ase.geometry import complete_cell, minkowski_reduce

from eform.errors import InputError
from eform.structure.checks import check_geometry, check_overlap
from eform.structure.record import Crystal

TOO_DENSE = "the atoms are too dense in one place. Are the positions in Å?"
MAX_DIRECT_PAIRS = 400_000  # above this, a tree is quicker than comparing them all


@dataclass(frozen=True)
class GraphSettings:
    """K, w and R_max of the radius equation; lengths in Å."""

    neighbors: int = 20
    shell_width: float = 0.4
    max_radius: float = 8.0

    def __post_init__(self) -> None:
        if not (self.neighbors >= 1 and self.shell_width > 0 and self.max_radius > 0):
            raise InputError("neighbors, shell_width and max_radius must be positive")


@dataclass(frozen=True)
class Cutoff(GraphSettings):
    """The graph of any other network: all pairs within `max_radius`, or the nearest `neighbors`."""

    def __post_init__(self) -> None:
        """Its edge is sharp, and 0 neighbours stand for all."""


class Pairs(NamedTuple):
    """Directed pairs [p]; each vector [p, 3] points from the receiver to the sender's image."""

    receiver: np.ndarray
    sender: np.ndarray
    vector: np.ndarray
    distance: np.ndarray

    def select(self, rows: np.ndarray) -> "Pairs":
        return Pairs(*(column[rows] for column in self))


def pairs_within(crystal: Crystal, cutoff: float) -> Pairs:
    """Every pair closer than `cutoff`, in no order.

    The libraries for this import PyTorch or SciPy, which takes longer than most predictions.
    """
    cell = _search_cell(crystal)
    inverse = np.linalg.inv(cell)
    inside = crystal.positions - (np.floor(crystal.positions @ inverse) * crystal.pbc) @ cell
    # The atoms, then those of their images that lie within the cutoff of the cell.
    images, owner = inside, np.arange(len(crystal))
    for axis in np.flatnonzero(crystal.pbc):
        margin = cutoff * math.hypot(*inverse[:, axis])
        steps = np.array(sorted(range(-math.ceil(margin), math.ceil(margin) + 1), key=abs))
        heights = steps[:, None] + images @ inverse[:, axis]
        step, kept = np.nonzero(np.abs(heights - 0.5) <= 0.5 + margin)
        images, owner = images[kept] + steps[step, None] * cell[axis], owner[kept]
    if len(inside) * len(images) <= MAX_DIRECT_PAIRS:
        near, far = inside - inside[0], images - inside[0]
        room = (cutoff**2 - np.square(near).sum(axis=1))[:, None] + 2 * near @ far.T
        receiver, image = np.nonzero(room > np.square(far).sum(axis=1))
    else:
        from scipy.spatial import KDTree

        found = KDTree(inside).sparse_distance_matrix(KDTree(images), cutoff, output_type="ndarray")
        receiver, image = found["i"], found["j"]
    receiver, image = receiver[distinct := receiver != image], image[distinct]
    vector = images.take(image, axis=0) - inside.take(receiver, axis=0)
    return Pairs(receiver, owner[image], vector, np.sqrt(np.einsum("ij,ij->i", vector, vector)))


def pairs_by_vesin(crystal: Crystal, cutoff: float) -> Pairs:
    """The same, three times as fast, for where PyTorch is in use anyway."""
    from vesin import NeighborList

    search, cell = NeighborList(cutoff=cutoff, full_list=True, n_threads=1), _search_cell(crystal)
    return Pairs(*search.compute(crystal.positions, cell, crystal.pbc.tolist(), "ijDd"))


def find_pairs(
    crystal: Crystal, settings: GraphSettings, search: Callable[..., Pairs] = pairs_within
) -> Pairs:
    """Every pair that can bear on its receiver's radius, and some that cannot."""
    check_geometry(crystal)
    count, width = settings.neighbors + 1, settings.shell_width
    farthest = settings.max_radius + width
    volume = crystal.volume if crystal.pbc.all() else 20.0 * len(crystal)
    cutoff = 1.08 * (count * volume / (4.19 * len(crystal))) ** (1 / 3) + width
    while True:
        cutoff = min(cutoff, farthest)
        pairs = search(crystal, cutoff)
        check_overlap(crystal, pairs.receiver, pairs.sender, pairs.distance)
        # R is less than the distance to neighbour K + 1, so this covers R + w.
        inside = np.bincount(
            pairs.receiver[pairs.distance < cutoff - width], minlength=len(crystal)
        )
        if cutoff == farthest or inside.min() >= count:
            _check_radius_exists(pairs, settings)
            return pairs
        cutoff += 0.7


def explain_refusal(crystal: Crystal, settings: GraphSettings) -> InputError:
    """Why the native search refused a crystal, in the words of this one."""
    try:
        find_pairs(crystal, settings)
    except InputError as error:
        return error
    return InputError(TOO_DENSE)


def _check_radius_exists(pairs: Pairs, settings: GraphSettings) -> None:
    heaped = pairs.distance < settings.shell_width
    if heaped.any():
        shares = _share(pairs.distance[heaped] / settings.shell_width)
        if np.bincount(pairs.receiver[heaped], shares).max() >= settings.neighbors + 1:
            raise InputError(TOO_DENSE)


def _share(depth: np.ndarray) -> np.ndarray:
    share: np.ndarray = 1 - depth * depth * depth * (10 + depth * (6 * depth - 15))
    return share


def solve_radius(
    pairs: Pairs, atoms: int, settings: GraphSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Each atom's radius [atoms], and its derivative by each pair's distance [p].

    The pairs must be ordered by receiver, then by distance.
    """
    count, width, limit = settings.neighbors + 1, settings.shell_width, settings.max_radius
    low, high = np.zeros(atoms), np.full(atoms, limit)
    last = ranks(pairs.receiver, atoms) == settings.neighbors
    high[pairs.receiver[last]] = np.minimum(pairs.distance[last], limit)
    radius = np.maximum(high - width, high / 2)
    step = high - low
    for _ in range(200):
        depth = np.clip((pairs.distance - radius[pairs.receiver]) / width, 0, 1)
        share = _share(depth)
        share_slope = 30 / width * np.square(depth * (1 - depth))
        excess = np.bincount(pairs.receiver, share, atoms) + count * ((radius / limit) ** 4 - 1)
        slope = np.bincount(pairs.receiver, share_slope, atoms) + 4 * count * radius**3 / limit**4
        newton = radius - excess / slope
        pending = np.abs(newton - radius) > 1e-11
        if not pending.any():
            return newton, share_slope / slope[pairs.receiver]
        low, high = np.where(excess < 0, radius, low), np.where(excess < 0, high, radius)
        # Newton's method can cycle on a staircase, so bisect unless its steps are shrinking.
        trusted = (low <= newton) & (newton <= high) & (np.abs(newton - radius) < step / 2)
        moved = np.where(pending, np.where(trusted, newton, (low + high) / 2), radius)
        radius, step = moved, np.abs(moved - radius)
    raise ArithmeticError("the neighbour radius did not converge")


def ranks(receiver: np.ndarray, atoms: int) -> np.ndarray:
    """Each pair's position among its receiver's pairs, which must be adjacent."""
    counts = np.bincount(receiver, minlength=atoms)
    return np.arange(len(receiver)) - (np.cumsum(counts) - counts)[receiver]


def _search_cell(crystal: Crystal) -> np.ndarray:
    """The same lattice, in a cell that needs few images."""
    cell = crystal.cell
    if not crystal.pbc.all():
        cell = complete_cell(cell * crystal.pbc[:, None])
    if np.linalg.norm(cell, axis=1).prod() > 4 * abs(np.linalg.det(cell)):
        cell = minkowski_reduce(cell, crystal.pbc)[0]
    return np.asarray(cell)
