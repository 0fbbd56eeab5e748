"""The known phases that candidates compete with, and their way onto another energy scale."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np
from ase.data import atomic_numbers

from eform.data.table import CrystalTable
from eform.errors import require
from eform.potential.scales import convert
from eform.structure.record import MAX_ATOMIC_NUMBER, Crystal

System = tuple[int, ...]  # atomic numbers, in order
ELEMENTS = MAX_ATOMIC_NUMBER + 1
FINEST = 10_000  # a fractional formula is kept to one part in this many
MAX_FORMULA_ATOMS = 10**6
# In eV/atom. Between mp2019 and mp2020, no two polymorphs move against each other by this much.
NEAR_LOWEST = 0.1
# The lowest formation energy in the Materials Project is −4.6 eV/atom.
LOWEST_FORMATION_ENERGY = -5.5


@dataclass(frozen=True)
class Reference:
    """`counts` [rows, 119] are reduced formulas by atomic number. `energies` are in eV/atom.

    A `scale` of None is unstated. `crystal` gives a row's structure, if the source has one.
    A row that was left unconverted, since no candidate can decompose into it, has a NaN energy.
    """

    name: str
    scale: str | None
    ids: Sequence[str] | np.ndarray
    counts: np.ndarray
    energies: np.ndarray
    crystal: Callable[[int], Crystal | None]

    @classmethod
    def of_table(
        cls, table: CrystalTable, rows: np.ndarray, name: str = "", scale: str | None = None
    ) -> "Reference":
        counts = table.compositions(rows)
        counts //= np.gcd.reduce(counts, axis=1, keepdims=True)
        ids, labels = table.ids[rows], table.labels[rows]
        return cls(name, scale, ids, counts, labels, lambda index: table.crystal(rows[index]))

    @cached_property
    def formulas(self) -> dict[bytes, list[int]]:
        """The rows of each reduced formula."""
        rows = defaultdict(list)
        for row, counts in enumerate(self.counts):
            rows[_key(counts)].append(row)
        return dict(rows)

    def rows_like(self, crystal: Crystal) -> list[int]:
        """The rows of this crystal's reduced formula."""
        counts = np.bincount(crystal.numbers, minlength=ELEMENTS)
        return self.formulas.get(_key(counts // np.gcd.reduce(counts)), [])

    def element_energies(self) -> np.ndarray:
        """Each pure element's lowest energy, by atomic number; NaN where there is none."""
        pure = np.count_nonzero(self.counts, axis=1) == 1
        lowest = np.full(ELEMENTS, np.nan)
        np.fmin.at(lowest, self.counts[pure].argmax(axis=1), self.energies[pure])
        return lowest

    def mean_of(self, by_element: np.ndarray) -> np.ndarray:
        """Each row's mean over its atoms of a value for each element; NaN if one has none."""
        rows, elements = np.nonzero(self.counts)
        sums = np.bincount(rows, self.counts[rows, elements] * by_element[elements])
        return np.asarray(sums / self.counts.sum(axis=1))

    def within(self, systems: Iterable[System] | None) -> np.ndarray:
        """A mask of the rows whose elements all lie in one of the systems. None takes every row."""
        if systems is None:
            return np.ones(len(self.counts), dtype=bool)
        holds = np.ascontiguousarray(self.counts.T > 0)
        arity, inside = holds.sum(axis=0, dtype=np.uint8), np.zeros(len(self.counts), dtype=bool)
        for system in systems:
            inside |= holds[list(system)].sum(axis=0, dtype=np.uint8) == arity
        return inside

    def on_scale(
        self, scale: str | None, systems: Iterable[System] | None, sources: Sequence[str] = ()
    ) -> "Reference":
        """`sources` gives each row a scale of its own, in place of the reference's."""
        row_scales: list[str | None] = list(sources) or [self.scale] * len(self.counts)
        if set(row_scales) == {scale}:
            return replace(self, scale=scale)
        wanted, energies = self.within(systems), np.full(len(self.counts), np.nan)
        reach = math.inf if "total" in {scale, *row_scales} else NEAR_LOWEST
        for rows in (rows for rows in self.formulas.values() if wanted[rows[0]]):
            numbers = np.repeat(np.arange(ELEMENTS), self.counts[rows[0]])
            lowest = self.energies[rows].min()
            for row in rows:
                energy, source = self.energies[row], row_scales[row]
                # Finding peroxides and sulphates is slow, and matters only near the hull.
                matters = source != scale and not energy > lowest + reach
                crystal = self.crystal(row) if matters else None
                energies[row] = convert(energy, crystal or numbers, source, scale)
        return replace(self, scale=scale, energies=energies)

    def check_formation_energies(self, remedy: str) -> None:
        """Refuse total energies, other units, and energies of whole formulas, where they show."""
        pure = np.count_nonzero(self.counts, axis=1) == 1
        too_low = self.energies < np.where(pure, -0.5, LOWEST_FORMATION_ENERGY)
        row = int(too_low.argmax())
        require(
            not too_low[row],
            f"{self.ids[row]} has {self.energies[row]:g}, which is no formation energy in "
            f"eV/atom: {remedy}",
        )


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


def warn(name: str, message: str) -> None:
    warnings.warn(f"{name}: {message}", stacklevel=2)


def _key(counts: np.ndarray) -> bytes:
    elements = np.flatnonzero(counts)
    return elements.tobytes() + counts[elements].astype(np.int64).tobytes()
