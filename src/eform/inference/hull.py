"""Distance from the convex hull of a reference data set's formation energies."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from ase.data import chemical_symbols
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.core import Composition
from scipy.optimize import linprog

from eform.crystal.record import Crystal
from eform.data.table import CrystalTable

# A whole phase diagram's cost grows exponentially; past this we solve for one composition.
MAX_DIAGRAM_ELEMENTS = 4
System = tuple[int, ...]


@dataclass(frozen=True)
class Stability:
    """`distance` is in eV/atom, and negative below the hull.

    `products` gives each decomposition product's share of the atoms.
    `compounds` counts the reference's compositions that hold exactly the candidate's elements.
    """

    distance: float
    products: dict[str, float]
    compounds: int


class Hull:
    """The hull of a table's labels. Each pure element lies at zero, or lower if a label says so."""

    def __init__(self, table: CrystalTable, rows: np.ndarray | None = None) -> None:
        rows = np.arange(len(table)) if rows is None else rows
        rows = rows[np.argsort(table.labels[rows], kind="stable")]
        counts = table.compositions(rows)
        counts //= np.gcd.reduce(counts, axis=1, keepdims=True)
        lowest = {count.tobytes(): index for index, count in reversed(list(enumerate(counts)))}
        kept = sorted(lowest.values())
        self._counts, self._labels = counts[kept], table.labels[rows[kept]]
        self._holds = np.ascontiguousarray(self._counts.T > 0)
        self._arity = self._holds.sum(axis=0)
        self.diagram = lru_cache(maxsize=64)(self._diagram)

    def stability(self, crystal: Crystal, e_form: float) -> Stability:
        elements, counts = np.unique(crystal.numbers, return_counts=True)
        system = tuple(elements.tolist())
        if len(system) <= MAX_DIAGRAM_ELEMENTS:
            shares = self.diagram(system).get_decomposition(_composition(system, counts))
        else:
            shares = self._decompose(system, counts / counts.sum())
        ordered = sorted(shares.items(), key=lambda item: -item[1])
        level = sum(entry.energy_per_atom * share for entry, share in ordered)
        products = {entry.composition.reduced_formula: float(share) for entry, share in ordered}
        compounds = int((self._arity[self._inside(system)] == len(system)).sum())
        return Stability(float(e_form - level), products, compounds)

    def _inside(self, system: System) -> np.ndarray:
        return np.flatnonzero(self._holds[list(system)].sum(axis=0) == self._arity)

    def _entries(self, system: System) -> list[PDEntry]:
        inside = self._inside(system)
        inside = inside[self._labels[inside] < 0]  # nothing else can lie on the hull
        counts = np.concatenate([np.eye(len(system), dtype=int), self._counts[inside][:, system]])
        labels = np.concatenate([np.zeros(len(system)), self._labels[inside]])
        return [
            PDEntry(_composition(system, count), label * count.sum())
            for count, label in zip(counts, labels, strict=True)
        ]

    def _diagram(self, system: System) -> PhaseDiagram:
        return PhaseDiagram(self._entries(system))

    def _decompose(self, system: System, fractions: np.ndarray) -> dict[PDEntry, float]:
        entries = self._entries(system)
        mixing = [
            [entry.composition.get_atomic_fraction(chemical_symbols[number]) for entry in entries]
            for number in system
        ]
        shares = linprog([e.energy_per_atom for e in entries], A_eq=mixing, b_eq=fractions).x
        return {entry: share for entry, share in zip(entries, shares, strict=True) if share > 1e-8}


def _composition(system: System, counts: np.ndarray) -> Composition:
    return Composition({chemical_symbols[z]: int(n) for z, n in zip(system, counts, strict=True)})
