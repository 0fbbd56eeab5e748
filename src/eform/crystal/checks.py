"""What a structure must satisfy before it gets a graph."""

from collections.abc import Collection

import numpy as np
from ase.data import chemical_symbols
from ase.geometry import minkowski_reduce

from eform.crystal.record import MAX_ATOMIC_NUMBER, Crystal
from eform.errors import InputError, UnsupportedElementError

MAX_ATOMS = 100_000
MIN_VOLUME_PER_ATOM = 1.0  # Å³; diamond has 5.7
MIN_DISTANCE = 0.1  # Å; closer atoms are one site given twice
MAX_LENGTH = 1e6  # Å


def check_geometry(crystal: Crystal) -> None:
    """Refuse what would make a neighbour search meaningless or endless."""
    if not 0 < len(crystal) <= MAX_ATOMS:
        raise InputError(
            f"the structure has {len(crystal):,} atoms; 1 to {MAX_ATOMS:,} are allowed"
        )
    if crystal.numbers.min() < 1 or crystal.numbers.max() > MAX_ATOMIC_NUMBER:
        raise InputError("the structure holds a dummy atom or an unknown element")
    if not all(
        (np.abs(lengths) < MAX_LENGTH).all() for lengths in (crystal.positions, crystal.cell)
    ):
        raise InputError(f"a position or lattice vector is not a number below {MAX_LENGTH:g} Å")
    if not crystal.pbc.any():
        return
    if not crystal.cell.any():
        raise InputError("the structure has no cell")
    thinnest = np.linalg.svd(crystal.cell[crystal.pbc], compute_uv=False)[-1]
    if thinnest < 1e-6:
        raise InputError("the cell is degenerate: its vectors are zero, parallel or in one plane")
    if crystal.pbc.all() and (room := crystal.volume / len(crystal)) < MIN_VOLUME_PER_ATOM:
        raise InputError(
            f"the cell is too dense, at {room:.2g} Å³ per atom; the limit is "
            f"{MIN_VOLUME_PER_ATOM:g}. Are its lengths in Å?"
        )
    if thinnest < MIN_DISTANCE:
        reduced = minkowski_reduce(crystal.cell, crystal.pbc)[0]
        if np.linalg.norm(reduced[crystal.pbc], axis=1).min() < MIN_DISTANCE:
            raise InputError("the cell is degenerate: each atom overlaps its own image")


def check_periodic(crystal: Crystal) -> None:
    """Files and data sets hold crystals; only the calculator takes molecules and slabs."""
    if not crystal.cell.any():
        raise InputError("the structure has no cell")
    if not crystal.pbc.all():
        raise InputError("the structure is not periodic in all three directions")
    check_geometry(crystal)


def check_overlap(
    crystal: Crystal, first: np.ndarray, second: np.ndarray, distance: np.ndarray
) -> None:
    if len(distance) and distance[closest := distance.argmin()] < MIN_DISTANCE:
        names = [
            f"{index + 1} ({chemical_symbols[crystal.numbers[index]]})"
            for index in sorted((int(first[closest]), int(second[closest])))
        ]
        raise InputError(
            f"atoms {names[0]} and {names[1]} overlap: they are {distance[closest]:.3f} Å apart"
        )


def check_elements(crystal: Crystal, known: Collection[int]) -> None:
    if unknown := sorted(set(crystal.numbers.tolist()).difference(known)):
        symbols = ", ".join(chemical_symbols[number] for number in unknown)
        raise UnsupportedElementError(f"the model never saw {symbols} in training")
