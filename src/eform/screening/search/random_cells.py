"""Starts that owe nothing to the reference: random symmetric cells, and mutants of good crystals.

PyXtal makes such cells too, but takes longer for one than a rough relaxation does.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from ase.geometry import minkowski_reduce
from moyopy import operations_from_number

from eform.screening.row import Row
from eform.screening.search.substitution import Start
from eform.screening.search.target import Formula

MAX_RANDOM_ATOMS = 24  # unless one formula unit has more
CLOSEST = 0.75  # of the sum of two atoms' covalent radii
MAX_BOND_LIMIT = 2.2  # Å; metals come closer than their covalent radii suggest
MAX_ASPECT = 4.0
SITE_TRIES, CELL_TRIES = 12, 300
SAME_SITE = 0.05  # Å
IMAGES = np.array(list(product((-1, 0, 1), repeat=3)))


def random_cells(
    formula: Formula, volume: float, max_atoms: int, rng: np.random.Generator
) -> Iterator[Start]:
    """Cells of any space group and of several sizes, with about `volume` Å³ for each atom."""
    most = max(min(max_atoms, MAX_RANDOM_ATOMS) // len(formula), 1)
    sizes = [units for units in (1, 2, 3, 4, 6, 8, 12) if units <= most]
    failures = 0
    while failures < CELL_TRIES:
        numbers = formula * int(rng.choice(sizes))
        # Half of them are triclinic to orthorhombic, as most crystals are.
        group = int(rng.integers(1, 75 if rng.random() < 0.5 else 231))
        atoms = _cell(numbers, group, volume * rng.uniform(1.0, 1.25), rng)
        failures = 0 if atoms else failures + 1
        if atoms:
            yield f"a random cell of space group {group}", atoms


def mutants(parents: Sequence[Row], max_atoms: int, rng: np.random.Generator) -> Iterator[Start]:
    """The parents in turn, in a larger cell where it fits: shaken, or with two atoms exchanged."""
    while parents:
        for parent in parents:
            atoms = parent.crystal.to_atoms()
            while 2 * len(atoms) <= min(max_atoms, MAX_RANDOM_ATOMS) and rng.random() < 0.7:
                atoms = random_supercell(atoms, 2, rng)
            first = rng.integers(len(atoms))
            unlike = np.flatnonzero(atoms.numbers != atoms.numbers[first])
            if exchanged := len(unlike) and rng.random() < 0.4:
                pair = [first, rng.choice(unlike)]
                atoms.numbers[pair] = atoms.numbers[pair[::-1]]
            shake = 0.05 if exchanged else rng.uniform(0.1, 0.4)
            atoms.positions += rng.normal(scale=shake, size=(len(atoms), 3))
            strain = np.eye(3) + rng.normal(scale=shake / 4, size=(3, 3))
            atoms.set_cell(atoms.cell.array @ strain / np.cbrt(np.linalg.det(strain)), True)
            change = "two atoms exchanged" if exchanged else "shaken"
            yield f"{parent.origin}, then {change}", atoms


def random_supercell(atoms: Atoms, cells: int, rng: np.random.Generator) -> Atoms:
    """The same crystal in this many of its cells, of a random shape."""
    steps = np.eye(3, dtype=int)
    steps[axis := rng.integers(3)] = rng.integers(cells, size=3)
    steps[axis, axis] = cells
    shifts = np.outer(np.arange(cells), atoms.cell[axis])
    positions = (shifts[:, None] + atoms.positions).reshape(-1, 3)
    cell = steps.T @ atoms.cell.array
    return Atoms(np.tile(atoms.numbers, cells), positions, cell=cell, pbc=True)


def _cell(numbers: Formula, group: int, volume: float, rng: np.random.Generator) -> Atoms | None:
    """None if these atoms do not fit this space group."""
    rotations, translations = _operations(group)
    if len(rotations) > 8 * len(numbers) and rng.random() < 0.8:
        return None  # few of its sites are that special
    shape = (np.eye(3) + rng.normal(scale=0.2, size=(3, 3))) * rng.lognormal(0, 0.45, (3, 1))
    metric = (rotations.swapaxes(1, 2) @ (shape @ shape.T) @ rotations).mean(axis=0)
    cell = np.linalg.cholesky(metric)
    cell *= np.cbrt(volume * len(numbers) / np.linalg.det(cell))
    reduced = minkowski_reduce(cell)[0]
    lengths = np.linalg.norm(reduced, axis=1)
    thinnest = 2 * covalent_radii[[*numbers]].max() * CLOSEST
    if lengths[2] > MAX_ASPECT * lengths[0] or lengths[0] < thinnest:
        return None
    inverse = np.linalg.inv(reduced)

    def shortest(vectors: np.ndarray) -> np.ndarray:
        return np.asarray(vectors - np.rint(vectors @ inverse) @ reduced)

    positions, placed = np.zeros((0, 3)), np.zeros(0, dtype=int)
    for number, left in sorted(Counter(numbers).items(), key=lambda pair: pair[1]):
        tries = 0
        while left:
            if (tries := tries + 1) > SITE_TRIES:
                return None
            # Merging a point's images that lie near it moves it to a special position.
            point, reach = rng.random(3), rng.uniform(0, 0.6) * lengths[2]
            for radius in (reach, reach, SAME_SITE):
                moves = shortest((rotations @ point + translations - point) @ cell)
                near = np.linalg.norm(moves, axis=1) < radius
                point += moves[near].mean(axis=0) @ np.linalg.inv(cell)
            if len(rotations) > left * near.sum():
                continue
            orbit = (rotations @ point + translations) @ cell
            same = np.linalg.norm(shortest(orbit[:, None] - orbit), axis=2) < SAME_SITE
            orbit = orbit[~np.tril(same, -1).any(axis=1)]
            others = np.concatenate([positions, orbit[1:]])
            kinds = np.concatenate([placed, np.full(len(orbit) - 1, number)])
            vectors = shortest(others - orbit[0])[:, None] + IMAGES @ reduced
            bonds = covalent_radii[kinds] + covalent_radii[number]
            limits = np.minimum(CLOSEST * bonds, MAX_BOND_LIMIT)
            if len(orbit) <= left and (limits < np.linalg.norm(vectors, axis=2).T).all():
                positions = np.concatenate([positions, orbit])
                placed = np.concatenate([placed, np.full(len(orbit), number)])
                left, tries = left - len(orbit), 0
    atoms = Atoms(placed, positions, cell=reduced, pbc=True)
    atoms.wrap()
    return atoms


@cache
def _operations(group: int) -> tuple[np.ndarray, np.ndarray]:
    operations = operations_from_number(group, primitive=True)
    return np.array(operations.rotations, dtype=float), np.array(operations.translations)
