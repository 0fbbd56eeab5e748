"""The ordered crystals that a structure with partly occupied sites stands for.

pymatgen gives its symmetry and supercells. Its own enumerators run programs that pip cannot
install, so the orderings are counted here.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, islice, product
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols, covalent_radii
from ase.geometry import minkowski_reduce
from pymatgen.core import Element, Structure
from pymatgen.symmetry.analyzer import SpacegroupAnalyzer

from eform.errors import InputError, one_line, require
from eform.screening.search.disordered_cif import read_disordered
from eform.screening.search.quasirandom import anneal
from eform.screening.search.substitution import Start
from eform.screening.settings import MAX_ATOMS
from eform.structure.neighbors import pairs_within
from eform.structure.record import as_crystal

VACANCY = 0
TOLERANCES = (0.001, 0.005, 0.05)  # of an occupancy; each is for when the last needs too much
RELATIVE_TOLERANCE = 0.25  # so that dopants and vacancies are neither lost nor multiplied
NEARLY_FULL = 0.02  # fewer vacancies are filled, as refinements leave that much
ANIONS = {7, 8, 9, 16, 17, 34, 35, 53}
ATOMS = 12_000  # in all the orderings, at an effort of 1
MAX_ARRANGEMENTS = 100_000  # in one supercell, equivalent ones included
CLOSEST = 0.5  # of the sum of two covalent radii; closer sites are one atom's split position
SQS_SITES = 32  # that are mixed
QUASIRANDOM, SAMPLED = "a special quasirandom cell", "random ordering"
OVERLAP = "each ordering has atoms that overlap: are some sites listed twice?"
Mixture = dict[int, float]  # each atomic number's share of a site
Counts = list[dict[int, int]]  # each mixture's atoms in a supercell


class TooManyOrderingsError(InputError):
    def __init__(self, how_many: str) -> None:
        super().__init__(
            f"there are too many orderings: {how_many}, or round the occupancies to simpler "
            "fractions. --sample ranks some random orderings and a quasirandom cell instead"
        )


class Disordered:
    """`parent` is the primitive cell. Sites with the same occupancies form one of `mixtures`."""

    def __init__(self, given: Any, max_sites: int = MAX_ATOMS) -> None:
        self.max_sites, structure = max_sites, _structure(given)
        structure.remove_oxidation_states()
        require(
            not structure.is_ordered,
            "the structure has no partly occupied site: rank it with `eform screen`, or search "
            f"its formula, {structure.composition.reduced_formula}",
        )
        self.parent = structure.get_primitive_structure(0.02).get_reduced_structure()
        shares = [_mixture(site.species) for site in self.parent]
        self.mixtures = [one for index, one in enumerate(shares) if one not in shares[:index]]
        self.kinds = np.array([self.mixtures.index(one) for one in shares])
        self._wanted = _without_noise(self.mixtures, np.bincount(self.kinds))
        self.system = tuple(sorted(set().union(*self.mixtures) - {VACANCY}))

    @property
    def _is_split(self) -> bool:
        """Whether atoms would overlap if every site were filled."""
        return _filled(self.parent, np.array([max(self.mixtures[k]) for k in self.kinds])) is None

    def starts(self, effort: float, seed: int, sample: bool = False) -> tuple[list[Start], str]:
        """The distinct orderings and a special quasirandom cell; and any rounding, in words.

        Where the orderings are too many, `sample` takes random ones, and so rounds no further.
        """
        rng, name = np.random.default_rng(seed), "ordering"
        sizes = range(1, max(self.max_sites // len(self.parent), 1) + 1)
        cause = f"no cell of up to {self.max_sites} sites holds its occupancies: round them"
        for tolerance in TOLERANCES:
            size = next((size for size in sizes if self._counts(size, tolerance)), 0)
            if not size:
                continue
            counts = self._counts(size, tolerance)
            limit = max(int(ATOMS * effort // (size * len(self.parent))), 1)
            try:
                ordered = self._orderings(size, counts, limit)
            except TooManyOrderingsError as error:
                if not sample:
                    cause = str(error)
                    continue
                ordered, name = self._sample(size, counts, limit, rng), SAMPLED
            if ordered:
                break
            cause = OVERLAP
        else:
            raise InputError(cause)
        starts = [(f"{name} {n} of {len(ordered)}", one) for n, one in enumerate(ordered, 1)]
        if (cell := self._quasirandom(size, counts, rng)) is not None:
            starts.append((QUASIRANDOM, cell))
        return starts, self._rounding(counts)

    def _counts(self, size: int, tolerance: float) -> Counts:
        """The atoms of each mixture in `size` primitive cells, or nothing if they are far off."""
        found = []
        for kind, mixture in enumerate(self._wanted):
            sites = size * int((self.kinds == kind).sum())
            shares = np.array([*mixture.values()])
            # Round down, and give the sites that are left to the largest remainders.
            counts = np.floor(shares * sites).astype(int)
            counts[np.argsort(counts - shares * sites, kind="stable")[: sites - counts.sum()]] += 1
            limits = np.minimum(tolerance, RELATIVE_TOLERANCE * shares)
            if (np.abs(counts / sites - shares) > limits + 1e-9).any():
                return []
            found.append(dict(zip(mixture, counts.tolist(), strict=True)))
        return found

    def _rounding(self, counts: Counts) -> str:
        changed = [
            f"{chemical_symbols[z]} {share:.4g} to {count[z]}/{sum(count.values())}"
            for mixture, count in zip(self.mixtures, counts, strict=True)
            for z, share in mixture.items()
            if z != VACANCY and abs(count[z] / sum(count.values()) - share) > 1e-4
        ]
        return f"occupancies were rounded: {', '.join(changed)}" if changed else ""

    def _orderings(self, size: int, counts: Counts, limit: int) -> list[Atoms]:
        ways = math.prod(
            math.factorial(sum(count.values())) // math.prod(map(math.factorial, count.values()))
            for count in counts
        )
        sites = size * len(self.parent)
        if ways > MAX_ARRANGEMENTS:
            raise TooManyOrderingsError(
                f"the smallest cell, of {sites} sites, can be filled in {ways:.2g} ways. "
                "Order some sites"
            )
        too_many = TooManyOrderingsError(f"over {limit:,}, of {sites} sites each. Raise --effort")
        # No crystal has more copies than this, and to count large cells one by one takes minutes.
        copies = size * len(_operations(self.parent))
        if ways * sum(1 for _ in _supercells(size)) > limit * copies and not self._is_split:
            raise too_many
        found: list[Atoms] = []
        for matrix in self._distinct_supercells(size):
            cell, kinds = self.parent * matrix, np.repeat(self.kinds, size)
            images = _permutations(cell)
            seen: set[bytes] = set()
            order = np.argsort(kinds, kind="stable")
            for parts in product(*map(_arrangements, counts)):
                numbers = np.zeros(sites, dtype=np.uint8)
                numbers[order] = np.concatenate(parts)
                if numbers.tobytes() in seen:
                    continue
                seen.update(image.tobytes() for image in numbers[images])
                if (ordered := _filled(cell, numbers)) is not None:
                    found.append(ordered)
                if len(found) > limit:
                    raise too_many
        return found

    def _sample(
        self, size: int, counts: Counts, limit: int, rng: np.random.Generator
    ) -> list[Atoms]:
        cell, kinds = self._compact_supercell(size, rng), np.repeat(self.kinds, size)
        # More are drawn than wanted, as some repeat, and some overlap.
        drawn = dict.fromkeys(tuple(_shuffled(kinds, counts, rng)) for _ in range(10 * limit))
        return list(islice(filter(None, (_filled(cell, np.array(one)) for one in drawn)), limit))

    def _distinct_supercells(self, size: int) -> Iterator[np.ndarray]:
        """As in Hart and Forcade, Phys. Rev. B 77, 224115 (2008)."""
        rotations = np.array([one.rotation_matrix.T for one in _operations(self.parent)])
        inverses = np.zeros((0, 3, 3))
        for matrix in _supercells(size):
            relations = (matrix @ rotations)[:, None] @ inverses
            if not (np.abs(relations - np.rint(relations)).max(axis=(2, 3)) < 1e-6).any():
                inverses = np.concatenate([inverses, [np.linalg.inv(matrix)]])
                yield matrix

    def _compact_supercell(self, size: int, rng: np.random.Generator) -> Structure:
        """One in which an atom is far from its own images."""
        shapes, lattice = list(_supercells(size)), self.parent.lattice.matrix
        return self.parent * max(
            (shapes[index] for index in rng.permutation(len(shapes))[:300]),
            key=lambda one: np.linalg.norm(minkowski_reduce(one @ lattice)[0][0]),
        )

    def _quasirandom(self, size: int, counts: Counts, rng: np.random.Generator) -> Atoms | None:
        mixed = sum(sum(count.values()) for count in counts if sum(map(bool, count.values())) > 1)
        if not mixed:
            return None
        times = max(min(-(-SQS_SITES // mixed), self.max_sites // (size * len(self.parent))), 1)
        cell, kinds = self._compact_supercell(size * times, rng), self.kinds.repeat(size * times)
        larger = [{number: times * n for number, n in count.items()} for count in counts]
        return _filled(
            cell, anneal(_shuffled(kinds, larger, rng), kinds, cell.distance_matrix, rng)
        )


def _structure(given: Any) -> Structure:
    if isinstance(given, Structure):
        return given.copy()
    if isinstance(given, Atoms):  # as ASE's CIF reader leaves it
        shares, kinds = given.info.get("occupancy"), given.arrays.get("spacegroup_kinds")
        species = [shares[str(k)] for k in kinds] if shares and kinds is not None else given.numbers
        return Structure(given.cell.array, species, given.get_scaled_positions())
    require(
        isinstance(given, Path), f"a search takes text or a structure, not {type(given).__name__}"
    )
    require(
        "cif" in given.name.lower(),
        f"{given} is no CIF: give one with partly occupied sites, or use `eform screen`",
    )
    try:
        return read_disordered(given)
    except (ValueError, RuntimeError) as error:  # gemmi's too
        raise InputError(f"{given} cannot be read: {one_line(error)}") from error


def _mixture(species: Any) -> Mixture:
    shares: Mixture = {}
    for kind, share in species.items():
        number = 1 if kind.symbol in ("D", "T") else atomic_numbers.get(kind.symbol, 0)
        require(number > 0, f"a site holds {kind.symbol!r}, which is not an element")
        shares[number] = shares.get(number, 0) + share
    if (empty := 1 - sum(shares.values())) > 1e-6:
        shares[VACANCY] = empty
    return {number: round(shares[number], 6) for number in sorted(shares)}


def _without_noise(mixtures: list[Mixture], sites: np.ndarray) -> list[Mixture]:
    """Without their few vacancies, unless those are what balances the ions' charges."""
    filled = [
        {z: share / (1 - empty) for z, share in mixture.items() if z != VACANCY}
        if (empty := mixture.get(VACANCY, 0)) <= NEARLY_FULL
        else mixture
        for mixture in mixtures
    ]
    given, without = (abs(sites @ [*map(_charge, one)]) for one in (mixtures, filled))
    return mixtures if given < without / 2 else filled


def _charge(mixture: Mixture) -> float:
    return sum(
        share * (min if z in ANIONS else max)(Element.from_Z(z).common_oxidation_states or [0])
        for z, share in mixture.items()
        if z != VACANCY
    )


def _supercells(size: int) -> Iterator[np.ndarray]:
    """Every lattice of `size` primitive cells, as a matrix in Hermite normal form."""
    for a, c in product(range(1, size + 1), repeat=2):
        if size % (a * c) == 0:
            for b, d, e in product(range(c), range(f := size // (a * c)), range(f)):
                yield np.array([[a, b, d], [0, c, e], [0, 0, f]])


def _operations(structure: Structure) -> Sequence[Any]:
    return SpacegroupAnalyzer(structure, 0.02).get_symmetry_operations()


def _permutations(cell: Structure) -> np.ndarray:
    """Where each symmetry operation takes each site, [operations, sites]."""
    sites, found = cell.frac_coords, []
    for operation in _operations(cell):
        offsets = operation.operate_multi(sites)[:, None] - sites
        found.append(np.abs(offsets - np.rint(offsets)).sum(axis=2).argmin(axis=1))
    return np.array(found)


def _arrangements(count: dict[int, int]) -> Iterator[np.ndarray]:
    """Every order of these atoms."""
    (number, copies), *others = count.items()
    sites = sum(count.values())
    rests = list(_arrangements(dict(others))) if others else [np.zeros(0)]
    for chosen in combinations(range(sites), copies):
        for rest in rests:
            yield np.insert(rest, np.array(chosen, dtype=int) - np.arange(copies), number)


def _shuffled(kinds: np.ndarray, counts: Counts, rng: np.random.Generator) -> np.ndarray:
    numbers = np.zeros(len(kinds), dtype=int)
    for kind, count in enumerate(counts):
        numbers[kinds == kind] = rng.permutation(np.repeat([*count], [*count.values()]))
    return numbers


def _filled(cell: Structure, numbers: np.ndarray) -> Atoms | None:
    """None if two atoms overlap."""
    lattice, held = minkowski_reduce(cell.lattice.matrix)[0], numbers != VACANCY
    atoms = Atoms(numbers[held], cell.cart_coords[held], cell=lattice, pbc=True)
    atoms.wrap()
    first, second, _, distances = pairs_within(as_crystal(atoms), 2.5)
    radii = covalent_radii[atoms.numbers]
    return None if (distances < CLOSEST * (radii[first] + radii[second])).any() else atoms
