"""The known phases that candidates compete with."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property

import numpy as np
from ase.data import atomic_numbers, chemical_symbols

from eform.data.table import CrystalTable
from eform.errors import require
from eform.structure.record import MAX_ATOMIC_NUMBER, Crystal

System = tuple[int, ...]  # atomic numbers, in order
ELEMENTS = MAX_ATOMIC_NUMBER + 1
FINEST = 10_000  # a fractional formula is kept to one part in this many
MAX_FORMULA_ATOMS = 10**6


@dataclass(frozen=True)
class Reference:
    """`counts` [rows, 119] are reduced formulas by atomic number. `energies` are in eV/atom.

    A `scale` of None is unstated. `crystal` gives a row's structure, and `sizes` its atoms, or 0
    if it has none. `gaps` are the rows that have no usable energy, each with the cause.

    Once opened for a screen, the energies are of formation, and NaN outside the screen's systems.
    A candidate's energy is on `screen_scale`; it joins them when `zeros`, by atomic number, are
    taken off, and it is converted.
    """

    name: str
    scale: str | None
    ids: Sequence[str] | np.ndarray
    counts: np.ndarray
    energies: np.ndarray
    sizes: np.ndarray
    crystal: Callable[[int], Crystal | None]
    gaps: Mapping[int, str] = field(default_factory=dict)
    screen_scale: str | None = None
    zeros: np.ndarray = field(default_factory=lambda: np.zeros(ELEMENTS))

    @classmethod
    def of_table(
        cls, table: CrystalTable, rows: np.ndarray, name: str = "", scale: str | None = None
    ) -> "Reference":
        counts = table.compositions(rows)
        counts //= np.gcd.reduce(counts, axis=1, keepdims=True)
        ids, labels, sizes = table.ids[rows], table.labels[rows], table.sizes[rows]
        return cls(name, scale, ids, counts, labels, sizes, lambda row: table.crystal(rows[row]))

    @property
    def has_structures(self) -> bool:
        return bool(self.sizes.any())

    @cached_property
    def holds(self) -> np.ndarray:
        """Whether each element is in each row, [119, rows]."""
        return np.ascontiguousarray(self.counts.T > 0)

    @cached_property
    def arity(self) -> np.ndarray:
        """Each row's number of elements."""
        return np.asarray(self.holds.sum(axis=0, dtype=np.uint8))

    def within(self, systems: Iterable[System] | None) -> np.ndarray:
        """A mask of the rows whose elements all lie in one of the systems. None takes every row."""
        inside = np.full(len(self.counts), systems is None)
        for system in systems or ():
            inside |= self.holds[list(system)].sum(axis=0, dtype=np.uint8) == self.arity
        return inside

    def rows_like(self, crystal: Crystal) -> list[int]:
        """The rows of this crystal's reduced formula."""
        system, counts = composition_of(crystal)
        rows = np.flatnonzero(self.holds[list(system)].all(axis=0) & (self.arity == len(system)))
        return [int(row) for row in rows[(self.counts[rows][:, system] == counts).all(axis=1)]]

    def without(self, mask: np.ndarray) -> "Reference":
        rows = np.flatnonzero(~mask)
        return replace(
            self,
            ids=np.asarray(self.ids)[rows],
            counts=self.counts[rows],
            energies=self.energies[rows],
            sizes=self.sizes[rows],
            crystal=lambda row: self.crystal(rows[row]),
            gaps={int(rows.searchsorted(r)): why for r, why in self.gaps.items() if not mask[r]},
        )

    def with_gaps(self, gaps: Mapping[int, str]) -> "Reference":
        """These rows lose their energies."""
        energies = self.energies.copy()
        energies[list(gaps)] = np.nan
        return replace(self, energies=energies, gaps={**self.gaps, **gaps})

    def element_energies(self) -> np.ndarray:
        """Each pure element's lowest energy, by atomic number; NaN where there is none."""
        pure, lowest = self.arity == 1, np.full(ELEMENTS, np.nan)
        np.fmin.at(lowest, self.counts[pure].argmax(axis=1), self.energies[pure])
        return lowest

    def measured_from(self, zeros: np.ndarray) -> np.ndarray:
        """The energies less those of their elements; NaN where one of these is NaN."""
        rows, elements = np.nonzero(self.counts)
        sums = np.bincount(rows, self.counts[rows, elements] * zeros[elements])
        return np.asarray(self.energies - sums / self.counts.sum(axis=1))


def composition_of(crystal: Crystal) -> tuple[System, np.ndarray]:
    """Its elements, and their counts in the reduced formula."""
    elements, counts = np.unique(crystal.numbers, return_counts=True)
    return tuple(elements.tolist()), counts // np.gcd.reduce(counts)


def symbols_of(counts: np.ndarray) -> list[str]:
    return [chemical_symbols[number] for number in np.flatnonzero(counts)]


def system_name(numbers: Iterable[int]) -> str:
    return "-".join(sorted(chemical_symbols[number] for number in numbers))


def reduced_counts(amounts: Mapping[str, float]) -> np.ndarray:
    """The smallest whole numbers in these proportions, by atomic number."""
    counts = np.zeros(ELEMENTS)
    for symbol, amount in amounts.items():
        number = 1 if symbol in ("D", "T") else atomic_numbers.get(symbol, 0)
        require(number > 0, f"{symbol!r} is not an element")
        counts[number] += amount
    require(
        counts.min() >= 0 and 1 / FINEST < counts.sum() <= MAX_FORMULA_ATOMS,
        f"a formula must hold between 0 and {MAX_FORMULA_ATOMS:,} atoms",
    )
    if (counts % 1).any():
        shares = counts / counts.sum()
        parts = (Fraction(share).limit_denominator(FINEST) for share in shares[shares > 0])
        counts = shares * min(math.lcm(*(part.denominator for part in parts)), FINEST)
    whole = np.rint(counts).astype(np.int32)
    return np.asarray(whole // np.gcd.reduce(whole))
