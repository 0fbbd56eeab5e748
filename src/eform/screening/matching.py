"""Which crystals of one formula are the same crystal, in any cell and at any volume."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Structure

from eform.errors import InputError
from eform.structure.neighbors import GraphSettings, find_pairs, ranks
from eform.structure.record import Crystal

NEIGHBORS = GraphSettings(neighbors=12)
PROFILE_TOLERANCE = 0.08  # in units of the cube root of the volume per atom
MAX_COMPARISONS = 5
MAX_ATOMS = 500
# Half of pymatgen's usual tolerances, which would take a tilted perovskite for a cubic one.
MATCHER = StructureMatcher(ltol=0.1, stol=0.15, angle_tol=5)


class Shape:
    """A crystal, with what a comparison needs of it, found when first needed."""

    def __init__(self, crystal: Crystal) -> None:
        self.crystal = crystal

    @cached_property
    def profile(self) -> np.ndarray:
        """Each element's mean distances to its neighbours: a quick test before pymatgen's."""
        crystal, count = self.crystal, NEIGHBORS.neighbors
        elements = np.unique(crystal.numbers)
        try:
            pairs = find_pairs(crystal, NEIGHBORS) if len(crystal) <= MAX_ATOMS else None
        except InputError:  # a reference's structures have met no model
            pairs = None
        if pairs is None:
            return np.full(len(elements) * count, np.nan)
        pairs = pairs.select(np.lexsort((pairs.distance, pairs.receiver)))
        near = (order := ranks(pairs.receiver, len(crystal))) < count
        distances = np.full((len(crystal), count), NEIGHBORS.max_radius)
        distances[pairs.receiver[near], order[near]] = pairs.distance[near]
        means = [distances[crystal.numbers == element].mean(axis=0) for element in elements]
        return np.concatenate(means) / np.cbrt(crystal.volume / len(crystal))

    @cached_property
    def primitive(self) -> Structure:
        crystal = self.crystal
        whole = Structure(
            crystal.cell, crystal.numbers, crystal.positions, coords_are_cartesian=True
        )
        return whole.get_reduced_structure().get_primitive_structure()

    def matches(self, others: Sequence["Shape"]) -> Iterator[int]:
        """The indices of the others that are this crystal, the nearest first."""
        if not others:
            return
        gaps = np.abs(np.array([other.profile for other in others]) - self.profile).max(axis=1)
        for index in np.argsort(gaps, kind="stable")[:MAX_COMPARISONS].tolist():
            if gaps[index] < PROFILE_TOLERANCE and MATCHER.fit(
                self.primitive, others[index].primitive, skip_structure_reduction=True
            ):
                yield index
