"""Distance from the convex hull of a reference data set's formation energies."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from ase.data import chemical_symbols
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.core import Composition
from scipy.optimize import linprog

from eform.data.table import CrystalTable
from eform.potential.scales import elemental_energies
from eform.structure.record import Crystal
from eform.thermo.references.record import ELEMENTS, Reference, System

__all__ = ["Hull", "Stability", "System"]

# A whole phase diagram's cost grows exponentially; past this we solve for one composition.
MAX_DIAGRAM_ELEMENTS = 4


@dataclass(frozen=True)
class Stability:
    """`distance` is in eV/atom, and negative below the hull.

    `products` gives each decomposition product's share of the atoms.
    `compounds` counts the reference's compositions that hold exactly the candidate's elements.
    `missing` are its elements that the reference lacks altogether: then the distance means nothing.
    """

    distance: float
    products: dict[str, float]
    compounds: int
    missing: tuple[str, ...] = ()


class Hull:
    """The hull of a reference's energies, or of a table's labels.

    Each pure element lies at zero, or lower if a row says so. On the scale `total`, zero is the
    reference's own lowest energy of that element, or else the Materials Project's.
    """

    def __init__(self, table: CrystalTable | Reference, rows: np.ndarray | None = None) -> None:
        if isinstance(table, Reference):
            reference = table
        else:
            reference = Reference.of_table(table, np.arange(len(table)) if rows is None else rows)
        self._zeros, energies = np.zeros(ELEMENTS), reference.energies
        if reference.scale == "total":
            own = reference.element_energies()
            self._zeros = np.where(np.isnan(own), elemental_energies(), own)
            energies = energies - reference.mean_of(self._zeros)
        self._present = reference.counts.any(axis=0) & np.isfinite(self._zeros)
        ranks = np.nan_to_num(energies, nan=np.inf).tolist()
        lowest = np.array(
            [min(same, key=ranks.__getitem__) for same in reference.formulas.values()], int
        )
        kept = lowest[np.isfinite(energies[lowest])]
        kept = kept[np.argsort(energies[kept], kind="stable")]
        self._counts, self._labels = reference.counts[kept], energies[kept]
        self._holds = np.ascontiguousarray(self._counts.T > 0)
        self._arity = self._holds.sum(axis=0)
        self.diagram = lru_cache(maxsize=64)(self._diagram)

    def formation_energy(self, crystal: Crystal, energy: float) -> float:
        """An energy on the reference's scale, measured from the elements, as in `diagram`."""
        return energy - float(self._zeros[crystal.numbers].mean())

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
        missing = tuple(chemical_symbols[number] for number in system if not self._present[number])
        distance = float(self.formation_energy(crystal, e_form) - level)
        return Stability(distance, products, compounds, missing)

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
