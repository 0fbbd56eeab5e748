"""The ways in which a crystal may move, given its fixed coordinates, cell and symmetry.

A move is a flat array: each atom's shift [3n] in the unstrained cell, then six strains. So a fixed
coordinate keeps its fractional value, and follows the cell.
"""

import hashlib
import json
from typing import Any

import numpy as np
from ase import Atoms

from eform.errors import InputError
from eform.relax.options import RelaxOptions, moved_to

SYMMETRY_TOLERANCE = 0.01  # Å, as in ASE's FixSymmetry
MAX_SYMMETRY_IMAGES = 500_000  # operations times atoms
RATTLE_LENGTH = 5.0  # Å; a rattle strains the cell as if its vectors were this long
FIXING = ("FixAtoms", "FixScaled", "FixCartesian")


def _strain_basis() -> np.ndarray:
    basis = np.zeros((6, 3, 3))
    for index, (row, column) in enumerate([(0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1)]):
        basis[index, row, column] = basis[index, column, row] = 1 if row == column else 0.5**0.5
    return basis.reshape(6, 9)


STRAINS = _strain_basis()  # orthonormal, symmetric 3 × 3 matrices


def only_fixes_coordinates(atoms: Atoms) -> bool:
    """Whether `Constraints` can express all of ASE's constraints on these atoms."""
    return all(type(constraint).__name__ in FIXING for constraint in atoms.constraints)


class Constraints:
    """`free` [n, 3, 3] projects on each atom's allowed directions, and is None if all are."""

    def __init__(self, atoms: Atoms, fix_cell: bool = False, fix_symmetry: bool = False) -> None:
        self.fix_cell = fix_cell
        self.free = _free_directions(atoms) if atoms.constraints else None
        self._symmetry = _Symmetry(atoms) if fix_symmetry else None
        if self._symmetry and self.free is not None:
            self.free = self._symmetry.shared_directions(self.free)

    def project(self, move: np.ndarray) -> np.ndarray:
        """The allowed part of a move or a gradient."""
        if self.free is None and not self._symmetry and not self.fix_cell:
            return move
        shifts, strain = move[:-6].reshape(-1, 3), move[-6:] * (not self.fix_cell)
        if self._symmetry:
            shifts, strain = self._symmetry.average(shifts), self._symmetry.strains @ strain
        if self.free is not None:
            shifts = np.einsum("nij,nj->ni", self.free, shifts)
        return np.concatenate([shifts.ravel(), strain])


def _free_directions(atoms: Atoms) -> np.ndarray:
    # Each fixed coordinate forbids the moves along one normal.
    forbidden = np.zeros((len(atoms), 3, 3))
    for constraint in atoms.constraints:
        if (kind := type(constraint).__name__) in FIXING:
            normals = np.linalg.inv(atoms.cell.array).T if kind == "FixScaled" else np.eye(3)
            normals = normals[getattr(constraint, "mask", slice(None))]
            normals /= np.linalg.norm(normals, axis=1, keepdims=True)
            forbidden[constraint.index] += normals.T @ normals
    return _null_space(forbidden, 1e-9)


def _null_space(matrices: np.ndarray, tolerance: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrices)
    return np.einsum("nik,nk,njk->nij", vectors, values < tolerance, vectors)


class _Symmetry:
    """The space group's Cartesian rotations [g, 3, 3], and each atom's image [g, n] under them."""

    def __init__(self, atoms: Atoms) -> None:
        from ase.spacegroup.symmetrize import check_symmetry, prep_symmetry

        try:
            count = len(check_symmetry(atoms, SYMMETRY_TOLERANCE).rotations)
        except Exception as error:  # spglib gives None or errors of its own
            raise InputError("its symmetry cannot be found: do atoms overlap?") from error
        if count * len(atoms) > MAX_SYMMETRY_IMAGES:
            raise InputError(
                f"{count:,} symmetry operations on {len(atoms):,} atoms are too many to keep: "
                "give the primitive cell"
            )
        fractional, _, images = prep_symmetry(atoms, SYMMETRY_TOLERANCE)
        cell = atoms.cell.array.T
        self.rotations, self.images = cell @ fractional @ np.linalg.inv(cell), np.array(images)
        basis, turns = STRAINS.reshape(6, 3, 3), self.rotations
        self.strains = np.einsum("aij,gki,bkl,glj->ab", basis, turns, basis, turns, optimize=True)
        self.strains /= len(turns)

    def average(self, shifts: np.ndarray) -> np.ndarray:
        return (shifts[self.images] @ self.rotations).mean(axis=0)

    def shared_directions(self, free: np.ndarray) -> np.ndarray:
        """An atom may move only as all the atoms that are equivalent to it may."""
        turns = self.rotations[:, None]
        forbidden = turns.swapaxes(2, 3) @ (np.eye(3) - free)[self.images] @ turns
        return free @ _null_space(forbidden.mean(axis=0), 1e-4) @ free


def starting_point(atoms: Atoms, options: RelaxOptions) -> tuple[Atoms, Constraints]:
    """Where a relaxation begins, after any rattle, and how it may move from there."""
    if atoms.cell.rank < 3:
        raise InputError("the structure has no cell, or only part of one")
    noise = np.random.default_rng([options.seed, int(content_key(atoms), 16)])
    allowed = Constraints(atoms, options.fix_cell, options.fix_symmetry)
    if options.fix_symmetry and not options.fix_cell and not atoms.constraints:
        from ase.spacegroup.symmetrize import refine_symmetry

        refine_symmetry(atoms := atoms.copy(), SYMMETRY_TOLERANCE)
        allowed = Constraints(atoms, fix_symmetry=True)
    if not options.rattle:
        return atoms, allowed
    # The strain matters: without it a one-atom cell would stay on its saddle.
    move = noise.normal(scale=options.rattle, size=3 * len(atoms) + 6)
    move[-6:] /= RATTLE_LENGTH
    move = allowed.project(move)
    if atoms.constraints or options.fix_symmetry:
        move[-6:] = 0  # it would turn the directions that `allowed` holds
    deformation = np.eye(3) + (move[-6:] @ STRAINS).reshape(3, 3)
    positions = (atoms.positions + move[:-6].reshape(-1, 3)) @ deformation
    if not only_fixes_coordinates(atoms):
        (atoms := atoms.copy()).set_positions(positions)
        return atoms, allowed
    return moved_to(atoms, positions, atoms.cell.array @ deformation), allowed


def content_key(atoms: Atoms) -> str:
    """A hash of all that bears on a relaxation, and of nothing else, such as a file's name."""
    digest = hashlib.sha256(atoms.numbers.astype("<i8").tobytes() + atoms.pbc.tobytes())
    for lengths in (atoms.positions, atoms.cell.array):
        digest.update((lengths.round(6) + 0.0).astype("<f8").tobytes())
    constraints: list[Any] = [
        constraint.todict() if hasattr(constraint, "todict") else repr(constraint)
        for constraint in atoms.constraints
    ]
    digest.update(json.dumps(constraints, default=lambda v: np.asarray(v).tolist()).encode())
    return digest.hexdigest()[:32]
