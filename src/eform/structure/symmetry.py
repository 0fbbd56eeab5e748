"""Symmetry orbits and structure prototypes, from moyopy."""

import logging

import numpy as np
from ase.data import chemical_symbols
from moyopy import Cell, MoyoDataset

from eform.structure.record import Crystal

PROTOTYPE_TOLERANCE = 0.05  # Å, set by the ordering protocol
MAX_SYMMETRY_ATOMS = 2000  # for a mere note on a prediction; the search grows faster than its cost

# It warns about every cell that is not primitive.
logging.getLogger("moyo").setLevel(logging.ERROR)


def orbits(crystal: Crystal, tolerance: float) -> np.ndarray:
    """For each atom, the index of the first atom that is equivalent to it within `tolerance` Å."""
    dataset = _analyse(crystal, tolerance)
    if dataset is None:
        return np.arange(len(crystal))
    _, first, orbit = np.unique(dataset.orbits, return_index=True, return_inverse=True)
    return first[orbit]


def group_and_size(crystal: Crystal) -> tuple[int, int]:
    """The space group's number, and the count of atoms in the primitive cell."""
    dataset = _analyse(crystal, PROTOTYPE_TOLERANCE)
    return (dataset.number, dataset.prim_std_cell.num_atoms) if dataset else (1, len(crystal))


def idealised(crystal: Crystal, tolerance: float) -> Crystal | None:
    """The primitive cell, with the symmetry found within `tolerance` Å made exact."""
    if (dataset := _analyse(crystal, tolerance)) is None:
        return None
    primitive = dataset.prim_std_cell
    cell = np.array(primitive.basis)
    return Crystal(np.array(primitive.numbers), np.array(primitive.positions) @ cell, cell)


def prototype(crystal: Crystal) -> str:
    """Element, space group and primitive cell size of a single-element crystal: `Cu-225-1`."""
    group, size = group_and_size(crystal)
    return f"{chemical_symbols[crystal.numbers[0]]}-{group}-{size}"


def _analyse(crystal: Crystal, tolerance: float) -> MoyoDataset | None:
    fractional = crystal.positions @ np.linalg.inv(crystal.cell)
    cell = Cell(crystal.cell.tolist(), fractional.tolist(), crystal.numbers.tolist())
    try:
        return MoyoDataset(cell, symprec=tolerance)
    except ValueError:
        # The search gives up on some borderline cells; no symmetry is always a right answer.
        return None
