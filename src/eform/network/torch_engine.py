"""The PyTorch network as an engine: the reference, and the path for float64 and GPUs."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu

from eform.errors import InputError, one_line
from eform.jobs.pool import chunks
from eform.network.adapter import Adapter
from eform.network.eform import Network, network_inputs
from eform.network.forces import energy_forces_virial
from eform.network.graph import (
    CrystalGraph,
    Nodes,
    edge_arrays,
    find_edges,
    find_nodes,
    graph_arrays,
)
from eform.structure.neighbors import GraphSettings
from eform.structure.record import Crystal, Prediction

# Small batches stay in a processor's cache.
BATCH_ATOMS = {"cpu": 384, "cuda": 16_384}


def on_device(network: Any, device: str, dtype: str) -> Any:
    """The network, moved there for prediction alone."""
    try:
        like = torch.empty(0, device=device, dtype=getattr(torch, dtype))
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(f"device {device!r} cannot be used: {one_line(error)}") from error
    with torch.inference_mode(False):
        return network.to(like.device, like.dtype).requires_grad_(False).eval()


class TorchEngine:
    """It runs on the network's device, in the network's precision."""

    name = "torch"

    def __init__(self, network: Network | Adapter, graph: GraphSettings) -> None:
        self.network, self.graph = network, graph

    def evaluate(
        self, crystals: Sequence[Crystal], forces: bool = False
    ) -> list[Prediction | InputError]:
        size = BATCH_ATOMS.get(self.network.offsets.device.type, BATCH_ATOMS["cpu"])
        outcomes: list[Prediction | InputError] = []
        for chunk in chunks(crystals, size, len):
            found = [self._nodes(crystal) for crystal in chunk]
            results = self._evaluate([one for one in found if isinstance(one, Nodes)], forces)
            # A caller's inference mode would forbid the derivatives.
            with torch.inference_mode(False):
                outcomes += [next(results) if isinstance(one, Nodes) else one for one in found]
        return outcomes

    def _nodes(self, crystal: Crystal) -> Nodes | InputError:
        try:
            find = find_edges if isinstance(self.network, Adapter) else find_nodes
            return find(crystal, self.graph)
        except InputError as error:
            return error

    def _evaluate(self, crystals: list[Nodes], forces: bool) -> Iterator[Prediction]:
        network, like = self.network, self.network.offsets
        is_other = isinstance(network, Adapter)
        arrays = edge_arrays(crystals) if is_other else graph_arrays(crystals, self.graph)
        graph = CrystalGraph.from_arrays(arrays, like.dtype)
        if like.device.type != "cpu":
            graph = graph.to(like.device)
        with torch.no_grad():
            results = (_other_pass if is_other else _own_pass)(network, graph, forces)
        features, energies, *derivatives = (one.cpu().numpy().astype(float) for one in results)
        start = 0
        for index, crystal in enumerate(crystals):
            own = slice(start, start := start + len(crystal.numbers))
            own_derivatives = (
                (derivatives[0][own], derivatives[1][index]) if forces else (None, None)
            )
            yield Prediction(energies[own], features[own].mean(axis=0), *own_derivatives)


def _own_pass(network: Any, graph: CrystalGraph, forces: bool) -> list[Tensor]:
    """The last hidden layer, the atomic energies and, if they are asked for, forces and virials."""
    hidden: list[Tensor] = []

    def keep(layer: Any, inputs: Any, output: Tensor) -> None:
        hidden.append(output.detach())

    with network.readout_hidden.register_forward_hook(keep):
        results: Sequence[Tensor] = (
            energy_forces_virial(network, graph)
            if forces
            else [network(*network_inputs(graph), len(graph.nodes))]
        )
    return [silu(hidden[0]), *results]


def _other_pass(network: Any, graph: CrystalGraph, forces: bool) -> list[Tensor]:
    """The same, with a hidden layer of no width."""
    results = network.with_forces(graph) if forces else [network(graph)]
    return [graph.weight.new_zeros(len(graph.weight), 0), *results]
