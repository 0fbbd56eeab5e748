"""A frame as changes to its parent, in whole numbers.

The teacher labels exactly what a shard stores, and a shard holds none of the parent's geometry.
"""

import hashlib
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from eform.structure.record import Crystal

KINDS = (
    "rest",
    "small",
    "medium",
    "hot",
    "close",
    "substituted",
    "settled",
    "vacancy",
    "surface",
    "dimer",
    "student",
)
KEPT, REMOVED = 0, 255
STRAIN_STEP = 1e-3
LENGTH_STEP = 1e-4  # Å
GAP_STEP = 0.05  # Å
CUTS = 64
# Keeps rounding away from the short decimals and simple fractions of real coordinates.
OFF_GRID = 0.3183098861837907
VOIGT = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])
VOIGT_ENTRIES = [0, 4, 8, 5, 2, 1]


@dataclass(frozen=True, eq=False)
class Recipe:
    """Repeat the parent, open a gap across its third axis, strain it, then change its atoms.

    `supercell` [3, 3] multiplies the lattice vectors. The gap opens at the fraction `cut / CUTS`.
    `strain` [6] is in Voigt's order. `elements` [sites] holds KEPT, REMOVED or an atomic number.
    `moves` [sites, 3] counts steps of `move_step * LENGTH_STEP`.
    """

    kind: str
    supercell: np.ndarray
    cut: int
    gap: int
    strain: np.ndarray
    elements: np.ndarray
    move_step: int
    moves: np.ndarray

    @classmethod
    def unchanged(cls, kind: str, atoms: int, supercell: np.ndarray | None = None) -> "Recipe":
        supercell = np.eye(3, dtype=np.int8) if supercell is None else supercell.astype(np.int8)
        sites = atoms * len(_translations(supercell.tobytes()))
        strain, moves = np.zeros(6, np.int16), np.zeros((sites, 3), np.int8)
        return cls(kind, supercell, 0, 0, strain, np.zeros(sites, np.uint8), 0, moves)

    @property
    def deformation(self) -> np.ndarray:
        return np.eye(3) + STRAIN_STEP * self.strain[VOIGT]

    @property
    def displacements(self) -> np.ndarray:
        return self.move_step * LENGTH_STEP * self.moves

    def deformed(self, deformation: np.ndarray) -> "Recipe":
        strain = ((deformation + deformation.T) / 2 - np.eye(3)).ravel()[VOIGT_ENTRIES]
        return replace(self, strain=np.rint(strain / STRAIN_STEP).astype(np.int16))

    def displaced(self, displacements: np.ndarray, resolution: float = LENGTH_STEP) -> "Recipe":
        """Round displacements [sites, 3] to about `resolution` Å; a coarse one stores smaller."""
        step = int(np.ceil(max(resolution, np.abs(displacements).max() / 127) / LENGTH_STEP))
        moves = np.rint(displacements / (step * LENGTH_STEP)).astype(np.int8)
        return replace(self, move_step=step, moves=moves)

    def build(self, parent: Crystal) -> Crystal:
        shifts = _translations(self.supercell.tobytes()) @ parent.cell
        positions = (shifts[:, None] + parent.positions).reshape(-1, 3)
        numbers = np.concatenate([parent.numbers] * len(shifts))
        cell = self.supercell @ parent.cell
        if self.gap:
            normal = np.linalg.inv(cell)[:, 2]
            layer = np.floor(positions @ normal - (self.cut + OFF_GRID) / CUTS)
            positions -= layer[:, None] * cell[2]
            cell[2] += self.gap * GAP_STEP * normal / np.linalg.norm(normal)
        deformation = self.deformation
        positions = positions @ deformation + self.displacements
        if self.elements.any():
            present = self.elements != REMOVED
            numbers = np.where(self.elements == KEPT, numbers, self.elements)[present]
            positions = positions[present]
        return Crystal(numbers, positions, cell @ deformation)


def geometry_hash(crystal: Crystal) -> int:
    """32 bits that change with the atoms, their order, or any coordinate by 0.001 Å."""
    lengths = np.floor(1000 * np.vstack([crystal.cell, crystal.positions]) + OFF_GRID)
    content = crystal.numbers.astype(np.uint8).tobytes() + lengths.astype("<i8").tobytes()
    return int.from_bytes(hashlib.blake2b(content, digest_size=4).digest(), "little")


@cache
def _translations(supercell: bytes) -> np.ndarray:
    """One lattice point [copies, 3] for each copy of the parent in the supercell."""
    matrix = np.frombuffer(supercell, dtype=np.int8).reshape(3, 3).astype(float)
    copies = abs(round(np.linalg.det(matrix)))
    points = np.indices((copies,) * 3).reshape(3, -1).T
    residues = np.rint(copies * points @ np.linalg.inv(matrix)).astype(int) % copies
    return np.rint(np.unique(residues, axis=0) @ matrix / copies)
