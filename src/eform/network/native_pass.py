"""The C++ engine as a differentiable function of the network's weights."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_void_p
from functools import cache
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from eform.native.library import Workspace
from eform.native.records import SlotGraph, Weights
from eform.native.threads import thread_limit
from eform.network.eform import Network
from eform.network.forces import EnergyForcesVirial, from_derivatives, joined
from eform.network.graph import CrystalGraph


class NativePasses:
    """Energies, forces and virials of a graph on the CPU. Its padding costs nothing.

    With `bf16`, the factors of matrix products are rounded to that, and all else stays in fp32.
    """

    def __init__(self, network: Network, bf16: bool = False) -> None:
        self.network, self.bf16 = network, bf16
        # A weight that is parametrized has another name in its own network's state dict.
        with torch.random.fork_rng(devices=[]):
            plain = Network(network.settings).state_dict()
        self._record, self._read = Weights.of(plain, vars(network.settings)), attrgetter(*plain)
        # A workspace holds a pass's tape until its gradient is taken, and then serves another.
        self._idle: dict[bool, list[Workspace]] = {False: [], True: []}
        self._join: Callable[[], Tensor] = self._joined_weights

    @contextmanager
    def one_step(self) -> Iterator[None]:
        """Passes within it share one copy of the weights, and need one backward pass together."""
        self._join = cache(self._joined_weights)
        try:
            yield
        finally:
            self._join = self._joined_weights

    def energies(self, graph: CrystalGraph) -> Tensor:
        """Each node's atomic energy, [N]."""
        return self._apply(graph, with_forces=False)[0]

    def with_forces(self, graphs: Sequence[CrystalGraph]) -> list[EnergyForcesVirial]:
        """In one pass, since each packs all weights anew. Only the last graph may be padded."""
        return from_derivatives(graphs, self._apply(joined(graphs), with_forces=True))

    def _joined_weights(self) -> Tensor:
        """Autograd carries this row's gradient back to the network's own weights."""
        return torch.cat([one.flatten() for one in self._read(self.network)]).float()

    def _apply(self, graph: CrystalGraph, with_forces: bool) -> tuple[Tensor, ...]:
        outputs: tuple[Tensor, ...] = _Step.apply(
            self._join(),
            self._record,
            self.bf16,
            graph,
            with_forces,
            self._idle[with_forces],
        )
        return outputs


def _address(tensor: Tensor | None) -> c_void_p | None:
    return None if tensor is None else c_void_p(tensor.data_ptr())


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        weights: Tensor,
        record: Weights,
        bf16: bool,
        graph: CrystalGraph,
        with_forces: bool,
        idle: list[Workspace],
    ) -> tuple[Tensor, ...]:
        nodes, slots = graph.sender.shape
        if not (graph.nodes.min() >= 0 and graph.nodes.sum() <= nodes):
            raise ValueError("the graph has fewer nodes than its crystals count")
        indices = [graph[name].long().contiguous() for name in ("nodes", "numbers", "sender")]
        numbers = [graph[name].float().contiguous() for name in ("weight", "radius", "vector")]
        given = SlotGraph(len(graph.nodes), slots, *map(_address, indices + numbers))
        sizes = [(nodes,), (nodes, slots, 3), (nodes,)] if with_forces else [(nodes,)]
        outputs = tuple(weights.new_zeros(size) for size in sizes)
        ctx.workspace, ctx.idle, ctx.size = idle.pop() if idle else Workspace(), idle, len(weights)
        record.values = _address(weights)
        ctx.workspace.call(
            "step_forward",
            *(byref(record), bf16, byref(given), thread_limit()),
            *map(_address, (*outputs, None, None)[:3]),
        )
        if not weights.requires_grad:
            idle.append(ctx.workspace)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *by_outputs: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.workspace is None:
            raise RuntimeError("a native pass gives its gradient once")
        given = [*(one.contiguous() for one in by_outputs), None, None][:3]
        gradients = by_outputs[0].new_zeros(ctx.size)
        ctx.workspace.call("step_backward", *map(_address, given), _address(gradients))
        ctx.idle.append(ctx.workspace)
        ctx.workspace = None
        return gradients, None, None, None, None, None
