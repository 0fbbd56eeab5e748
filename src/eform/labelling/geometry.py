"""Contacts, holes, layers and supercells of a crystal. Lengths are in Å."""

from typing import NamedTuple

import numpy as np
from ase.data import covalent_radii
from vesin import NeighborList

from eform.structure.record import Crystal

_SHEARS = [np.array([[1, 0, h], [0, 1, k], [0, 0, 1]]) for h in (-1, 0, 1) for k in (-1, 0, 1)]
# Other bases of a lattice, whose first two vectors span each plane with Miller indices -1 to 1.
PLANES = np.array([np.roll(shear, turn, axis=1) for shear in _SHEARS for turn in range(3)])
_NORMALS = np.linalg.inv(PLANES)[:, :, 2]


class Contact(NamedTuple):
    """The pair that is closest for its covalent radii; `vector` points from first to second."""

    ratio: float
    first: int
    second: int
    vector: np.ndarray


class Layers(NamedTuple):
    """The widest empty sheet: its `width` between atoms' radii, its plane, and its middle."""

    width: float
    basis: np.ndarray
    middle: float


def closest_contact(crystal: Crystal, atom: int | None = None) -> Contact:
    """The closest pair of the crystal, or of those that begin at `atom`.

    The search is short: over the whole crystal, a ratio above 0.65 may come back too large.
    """
    radii = covalent_radii[crystal.numbers]
    reach = (1.3 if atom is None else 3.0) * radii.max()
    search = NeighborList(cutoff=reach, full_list=True, n_threads=1)
    first, second, vectors, lengths = search.compute(crystal.positions, crystal.cell, True, "ijDd")
    ratios = lengths / (radii[first] + radii[second])
    if atom is not None:
        ratios[(first != atom) | (second == atom)] = np.inf
    if not np.isfinite(ratios).any():
        return Contact(np.inf, 0, 0, np.zeros(3))
    pair = ratios.argmin()
    return Contact(float(ratios[pair]), int(first[pair]), int(second[pair]), vectors[pair])


def find_hole(crystal: Crystal, tries: int, random: np.random.Generator) -> np.ndarray:
    """Of some random points in a compact cell, the one that is farthest from any atom."""
    points = random.random((tries, 3))
    apart = points[:, None] - crystal.positions @ np.linalg.inv(crystal.cell)
    distances = np.linalg.norm((apart - np.rint(apart)) @ crystal.cell, axis=2)
    room = (distances - covalent_radii[crystal.numbers]).min(axis=1, initial=np.inf)
    return points[room.argmax()] @ crystal.cell


def find_layers(crystal: Crystal) -> Layers:
    """Among the low-index planes. The width is negative in a crystal that has no layers."""
    inverse = np.linalg.inv(crystal.cell)
    heights = (crystal.positions @ inverse @ _NORMALS.T % 1).T
    spacings = 1 / np.linalg.norm(inverse @ _NORMALS.T, axis=0)[:, None, None]
    ordered = np.sort(heights, axis=1)
    middles = ordered + np.diff(ordered, axis=1, append=ordered[:, :1] + 1) / 2
    above, radii = (heights[:, None] - middles[:, :, None]) % 1, covalent_radii[crystal.numbers]
    widths = sum((side * spacings - radii).min(axis=2) for side in (above, -above % 1))
    plane, atom = np.unravel_index(np.argmax(widths), middles.shape)
    return Layers(float(np.max(widths)), PLANES[plane], float(middles[plane, atom] % 1))


def compact_supercell(
    vectors: np.ndarray, copies: float, random: np.random.Generator
) -> np.ndarray:
    """A random matrix that makes about `copies` of a 2D or 3D cell into nearly a square or cube."""
    rank, gram = len(vectors), vectors @ vectors.T
    basis, size = np.linalg.cholesky(gram), np.linalg.det(gram) ** 0.5
    turned = np.linalg.qr(random.normal(size=(24, rank, rank)))[0]
    matrices = np.rint((copies * size) ** (1 / rank) * turned @ np.linalg.inv(basis))
    matrices = np.concatenate([matrices, np.eye(rank)[None]])
    matrices = matrices[np.abs(np.linalg.det(matrices)) > 0.5]
    counts = np.abs(np.linalg.det(matrices))
    widths = 1 / np.linalg.norm(np.linalg.inv(matrices @ basis), axis=1).max(axis=1)
    merit = widths / (counts * size) ** (1 / rank) - np.abs(np.log(counts / copies)) / 2
    return np.asarray(matrices[merit.argmax()], dtype=int)


def random_rotation(random: np.random.Generator) -> np.ndarray:
    """Or a reflection."""
    rotation, triangle = np.linalg.qr(random.normal(size=(3, 3)))
    return np.asarray(rotation * np.sign(triangle.diagonal()))


def log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** random.random())
