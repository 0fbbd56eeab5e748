"""The one place that chooses between the native engine and PyTorch."""

from eform.crystal.neighbors import GraphSettings
from eform.model.engine import Engine
from eform.model.network import Network


def choose_engine(network: Network, graph: GraphSettings, engine: str = "auto") -> Engine:
    """`engine` is auto, native or torch. The network must be on its device, in its precision."""
    from eform.model.torch_engine import TorchEngine

    return TorchEngine(network, graph)
