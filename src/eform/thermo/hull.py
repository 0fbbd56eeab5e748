"""Distance from the convex hull of a reference's formation energies."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np
from ase.data import atomic_numbers, chemical_symbols
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.core import Composition
from scipy.optimize import linprog

from eform.errors import printable
from eform.potential.scales import convert
from eform.structure.record import Crystal
from eform.thermo.references.record import Reference, System, composition_of, system_name

# A whole phase diagram's cost grows exponentially; past this we solve for one composition.
MAX_DIAGRAM_ELEMENTS = 4
# These bind nearly every other element, so a reference without such a binary is incomplete.
ANIONS = {atomic_numbers[symbol] for symbol in ("N", "O", "F", "S", "Cl", "Se", "Br", "Te", "I")}


@dataclass(frozen=True)
class Stability:
    """Energies are in eV/atom. `distance` is negative below the hull.

    `products` gives each decomposition product's share of the atoms. `compounds` counts the
    reference's compositions that hold exactly the candidate's elements. `lowest_id` is the
    reference's lowest entry of the candidate's formula.

    With `no_rank`, which is a cause, there is no distance. With `unknown_rivals`, the distance
    holds for this reference, but says little of whether the crystal is stable.
    """

    distance: float
    products: dict[str, float]
    compounds: int
    lowest_id: str | None = None
    above_lowest: float = math.nan
    no_rank: str = ""
    unknown_rivals: str = ""

    @property
    def note(self) -> str:
        return f"no rank, as {self.no_rank}" if self.no_rank else self.unknown_rivals


@dataclass(frozen=True)
class _Rivals:
    """What the reference has in one chemical system. `lowest` gives each formula's lowest row."""

    lowest: dict[tuple[int, ...], int]
    no_rank: str
    unknown: str


class Hull:
    """Each pure element lies at zero, or lower if a row says so.

    `finds` are crystals that join the reference's, with energies as for `stability`.
    """

    def __init__(self, reference: Reference, finds: Iterable[tuple[Crystal, float]] = ()) -> None:
        self.reference = reference
        self._finds = [(*composition_of(one), self.formation_energy(one, e)) for one, e in finds]
        self._present = np.asarray(reference.holds.any(axis=1))
        self._rivals = lru_cache(maxsize=1024)(self._find_rivals)
        self.diagram = lru_cache(maxsize=256)(self._diagram)

    def formation_energy(self, crystal: Crystal, energy: float) -> float:
        """An energy on the screen's scale, as it stands in `diagram`."""
        reference = self.reference
        energy -= float(np.nan_to_num(reference.zeros[crystal.numbers]).mean())
        return convert(energy, crystal, reference.screen_scale or reference.scale, reference.scale)

    def stability(self, crystal: Crystal, energy: float) -> Stability:
        """`energy` is in eV/atom, on the screen's scale."""
        system, counts = composition_of(crystal)
        rivals, formation = self._rivals(system), self.formation_energy(crystal, energy)
        compounds = sum(map(all, rivals.lowest))
        shares = {} if rivals.no_rank else self._decompose(system, counts)
        if no_rank := rivals.no_rank or self._needs_unknown_element(shares):
            return Stability(math.nan, {}, compounds, no_rank=no_rank)
        ordered = sorted(shares.items(), key=lambda item: -item[1])
        row = rivals.lowest.get(tuple(counts.tolist()))
        return Stability(
            float(formation - sum(entry.energy_per_atom * share for entry, share in ordered)),
            {entry.composition.reduced_formula: float(share) for entry, share in ordered},
            compounds,
            None if row is None else printable(str(self.reference.ids[row])),
            math.nan if row is None else float(formation - self.reference.energies[row]),
            unknown_rivals=rivals.unknown,
        )

    def _find_rivals(self, system: System) -> _Rivals:
        reference = self.reference
        rows = np.flatnonzero(reference.within([system]))
        if absent := [chemical_symbols[z] for z in system if not self._present[z]]:
            return _Rivals({}, f"the reference has no {', '.join(absent)} at all", "")
        if blank := rows[np.isnan(reference.energies[rows])].tolist():
            cause = reference.gaps.get(blank[0], "has no energy")
            more = f" (and {len(blank) - 1:,} more)" * (len(blank) > 1)
            return _Rivals({}, printable(f"its rival {reference.ids[blank[0]]} {cause}{more}"), "")
        rows = rows[np.argsort(reference.energies[rows], kind="stable")][::-1]
        formulas = map(tuple, reference.counts[rows][:, system].tolist())
        lowest = dict(zip(formulas, rows.tolist(), strict=True))
        return _Rivals(lowest, "", _unknown_rivals(system, lowest))

    def _needs_unknown_element(self, products: Iterable[PDEntry]) -> str:
        for entry in products:
            if entry.is_element and np.isnan(self.reference.zeros[entry.elements[0].Z]):
                return f"the reference has no energy of pure {entry.elements[0]}"
        return ""

    def _entries(self, system: System) -> list[PDEntry]:
        lowest, energies = self._rivals(system).lowest, self.reference.energies
        phases = [(system, counts, energies[row]) for counts, row in lowest.items()]
        inside = set(system).issuperset
        phases += [(part, tuple(n), energy) for part, n, energy in self._finds if inside(part)]
        elements = [PDEntry(_composition((number,), [1]), 0) for number in system]
        # Nothing above zero can lie on the hull.
        return elements + [PDEntry(_composition(s, n), e * sum(n)) for s, n, e in phases if e < 0]

    def _diagram(self, system: System) -> PhaseDiagram:
        return PhaseDiagram(self._entries(system))

    def _decompose(self, system: System, counts: np.ndarray) -> dict[PDEntry, float]:
        if len(system) <= MAX_DIAGRAM_ELEMENTS:
            return dict(self.diagram(system).get_decomposition(_composition(system, counts)))
        entries = self._entries(system)
        mixing = [
            [entry.composition.get_atomic_fraction(chemical_symbols[number]) for entry in entries]
            for number in system
        ]
        energies = [entry.energy_per_atom for entry in entries]
        shares = linprog(energies, A_eq=mixing, b_eq=counts / counts.sum()).x
        return {entry: share for entry, share in zip(entries, shares, strict=True) if share > 1e-8}


def _unknown_rivals(system: System, formulas: Iterable[tuple[int, ...]]) -> str:
    """Where the reference has clearly not looked. A system may well lack a compound of its own."""
    known = {frozenset(z for z, n in zip(system, one, strict=True) if n) for one in formulas}
    pairs = product(sorted(set(system) - ANIONS), sorted(ANIONS.intersection(system)))
    lacking = [system_name(pair) for pair in pairs if frozenset(pair) not in known]
    bound = set().union(*(part for part in known if len(part) > 1))
    if lacking:
        return f"the reference has no {' or '.join(lacking)} compound"
    if len(system) == 1 or bound == set(system):
        return ""
    if not bound:
        return f"the reference has no {system_name(system)} compound"
    lone = " or ".join(chemical_symbols[z] for z in system if z not in bound)
    return f"the reference has no compound of {lone} within {system_name(system)}"


def _composition(system: System, counts: Iterable[int]) -> Composition:
    return Composition({chemical_symbols[z]: int(n) for z, n in zip(system, counts, strict=True)})
