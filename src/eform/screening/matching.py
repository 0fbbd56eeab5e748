"""Which crystals of one formula are the same crystal, in any cell and at any volume."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Structure

from eform.structure.neighbors import pairs_within
from eform.structure.record import Crystal
from eform.structure.symmetry import MAX_SYMMETRY_ATOMS, PROTOTYPE_TOLERANCE, idealised

# Lengths here are in units of the cube root of the volume per atom.
REACH, STEP, BLUR = 2.2, 0.01, 0.08
RADII = np.arange(round(REACH / STEP) + 1)[:, None] * STEP
# What a neighbour at each radius adds to a fingerprint: a peak, which fades with distance.
PEAKS = np.exp(-0.5 * ((RADII - np.arange(0.3, REACH, BLUR)) / BLUR) ** 2)
PEAKS *= (1 - (RADII / REACH) ** 4) / np.maximum(RADII, 0.3) ** 2
MAX_COMPARISONS = 5
MAX_ATOMS = 500
# Half of pymatgen's usual tolerances, which would take a tilted perovskite for a cubic one.
SAME = StructureMatcher(ltol=0.1, stol=0.15, angle_tol=5)
# For crystals whose energies agree too.
NEAR = StructureMatcher(ltol=0.2, stol=0.3, angle_tol=5, attempt_supercell=True)
SAME_GAP, NEAR_GAP = 0.3, 0.6  # between two fingerprints that are worth their matcher's time
ALIKE_GAP = 0.06  # a rattle of 0.05 Å moves a fingerprint about this far


class Shape:
    """A crystal, with what a comparison needs of it, found when first needed."""

    def __init__(self, crystal: Crystal) -> None:
        self.crystal = crystal

    @cached_property
    def fingerprint(self) -> np.ndarray:
        """The blurred distribution of distances for each pair of elements, as a unit vector."""
        crystal = self.crystal
        unit = np.cbrt(crystal.volume / len(crystal))
        first, second, _, distances = pairs_within(crystal, REACH * unit)
        _, kinds, counts = np.unique(crystal.numbers, return_inverse=True, return_counts=True)
        pairs = kinds[first] * len(counts) + kinds[second]
        bins = pairs * len(RADII) + (distances // (STEP * unit)).astype(int)
        histogram = np.bincount(bins, minlength=len(counts) ** 2 * len(RADII))
        weights = np.sqrt(np.outer(counts, counts)).reshape(-1, 1)
        sums = histogram.reshape(-1, len(RADII)) @ PEAKS / weights
        return np.asarray(sums.ravel() / (np.linalg.norm(sums) or 1))

    @cached_property
    def primitive(self) -> Structure | None:
        """None if it is too large to compare."""
        crystal = self.crystal
        if MAX_ATOMS < len(crystal) <= MAX_SYMMETRY_ATOMS:
            crystal = idealised(crystal, PROTOTYPE_TOLERANCE) or crystal
        if len(crystal) > MAX_ATOMS:
            return None
        return as_structure(crystal).get_reduced_structure().get_primitive_structure()

    def gaps(self, others: Sequence["Shape"]) -> np.ndarray:
        """How far each of the others' fingerprints is: from 0 for the same crystal, to √2."""
        if not others:
            return np.zeros(0)
        return np.linalg.norm([other.fingerprint for other in others] - self.fingerprint, axis=1)

    def matches(self, others: Sequence["Shape"], near: bool = False) -> Iterator[int]:
        """The indices of the others that are this crystal, or `near` it; the nearest first."""
        matcher, limit = (NEAR, NEAR_GAP) if near else (SAME, SAME_GAP)
        gaps = self.gaps(others)
        for index in np.argsort(gaps, kind="stable")[:MAX_COMPARISONS].tolist():
            if gaps[index] < 0.01 and _are_copies(self.crystal, others[index].crystal):
                yield index
            elif gaps[index] < limit:
                pair = self.primitive, others[index].primitive
                if all(pair) and matcher.fit(*pair, skip_structure_reduction=True):
                    yield index


def as_structure(crystal: Crystal) -> Structure:
    return Structure(crystal.cell, crystal.numbers, crystal.positions, coords_are_cartesian=True)


def _are_copies(one: Crystal, other: Crystal) -> bool:
    """Atom for atom. This takes no time, whatever their size."""
    return (
        np.array_equal(one.numbers, other.numbers)
        and np.allclose(one.cell, other.cell, atol=1e-3)
        and np.allclose(one.positions, other.positions, atol=1e-3)
    )
