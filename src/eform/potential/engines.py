"""The choice between the two engines that take crystals through a network."""

from collections.abc import Sequence
from typing import Any, Protocol

from eform.errors import InputError, require
from eform.native.choice import is_native
from eform.native.inference import NativeEngine
from eform.potential.model import OWN_KIND, Weights
from eform.structure.neighbors import GraphSettings
from eform.structure.record import Crystal, Prediction

DTYPES = ("float32", "float64")


class Engine(Protocol):
    name: str

    def evaluate(
        self, crystals: Sequence[Crystal], forces: bool = False
    ) -> list[Prediction | InputError]:
        """A crystal whose geometry is refused gives its error, and the others go on."""
        ...


def choose_engine(
    network: Any,
    graph: GraphSettings,
    engine: str = "auto",
    device: str = "cpu",
    dtype: str = "float32",
) -> Engine:
    """`engine` is auto, native or torch. It gets its own copy of the `Weights` or the module."""
    require(dtype in DTYPES, f"dtype must be float32 or float64, not {dtype!r}")
    weights = Weights.of(network)
    if weights.kind != OWN_KIND:
        require(
            engine != "native", f"the native engine needs eform's own network, not {weights.kind}"
        )
    elif is_native(engine, weights.settings["degree"], device.partition(":")[0], dtype):
        return NativeEngine(weights.arrays, weights.settings, graph)
    # Imported here, since PyTorch takes seconds.
    from eform.network.torch_engine import TorchEngine, on_device

    return TorchEngine(on_device(weights.to_torch(), device, dtype), graph)
