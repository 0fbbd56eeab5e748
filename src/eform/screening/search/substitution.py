"""Starts made by putting a formula's elements into the reference's crystals."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import permutations

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols, covalent_radii
from pymatgen.core import Element
from scipy.sparse import csr_array

from eform.errors import printable
from eform.screening.matching import Shape
from eform.screening.row import OF_REFERENCE
from eform.screening.search.target import Formula
from eform.structure.record import Crystal
from eform.thermo.references.record import ELEMENTS, Reference, System

Start = tuple[str, Atoms]  # with its origin
SAME_PROTOTYPE = 0.12  # the gap between two fingerprints
MAX_TEMPLATES = 3000  # looked at for one formula
LAST_ELEMENT = 103  # of those that have a Mendeleev number


class Templates:
    """The reference's crystals, to be taken in order of their chemical likeness to a formula."""

    def __init__(self, reference: Reference, max_atoms: int) -> None:
        self.reference, self.max_atoms = reference, max_atoms
        self.cost = substitution_costs(reference.counts)
        self._mappings = lru_cache(maxsize=16)(self._find_mappings)

    def starts(self, formula: Formula) -> Iterator[Start]:
        """One for each prototype, the likeliest first."""
        elements, counts = np.unique(formula, return_counts=True)
        rows, replaced, amounts, costs = self._mappings(tuple(elements.tolist()))
        fitting = np.flatnonzero((amounts == counts).all(axis=1))
        # What counts is the chance of success for the work that it takes.
        costs = costs[fitting] + np.log(self.reference.sizes[rows[fitting]])
        taken: list[Shape] = []
        for index in fitting[np.argsort(costs, kind="stable")][:MAX_TEMPLATES]:
            template = self.reference.crystal(rows[index])
            assert template is not None
            new = np.zeros(ELEMENTS, dtype=int)
            new[replaced[index]] = elements
            shape = Shape(substituted(template, new[template.numbers]))
            if (shape.gaps(taken) < SAME_PROTOTYPE).any():
                continue
            taken.append(shape)
            swaps = [
                f"{chemical_symbols[new[old]]} for {chemical_symbols[old]}"
                for old in replaced[index]
                if new[old] != old
            ]
            name = printable(str(self.reference.ids[rows[index]]))
            how = f" ({template.formula}) with {', '.join(swaps)}" if swaps else OF_REFERENCE
            yield name + how, shape.crystal.to_atoms()

    def formulas(self, system: System) -> dict[Formula, float]:
        """The formulas with all these elements, each with the weight of its like compounds."""
        _, _, amounts, costs = self._mappings(system)
        kinds, kind = np.unique(amounts, axis=0, return_inverse=True)
        weights = np.bincount(kind, np.exp(-costs), len(kinds))
        return {
            tuple(np.repeat(system, counts).tolist()): weight
            for counts, weight in zip(kinds, weights.tolist(), strict=True)
        }

    def _find_mappings(self, system: System) -> tuple[np.ndarray, ...]:
        """Each way to put these elements into a row: the row, whom they replace, how many, cost."""
        sizes = self.reference.sizes
        fits = (self.reference.arity == len(system)) & (sizes > 0) & (sizes <= self.max_atoms)
        rows = np.flatnonzero(fits)
        own = np.nonzero(self.reference.counts[rows])[1].reshape(len(rows), len(system))
        orders = list(permutations(range(len(system))))
        replaced = own[:, orders].reshape(-1, len(system)).astype(np.uint8)
        rows = np.repeat(rows, len(orders))
        amounts = self.reference.counts[rows[:, None], replaced]
        return rows, replaced, amounts, self.cost[replaced, system].sum(axis=1)


def substitution_costs(counts: np.ndarray) -> np.ndarray:
    """How unlike each two elements are, [119, 119].

    They are alike if the reference often has one in the other's place in a formula (Glawe et al.,
    New J. Phys. 18, 093011, 2016), or else if they are close on Pettifor's Mendeleev scale.
    """
    rows, elements = np.nonzero(counts)
    marks = np.random.default_rng(0).integers(2**40, size=ELEMENTS)
    amounts = counts[rows, elements].astype(np.int64)
    whole = np.zeros(len(counts), dtype=np.int64)
    np.add.at(whole, rows, amounts * marks[elements])
    # A hash of the formula, with a blank in this element's place.
    place = np.unique(whole[rows] + amounts * (marks[0] - marks[elements]), return_inverse=True)[1]
    fills = csr_array((np.ones(len(rows)), (place, elements)), (len(rows), ELEMENTS)).sign()
    shared = (fills.T @ fills).toarray()
    likeness = shared / (np.sqrt(np.outer(shared.diagonal(), shared.diagonal())) + 20)
    scale = np.zeros(ELEMENTS)
    scale[1 : LAST_ELEMENT + 1] = [Element.from_Z(z + 1).mendeleev_no for z in range(LAST_ELEMENT)]
    likeness += 0.05 * np.exp(-np.abs(scale[:, None] - scale) / 8)
    np.fill_diagonal(likeness, 1)
    return np.asarray(-np.log(likeness))


def substituted(template: Crystal, numbers: np.ndarray) -> Crystal:
    """Scaled for the sizes of the new atoms."""
    growth = covalent_radii[numbers].sum() / covalent_radii[template.numbers].sum()
    return Crystal(numbers, template.positions * growth, template.cell * growth)
