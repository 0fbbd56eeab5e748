"""What every engine does: take crystals through one network."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from eform.errors import InputError
from eform.structure.record import Crystal


class Evaluation(NamedTuple):
    """One crystal's results, in float64.

    Atomic energies [n] in eV; the mean over atoms of the read-out's hidden layer [width];
    and, if they were asked for, forces [n, 3] in eV/Å and dE/dstrain [3, 3] in eV.
    """

    energies: np.ndarray
    features: np.ndarray
    forces: np.ndarray | None
    virial: np.ndarray | None


class Engine(Protocol):
    name: str

    def evaluate(
        self, crystals: Sequence[Crystal], forces: bool = False
    ) -> list[Evaluation | InputError]:
        """A crystal whose geometry is refused gives its error, and the others go on."""
        ...
