"""`torch.compile` for the force terms, whose loss needs a second derivative."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from eform.network.eform import Network, network_inputs
from eform.network.forces import EnergyForcesVirial, forces_and_virial
from eform.network.graph import CrystalGraph


class CompiledForces:
    """`energy_forces_virial` with `create_graph`, compiled once for each shape of graph.

    The compiler cannot differentiate twice. So the energy and its first derivative are traced
    into one plain function, which it then differentiates once.
    """

    def __init__(
        self,
        network: Network,
        backend: str = "inductor",
        bf16: bool = False,
        mode: str | None = None,
    ) -> None:
        self.network, self.backend, self.bf16, self.mode = network, backend, bf16, mode
        self._functions: dict[tuple[int, int], Callable[..., tuple[Tensor, Tensor, Tensor]]] = {}

    def __call__(self, graph: CrystalGraph) -> EnergyForcesVirial:
        state = dict(self.network.named_parameters()) | dict(self.network.named_buffers())
        shape = len(graph.numbers), len(graph.nodes)
        if shape not in self._functions:
            self._functions[shape] = self._compile(state, graph)
        energies, by_vector, by_radius = self._functions[shape](state, network_inputs(graph))
        return EnergyForcesVirial(energies, *forces_and_virial(graph, by_vector, by_radius))

    def _compile(
        self, state: dict[str, Tensor], graph: CrystalGraph
    ) -> Callable[..., tuple[Tensor, Tensor, Tensor]]:
        def with_derivatives(
            state: dict[str, Tensor], inputs: tuple[Tensor, ...]
        ) -> tuple[Tensor, ...]:
            geometry = [tensor.detach().requires_grad_() for tensor in inputs[:2]]
            arguments = (*geometry, *inputs[2:], len(graph.nodes))
            with torch.autocast(inputs[0].device.type, torch.bfloat16, self.bf16, False):
                energies = torch.func.functional_call(self.network, state, arguments)
            return energies, *torch.autograd.grad(energies.sum(), geometry, create_graph=True)

        traced = make_fx(with_derivatives)(state, network_inputs(graph))
        # Autograd detaches what it saves, which would cut the second derivative short.
        for node in traced.graph.find_nodes(
            op="call_function", target=torch.ops.aten.detach.default
        ):
            node.replace_all_uses_with(node.args[0])
            traced.graph.erase_node(node)
        traced.recompile()
        return torch.compile(
            traced, backend=self.backend, mode=self.mode, dynamic=False, fullgraph=True
        )
