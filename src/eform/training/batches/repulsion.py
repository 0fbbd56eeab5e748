"""Short-range repulsion: pairs of atoms that overlap must push each other apart.

The network's fixed core is steeper than a teacher's, so training cancels much of it. Between
the few labelled pairs, that could go too far, and leave a hole for dynamics to fall into.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from ase.data import covalent_radii

from eform.data.packing import pad
from eform.network.eform import CORE_REACH, CORE_STRENGTH
from eform.structure.neighbors import GraphSettings
from eform.structure.record import Crystal
from eform.training.batches.edges import atom_arrays

LENGTHS = (0.22, 0.55)  # of the sum of two covalent radii
KEPT_SHARE = 0.25  # of the core's push


@dataclass(frozen=True)
class RepulsionBatches:
    elements: Sequence[int]
    pairs: int
    graph: GraphSettings

    def draw(self, rng: np.random.Generator, padded: bool) -> dict[str, np.ndarray]:
        """A graph of lone pairs along x, with the `least_push` of each in eV/Å."""
        numbers = rng.choice(self.elements, (self.pairs, 2))
        radii = covalent_radii[numbers].sum(axis=1)
        lengths = rng.uniform(*LENGTHS, self.pairs) * radii
        crystals = [
            Crystal(pair, np.outer([0, length], [1, 0, 0]), np.zeros((3, 3)), np.zeros(3, bool))
            for pair, length in zip(numbers, lengths, strict=True)
        ]
        arrays = atom_arrays(crystals, self.graph)
        if padded:
            arrays = pad(arrays, 2 * self.pairs, self.pairs)
        return {**arrays, "least_push": KEPT_SHARE * core_push(lengths, CORE_REACH * radii)}


def core_push(length: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """The force of `Network`'s core on each atom of a lone pair, in eV/Å."""
    closeness = length / reach
    overlap = 1 - closeness
    return np.asarray(2 * CORE_STRENGTH * overlap**2 * (3 + overlap / closeness) / length)
