"""A frame as changes to its parent, in whole numbers.

The teacher labels exactly what a shard stores, and a shard holds none of a data set's geometry.
"""

import hashlib
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from eform.structure.record import Crystal

KEPT, REMOVED = 0, 255
STRAIN_STEP = 1e-3
LENGTH_STEP, RATTLE_STEP, GAP_STEP = 1e-4, 1e-3, 0.05  # Å
CUTS = 64
SEEDS = 256
# Keeps rounding away from the short decimals and simple fractions of real coordinates.
OFF_GRID = 0.3183098861837907
VOIGT = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])
VOIGT_ENTRIES = [0, 4, 8, 5, 2, 1]


@dataclass(frozen=True, eq=False)
class Recipe:
    """Repeat the parent, open a gap across its third axis, strain it, then change its atoms.

    `supercell` [3, 3] multiplies the lattice vectors. The gap opens at the fraction `cut / CUTS`,
    and what lies beyond it slides by `slide / CUTS` of the first two vectors. `strain` [6] is in
    Voigt's order. `elements` [sites] holds KEPT, REMOVED or an atomic number; sites beyond the
    supercell's are added atoms, which start at the origin. `moves` [sites, 3] counts steps of
    `move_step * LENGTH_STEP`. Last comes noise of `rattle * RATTLE_STEP`, made from `seed`.
    """

    kind: str
    supercell: np.ndarray
    cut: int
    gap: int
    strain: np.ndarray
    elements: np.ndarray
    move_step: int
    moves: np.ndarray
    slide: np.ndarray = field(default_factory=lambda: np.zeros(2, int))
    rattle: int = 0
    seed: int = 0

    @classmethod
    def unchanged(cls, kind: str, atoms: int, supercell: np.ndarray | None = None) -> "Recipe":
        supercell = np.eye(3, dtype=int) if supercell is None else supercell
        sites = atoms * len(_translations(*supercell.ravel().tolist()))
        strain, moves = np.zeros(6, int), np.zeros((sites, 3), int)
        return cls(kind, supercell, 0, 0, strain, np.zeros(sites, int), 0, moves)

    @property
    def deformation(self) -> np.ndarray:
        return np.eye(3) + STRAIN_STEP * self.strain[VOIGT]

    @property
    def displacements(self) -> np.ndarray:
        return self.move_step * LENGTH_STEP * self.moves

    def deformed(self, deformation: np.ndarray, resolution: float = STRAIN_STEP) -> "Recipe":
        """Round the strain to about `resolution`; a coarse one stores smaller."""
        strain = ((deformation + deformation.T) / 2 - np.eye(3)).ravel()[VOIGT_ENTRIES]
        step = 2 ** int(np.log2(max(resolution / STRAIN_STEP, 1)))
        return replace(self, strain=step * np.rint(strain / (step * STRAIN_STEP)).astype(int))

    def displaced(self, displacements: np.ndarray, resolution: float = LENGTH_STEP) -> "Recipe":
        """Round displacements [sites, 3] to `resolution` Å."""
        step = max(round(resolution / LENGTH_STEP), 1)
        moves = np.rint(displacements / (step * LENGTH_STEP)).astype(int)
        return replace(self, move_step=step, moves=moves)

    def with_atoms(self, numbers: np.ndarray, positions: np.ndarray) -> "Recipe":
        added = replace(self, elements=np.concatenate([self.elements, numbers]))
        return added.displaced(np.vstack([self.displacements, positions]), 0.02)

    def reaching(self, parent: Crystal, target: Crystal, resolution: float) -> "Recipe":
        """The recipe of `target`, which is this frame with another cell and positions."""
        bare = replace(self, strain=np.zeros(6, int), move_step=0, rattle=0, seed=0)
        # Only the stretch is kept: turning a crystal changes nothing.
        left, stretches, _ = np.linalg.svd(np.linalg.solve(bare.build(parent).cell, target.cell))
        strained = bare.deformed(left * stretches @ left.T)
        start = strained.build(parent)
        shifts = target.positions @ np.linalg.inv(target.cell)
        shifts -= start.positions @ np.linalg.inv(start.cell)
        moves = np.zeros(self.moves.shape)
        moves[self.elements != REMOVED] = (shifts - np.rint(shifts)) @ start.cell
        return strained.displaced(moves, resolution)

    def build(self, parent: Crystal) -> Crystal:
        shifts = _translations(*self.supercell.ravel().tolist()) @ parent.cell
        positions = (shifts[:, None] + parent.positions).reshape(-1, 3)
        numbers = np.concatenate([parent.numbers] * len(shifts))
        cell = self.supercell @ parent.cell
        if self.gap or self.slide.any():
            normal = np.linalg.inv(cell)[:, 2]
            layer = np.floor(positions @ normal - (self.cut + OFF_GRID) / CUTS)
            positions -= layer[:, None] * cell[2]
            cell[2] += self.gap * GAP_STEP * normal / np.linalg.norm(normal)
            cell[2] += self.slide @ cell[:2] / CUTS
        deformation, moved = self.deformation, self.displacements
        moved[: len(positions)] += positions @ deformation
        if self.rattle:
            key = [self.seed, self.rattle, *parent.numbers.tolist()]
            moved += self.rattle * RATTLE_STEP * _noise(key, len(moved))
        if self.elements.any():
            numbers = np.where(self.elements, self.elements, np.resize(numbers, len(moved)))
            numbers, moved = numbers[numbers != REMOVED], moved[numbers != REMOVED]
        return Crystal(numbers, moved, cell @ deformation)


def geometry_hash(crystal: Crystal) -> int:
    """32 bits that change with the atoms, their order, or any coordinate by 0.001 Å."""
    lengths = np.floor(1000 * np.vstack([crystal.cell, crystal.positions]) + OFF_GRID)
    content = crystal.numbers.astype(np.uint8).tobytes() + lengths.astype("<i8").tobytes()
    return int.from_bytes(hashlib.blake2b(content, digest_size=4).digest(), "little")


def _noise(key: list[int], sites: int) -> np.ndarray:
    """Nearly normal numbers [sites, 3]. Unlike NumPy's generators, SHAKE can never change."""
    stream = hashlib.shake_128(np.array(key, "<u2").tobytes()).digest(12 * sites)
    sums = np.frombuffer(stream, np.uint8).reshape(sites, 3, 4).sum(axis=2, dtype=int)
    return (sums - 510) / 147.8


@lru_cache(maxsize=8192)
def _translations(*supercell: int) -> np.ndarray:
    """One lattice point [copies, 3] for each copy of the parent in the supercell."""
    matrix = np.reshape(supercell, (3, 3)).astype(float)
    copies = abs(round(np.linalg.det(matrix)))
    shape, codes = (copies,) * 3, np.zeros(1, int)
    # In units of 1 / copies, their fractional coordinates are the sums of these three vectors.
    for vector in np.rint(copies * np.linalg.inv(matrix)).astype(int):
        multiples = np.outer(vector, np.arange(copies))[:, :, None]
        sums = np.array(np.unravel_index(codes, shape))[:, None] + multiples
        codes = np.unique(np.ravel_multi_index(tuple(sums), shape, mode="wrap"))
    return np.rint(np.transpose(np.unravel_index(codes, shape)) @ matrix / copies)
