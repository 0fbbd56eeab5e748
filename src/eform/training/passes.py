"""The network's passes in a training step, by the quickest means that the machine has."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from eform.crystal.graph import CrystalGraph
from eform.model.forces import Response, respond
from eform.model.network import Network, network_inputs
from eform.training.compiled import CompiledResponse
from eform.training.fused.kernel import can_fuse
from eform.training.fused.network import fused_energies
from eform.training.settings import RunSettings


class Passes:
    """`energies` and `respond` both have gradients by the weights."""

    def __init__(self, network: Network, settings: RunSettings, bf16: bool, compiled: bool) -> None:
        self.network, self.bf16 = network, bf16
        self._energies: Callable[..., Tensor] = network.forward
        self.fused = bf16 and compiled and can_fuse(network.settings, settings.graph.neighbors)
        self.respond: Callable[[CrystalGraph], Response] = partial(
            respond, network, create_graph=True
        )
        if compiled:
            torch.compiler.reset()  # earlier runs in this process count towards a recompile limit
            mode = "reduce-overhead" if settings.trainer.cuda_graphs else None
            self._energies = torch.compile(network.forward, dynamic=False, mode=mode)
            self.respond = CompiledResponse(network, bf16=bf16, mode=mode)

    def energies(self, graph: CrystalGraph) -> Tensor:
        """Each node's atomic energy, [N]."""
        device = graph.vector.device.type
        if self.fused and device == "cpu":
            return fused_energies(self.network, graph)
        with torch.autocast(device, torch.bfloat16, enabled=self.bf16):
            return self._energies(*network_inputs(graph), len(graph.nodes))
