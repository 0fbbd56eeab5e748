"""All that the training loop asks of a network."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from torch import Tensor

from eform.network.forces import EnergyForcesVirial
from eform.network.graph import CrystalGraph


class Passes(NamedTuple):
    """`energies` (each node's, [N]) and `with_forces` (of each graph) have gradients by weights.

    The passes of one step lie within `one_step`. Batches for the `torch` engine have one shape.
    """

    energies: Callable[[CrystalGraph], Tensor]
    with_forces: Callable[[Sequence[CrystalGraph]], list[EnergyForcesVirial]]
    bf16: bool = False
    engine: str = "torch"
    one_step: Callable[[], AbstractContextManager[None]] = nullcontext

    @property
    def precision(self) -> str:
        return "bf16" if self.bf16 else "fp32"
