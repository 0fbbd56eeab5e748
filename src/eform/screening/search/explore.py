"""Find low minima: relax many starts roughly, and spend more on the lowest.

Work is counted in atoms, never in seconds, so that a seed repeats a search on any machine.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product

import numpy as np
from ase.data import covalent_radii

from eform.errors import InputError
from eform.progress import say, shows_bars
from eform.relax.options import RelaxOptions
from eform.screening.job import Job
from eform.screening.matching import ALIKE_GAP, Shape
from eform.screening.row import OF_REFERENCE, Row
from eform.screening.search.derivatives import Parents
from eform.screening.search.random_cells import mutants, random_cells
from eform.screening.search.substitution import Start, Templates
from eform.screening.search.target import Formula, formula_of
from eform.thermo.hull import Hull
from eform.thermo.references.record import System

ROUGH = RelaxOptions(fmax=0.1, steps=12)
ROUGH_FROM_AFAR = RelaxOptions(fmax=0.1, steps=20)
CLOSER = RelaxOptions(fmax=0.03, steps=60, rattle=0.04)
# For a formula at an effort of 1: the atoms in the starts of each kind.
SUBSTITUTED, RANDOM, MUTANTS = 2000, 3000, 1100
PROMOTED = 0.2  # the share of those atoms that is relaxed further
PARENTS, GENERATIONS = 4, 2
FINALISTS = 15
SAME_ENERGY = 0.005  # eV/atom, between rough ends that are one crystal
WINDOW = 0.3  # eV/atom above a formula's lowest, or above the hull, past which nothing is followed
# For a ternary at an effort of 1: each round's formulas, and the effort for each; then the formulas
# that try the others' crystals, and the atoms in those starts for each.
ROUNDS = ((900, 0.04, 300, 60), (120, 0.1, 60, 160), (36, 0.35, 30, 160))
WORK = {2: 0.25, 3: 1.0, 4: 2.0}  # by the number of elements
SIMPLE_ATOMS = 5  # formulas this small are tried whatever the reference holds
SYSTEM_FINALISTS, POLYMORPHS = 150, 3


class Explorer:
    """`minima` holds each formula's distinct crystals, lowest first."""

    def __init__(self, job: Job, hull: Hull, max_atoms: int, seed: int) -> None:
        self.job, self.hull, self.max_atoms, self.seed = job, hull, max_atoms, seed
        self.templates = Templates(hull.reference, max_atoms)
        self.minima: dict[Formula, list[Row]] = defaultdict(list)
        self._substituted: dict[Formula, Iterator[Start]] = {}
        self._draws = 0

    def formula(self, formula: Formula, effort: float) -> list[Row]:
        """The crystals that are worth a full relaxation."""
        self._explore({formula: effort})
        return _low(self.minima[formula])[: math.ceil(FINALISTS * math.sqrt(effort))]

    def system(self, system: System, effort: float, within: float) -> list[Row]:
        """Like `formula`, for those of a system and its subsystems that are near the hull."""
        effort = math.sqrt(effort * WORK[len(system)])  # for both the breadth and the depth
        formulas = self._propose(system)
        for number, (count, each, derived, atoms) in enumerate(ROUNDS):
            formulas = formulas[: math.ceil(count * effort)]
            self._explore(dict.fromkeys(formulas, each * effort), survey=number == 0)
            self._derive(math.ceil(derived * effort), atoms * effort)
            distances = self._distances(self.minima)
            formulas = sorted(distances, key=distances.__getitem__)
        near = [one for one in formulas if distances[one] < within + WINDOW / 3]
        heights = self._heights({one: distances[one] for one in near})
        nearest = sorted(heights, key=heights.__getitem__)[: math.ceil(SYSTEM_FINALISTS * effort)]
        # The finds that outdo a formula may be the model's errors, so it keeps its best crystal.
        best = (self.minima[one][0] for one in near)
        promising = [
            row for row in best if self.hull.stability(row.crystal, row.e_form).distance < within
        ]
        return list(dict.fromkeys(nearest + promising))

    def _propose(self, system: System) -> list[Formula]:
        """The simple formulas, and then those of the most compounds of like elements."""
        weights: dict[Formula, float] = {}
        for part in (one for size in range(2, 5) for one in combinations(system, size)):
            weights |= self.templates.formulas(part)
            for counts in product(range(1, SIMPLE_ATOMS), repeat=len(part)):
                if sum(counts) <= min(SIMPLE_ATOMS, self.max_atoms):
                    weights[formula_of(np.repeat(part, counts).tolist())] = math.inf
        return sorted(weights, key=lambda one: (-weights[one], len(one), one))

    def _explore(self, efforts: Mapping[Formula, float], survey: bool = False) -> None:
        """A `survey` of many formulas tries random cells only where prototypes are lacking."""
        starts, spare = [], {}
        for formula, effort in efforts.items():
            source = self._substituted.setdefault(formula, self.templates.starts(formula))
            starts += (taken := _take(source, SUBSTITUTED * effort))
            spare[formula] = max(SUBSTITUTED * effort - sum(len(atoms) for _, atoms in taken), 0)
        rough = self._relax(starts, ROUGH, "Trying prototypes")

        starts = []
        for formula, effort in efforts.items():
            best = (self.minima[formula] or rough[formula])[:1]
            guess = max(5 * np.mean(covalent_radii[[*formula]] ** 3), 7.0)  # Å³ for each atom
            volume = best[0].crystal.volume / len(best[0].crystal) if best else guess
            atoms = spare[formula] / 2 + (0 if survey else RANDOM * effort)
            starts += _take(random_cells(formula, volume, self.max_atoms, self._rng()), atoms)
        random = self._relax(starts, ROUGH_FROM_AFAR, "Trying random cells")
        for formula, rows in random.items():
            rough[formula] = _distinct(rough[formula] + rows)
        if survey:
            distances = self._distances(rough)
            rough = {one: rough[one] for one in distances if distances[one] < WINDOW}
        self._promote(rough, {one: (SUBSTITUTED + RANDOM) * efforts[one] for one in rough})
        for _ in range(0 if survey else GENERATIONS):
            self._vary(efforts)

    def _vary(self, efforts: Mapping[Formula, float]) -> None:
        starts = []
        for formula, effort in efforts.items():
            parents = self.minima[formula][:PARENTS]
            starts += _take(mutants(parents, self.max_atoms, self._rng()), MUTANTS * effort)
        rough = self._relax(starts, ROUGH_FROM_AFAR, "Varying the best")
        self._promote(rough, {one: 1.5 * MUTANTS * efforts[one] for one in rough})

    def _derive(self, count: int, atoms: float) -> None:
        """The formulas nearest to the hull try the crystals of the others."""
        distances = self._distances(self.minima)
        if not (heights := self._heights(distances)):
            return
        parents = Parents([*heights], [*heights.values()], self.templates.cost, self.max_atoms)
        starts = []
        for formula in sorted(distances, key=distances.__getitem__)[:count]:
            starts += _take(parents.starts(formula, self._rng()), atoms)
        rough = self._relax(starts, ROUGH, "Trying other formulas' crystals")
        self._promote(rough, dict.fromkeys(rough, atoms))

    def _promote(self, rough: Mapping[Formula, list[Row]], atoms: Mapping[Formula, float]) -> None:
        starts = []
        for formula, rows in rough.items():
            lowest = _distinct(rows + self.minima[formula])
            fresh = (row for row in _low(lowest) if row not in self.minima[formula])
            starts += _take(map(as_start, fresh), PROMOTED * atoms[formula])
        for formula, rows in self._relax(starts, CLOSER, "Relaxing the best").items():
            self.minima[formula] = _distinct(self.minima[formula] + rows)

    def _relax(
        self, starts: Sequence[Start], options: RelaxOptions, title: str
    ) -> dict[Formula, list[Row]]:
        """Each formula's distinct ends. A start that fails or leaves the domain is dropped."""
        structures = [atoms for _, atoms in starts]
        if structures and not shows_bars():
            say(f"{title}: {len(structures):,} starts")
        ends = self.job.evaluate(structures, replace(options, seed=self.seed), title, rough=True)
        found = defaultdict(list)
        for (origin, atoms), row in zip(starts, ends, strict=True):
            if not (isinstance(row, InputError) or row.out_of_domain):
                row.origin = origin
                found[formula_of(atoms.numbers.tolist())].append(row)
        return defaultdict(list, {formula: _distinct(rows) for formula, rows in found.items()})

    def _distances(self, found: Mapping[Formula, list[Row]]) -> dict[Formula, float]:
        """Of each formula's lowest crystal, from the hull of the reference and all those."""
        best = {formula: rows[0] for formula, rows in found.items() if rows}
        best = {one: row for one, row in best.items() if not row.is_partly_oxidised}
        finds = [(row.crystal, row.e_form) for row in best.values()]
        hull = Hull(self.hull.reference, finds)
        distances = (hull.stability(*find).distance for find in finds)
        ranked = {one: far for one, far in zip(best, distances, strict=True) if not math.isnan(far)}
        # Measured from the nearest, as a system with no stable compound has a least unstable one.
        nearest = min(ranked.values(), default=0.0)
        return {one: round(far - nearest, 6) for one, far in ranked.items()}

    def _heights(self, distances: Mapping[Formula, float]) -> dict[Row, float]:
        """How far above the hull the lowest few crystals of these formulas are."""
        return {
            row: distance + row.e_form - self.minima[formula][0].e_form
            for formula, distance in distances.items()
            for row in _low(self.minima[formula])[:POLYMORPHS]
        }

    def _rng(self) -> np.random.Generator:
        self._draws += 1
        return np.random.default_rng([self.seed, self._draws])


def as_start(row: Row) -> Start:
    return row.origin or "", row.crystal.to_atoms()


def _take(starts: Iterator[Start], atoms: float) -> list[Start]:
    """The next starts, until they hold this many atoms."""
    taken = []
    while atoms > 0 and (start := next(starts, None)):
        taken.append(start)
        atoms -= len(start[1])
    return taken


def _low(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row.e_form < rows[0].e_form + WINDOW]


def _distinct(rows: Iterable[Row]) -> list[Row]:
    """Lowest first. Of two that are one crystal the smaller cell stays, as it costs less."""
    kept: list[tuple[Row, Shape]] = []
    for row in sorted(rows, key=lambda row: row.e_form):
        shape = Shape(row.crystal)
        level = len(kept)
        while level and row.e_form - kept[level - 1][0].e_form < SAME_ENERGY:
            level -= 1
        twins = np.flatnonzero(shape.gaps([one for _, one in kept[level:]]) < ALIKE_GAP)
        if not len(twins):
            kept.append((row, shape))
            continue
        twin = kept[level + twins[0]][0]
        known = [one.origin for one in (twin, row) if (one.origin or "").endswith(OF_REFERENCE)]
        if known:  # only its origin tells that it relaxed from a crystal of the reference
            row.origin = twin.origin = known[0]
        if len(row.crystal) < len(twin.crystal):
            kept[level + twins[0]] = row, shape
    return sorted((row for row, _ in kept), key=lambda row: row.e_form)
