"""What a structure must satisfy before it gets a graph."""

from collections.abc import Collection

import numpy as np
from ase.data import chemical_symbols
from ase.geometry import complete_cell, minkowski_reduce

from eform.errors import InputError, UnsupportedElementError
from eform.structure.record import MAX_ATOMIC_NUMBER, Crystal

MAX_ATOMS = 100_000
MIN_VOLUME_PER_ATOM = 1.0  # Å³; diamond has 5.7
MIN_DISTANCE = 0.1  # Å; closer atoms are one site given twice
MAX_LENGTH = 1e6  # Å
MAX_LOCAL_DENSITY = 2.0  # atoms per Å³, in any one box
BOX_WIDTH = 4.0  # Å
FEW_ATOMS = 64  # too few to make a search long, unless the cell is thin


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
    thinnest = _check_lattice(crystal) if crystal.pbc.any() else np.inf
    if len(crystal) > FEW_ATOMS or thinnest < 1:
        _check_local_density(crystal)


def _check_lattice(crystal: Crystal) -> float:
    """Return the smallest singular value of the periodic vectors: no lattice vector is shorter."""
    check_cell(crystal)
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
    return float(thinnest)


def _check_local_density(crystal: Crystal) -> None:
    """Cut space into boxes along the cell's axes, and count the atoms in the fullest."""
    cell, periodic = crystal.cell, crystal.pbc
    if not periodic.all():
        cell = complete_cell(cell * periodic[:, None])
        cell[~periodic] *= BOX_WIDTH
    volume = abs(np.linalg.det(cell))
    if np.square(cell).sum(axis=1).prod() > (4 * volume) ** 2:
        cell = minkowski_reduce(cell, periodic)[0]
    inverse = np.linalg.inv(cell)
    heights = np.square(inverse).sum(axis=0) ** -0.5
    slices = np.where(periodic, np.ceil(heights / BOX_WIDTH), 1)
    box_volume = volume / slices.prod()
    if len(crystal) <= MAX_LOCAL_DENSITY * box_volume:
        return
    boxes = np.floor(crystal.positions @ (inverse * slices)).astype(np.int64)
    boxes = np.where(periodic, boxes % slices.astype(np.int64), boxes)
    keys = np.sort(boxes @ [2**42, 2**21, 1])
    room = int(MAX_LOCAL_DENSITY * box_volume)
    if (keys[room:] == keys[: len(keys) - room]).any():
        fullest = np.unique(keys, return_counts=True)[1].max()
        raise InputError(
            f"the atoms are too dense in one place, at {fullest / box_volume:.3g} per Å³; the "
            f"limit is {MAX_LOCAL_DENSITY:g}. Are lengths in Å, and were fractional coordinates "
            "given as Cartesian?"
        )


def check_periodic(crystal: Crystal) -> None:
    """Files and data sets hold crystals; only the calculator takes molecules and slabs."""
    check_cell(crystal)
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


def check_cell(crystal: Crystal) -> None:
    """Only the calculator takes atoms with no cell at all."""
    if not crystal.cell.any():
        raise InputError("the structure has no cell")
