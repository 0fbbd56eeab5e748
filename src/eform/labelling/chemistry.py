"""Which elements may replace which, how much room they need, and which formulas are barred."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eform.data.table import CrystalTable
from eform.structure.record import MAX_ATOMIC_NUMBER

ELEMENTS = MAX_ATOMIC_NUMBER + 1
ANIONS = [1, 7, 8, 9, 16, 17, 34, 35, 53]
LIKENESS_WIDTH = 3.0  # in places of Pettifor's scale
EXTRA_LIKENESS = 0.2  # an element that the data set lacks forms few compounds


def formula_key(counts: np.ndarray) -> bytes:
    """The reduced formula of atom counts by atomic number."""
    (present,) = np.nonzero(counts)
    reduced = counts[present] // np.gcd.reduce(counts[present])
    return np.concatenate([present, reduced]).astype("<i4").tobytes()


@dataclass(frozen=True)
class Chemistry:
    """`likeness` [119, elements] holds the chance of each of `elements` to replace an element."""

    elements: np.ndarray
    likeness: np.ndarray
    volume_terms: np.ndarray
    barred: frozenset[bytes]

    @classmethod
    def learn(
        cls,
        table: CrystalTable,
        rows: np.ndarray,
        barred: frozenset[bytes],
        extra_elements: Sequence[int] = (),
    ) -> "Chemistry":
        from pymatgen.core import Element

        counts = table.compositions(rows)
        elements = np.union1d(np.flatnonzero(counts.any(axis=0)), extra_elements).astype(int)
        places = np.zeros(ELEMENTS)
        places[elements] = [Element.from_Z(min(int(z), 103)).mendeleev_no for z in elements]
        likeness = np.exp(-np.abs(places[:, None] - places[elements]) / LIKENESS_WIDTH)
        likeness[:, ~counts[:, elements].any(axis=0)] *= EXTRA_LIKENESS
        likeness[elements, np.arange(len(elements))] = 1e-30
        features = _volume_features(counts)
        volumes = np.log(np.abs(np.linalg.det(table.cells[rows])) / table.sizes[rows])
        ridge = 0.01 * np.eye(features.shape[1])
        terms = np.linalg.solve(
            features.T @ features + ridge, features.T @ (volumes - volumes.mean())
        )
        return cls(elements, likeness / likeness.sum(axis=1, keepdims=True), terms, barred)

    def replacement(self, element: int, similar: bool, random: np.random.Generator) -> int:
        return int(random.choice(self.elements, p=self.likeness[element] if similar else None))

    def volume_ratio(self, before: np.ndarray, after: np.ndarray) -> float:
        """How a cell's volume should change when its atomic numbers do."""
        counts = np.array([np.bincount(z, minlength=ELEMENTS) for z in (before, after)])
        old, new = _volume_features(counts) @ self.volume_terms
        return float(np.exp(new - old))

    def allows(self, parent: np.ndarray, frame: np.ndarray) -> bool:
        """Whether a frame's atomic numbers keep its parent's formula or make an unbarred one."""
        formula = formula_key(np.bincount(frame))
        return formula not in self.barred or formula == formula_key(np.bincount(parent))


def _volume_features(counts: np.ndarray) -> np.ndarray:
    """Atomic fractions, twice: an element takes other room in a salt than in a metal."""
    shares = counts / counts.sum(axis=1, keepdims=True)
    ionic = np.minimum(2 * shares[:, ANIONS].sum(axis=1, keepdims=True), 1)
    return np.hstack([shares, shares * ionic])
