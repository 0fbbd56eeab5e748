"""Starts made from a system's low crystals of other formulas, by changing some of their atoms.

Many ternary compounds are a binary one with a third element on some of its sites, as Ti₂NbAl is
Ti₃Al. Prototypes miss them, unless the reference has that very ordering.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from ase.data import chemical_symbols

from eform.screening.matching import ALIKE_GAP, Shape
from eform.screening.row import Row
from eform.screening.search.random_cells import random_supercell
from eform.screening.search.substitution import Start, substituted
from eform.screening.search.target import Formula
from eform.structure.record import as_crystal

CELLS = np.array([1, 2, 3])  # how many of a parent's cells a start may have
# A parent counts as this much higher, in eV/atom: for each unit of `substitution_costs` that its
# mean atom undergoes, and for each factor of e in the start's atoms, which have more orderings.
PER_CHANGE, PER_SIZE = 0.06, 0.02
HIGHEST = 0.2
ORDERINGS, TRIES = 4, 12  # of one parent


class Parents:
    """Crystals of one system, with their distances from the hull and `substitution_costs`."""

    def __init__(
        self, rows: Sequence[Row], distances: Sequence[float], cost: np.ndarray, max_atoms: int
    ) -> None:
        counts = np.array([np.bincount(row.crystal.numbers, minlength=len(cost)) for row in rows])
        self.elements = np.flatnonzero(counts.any(axis=0))
        self.rows, self.cost = rows, cost[np.ix_(self.elements, self.elements)]
        self.parent, multiple = np.nonzero(np.outer(counts.sum(axis=1), CELLS) <= max_atoms)
        self.cells = CELLS[multiple]
        self.counts = counts[self.parent][:, self.elements] * self.cells[:, None]
        self.distances = np.asarray(distances)[self.parent]

    def starts(self, formula: Formula, rng: np.random.Generator) -> Iterator[Start]:
        """Distinct orderings, first of the parents that are low, small and little changed."""
        sizes = self.counts.sum(axis=1)
        unit = np.array([formula.count(number) for number in self.elements])
        change = np.outer(sizes // len(formula), unit) - self.counts
        gained, lost = change.clip(min=0), -change.clip(max=0)
        changed = gained.sum(axis=1)
        unlike = ((lost @ self.cost) * gained).sum(axis=1) / changed.clip(min=1) / sizes
        heights = self.distances + PER_CHANGE * unlike + PER_SIZE * np.log(sizes)
        (fitting,) = np.nonzero((change.sum(axis=1) == 0) & (changed > 0) & (heights < HIGHEST))
        taken: list[Shape] = []
        for index in fitting[np.argsort(heights[fitting], kind="stable")]:
            parent, most = self.rows[self.parent[index]], len(taken) + ORDERINGS
            old, new = (np.repeat(self.elements, one[index]) for one in (lost, gained))
            origin = f"{parent.origin}, then {_names(new)} for some {_names(old)}"
            for _ in range(TRIES):
                shape = _ordering(parent, self.cells[index], old, new, rng)
                if not (shape.gaps(taken) < ALIKE_GAP).any():
                    taken.append(shape)
                    yield origin, shape.crystal.to_atoms()
                if len(taken) == most:
                    break


def _ordering(
    parent: Row, cells: int, old: np.ndarray, new: np.ndarray, rng: np.random.Generator
) -> Shape:
    crystal = as_crystal(random_supercell(parent.crystal.to_atoms(), cells, rng))
    sites = [
        rng.choice(np.flatnonzero(crystal.numbers == number), count, replace=False)
        for number, count in zip(*np.unique(old, return_counts=True), strict=True)
    ]
    numbers = crystal.numbers.copy()
    numbers[np.concatenate(sites)] = rng.permutation(new)
    return Shape(substituted(crystal, numbers))


def _names(numbers: np.ndarray) -> str:
    return " and ".join(chemical_symbols[number] for number in np.unique(numbers))
