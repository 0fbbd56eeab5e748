"""Forces and virials, from the energy's derivatives by the edge vectors and the radii."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from eform.network.eform import Network, network_inputs
from eform.network.graph import CrystalGraph

NODE_ARRAYS = ("nodes", "numbers", "weight", "radius", "vector")


class EnergyForcesVirial(NamedTuple):
    """Atomic energies [N] in eV, forces [N, 3] in eV/Å, and dE/dstrain [G, 3, 3] in eV."""

    energies: Tensor
    forces: Tensor
    virial: Tensor


def energy_forces_virial(
    network: Network, graph: CrystalGraph, create_graph: bool = False
) -> EnergyForcesVirial:
    """Differentiate the energy of a graph that has one node for each atom."""
    return from_derivatives([graph], derivatives(network, graph, create_graph))[0]


def derivatives(
    network: Network, graph: CrystalGraph, create_graph: bool = False, bf16: bool = False
) -> tuple[Tensor, ...]:
    """Atomic energies [N], dE/dvector [N, K, 3] and dE/dR [N]."""
    vector, radius, *others = network_inputs(graph)
    with torch.enable_grad():
        geometry = (vector.detach().requires_grad_(), radius.detach().requires_grad_())
        with in_bf16(graph, bf16):
            energies = network(*geometry, *others, len(graph.nodes))
        by_geometry = torch.autograd.grad(energies.sum(), geometry, create_graph=create_graph)
    return energies if create_graph else energies.detach(), *by_geometry


def in_bf16(graph: CrystalGraph, enabled: bool) -> AbstractContextManager[object]:
    # A CUDA graph cannot be recorded with autocast's cache.
    device = graph.vector.device.type
    return torch.autocast(device, torch.bfloat16, cache_enabled=False) if enabled else nullcontext()


def joined(graphs: Sequence[CrystalGraph]) -> CrystalGraph:
    """What a network needs of all these graphs, for one pass."""
    arrays = {name: torch.cat([graph[name] for graph in graphs]) for name in NODE_ARRAYS}
    for name, counted in (("sender", "numbers"), ("batch", "nodes")):
        firsts = accumulate((len(graph[counted]) for graph in graphs[:-1]), initial=0)
        parts = zip(graphs, firsts, strict=True)
        arrays[name] = torch.cat([graph[name] + first for graph, first in parts])
    return CrystalGraph(**arrays)


def from_derivatives(
    graphs: Sequence[CrystalGraph], outputs: Sequence[Tensor]
) -> list[EnergyForcesVirial]:
    """Each graph's results, from the `derivatives` of them all, `joined`."""
    sizes = [len(graph.numbers) for graph in graphs]
    parts = zip(graphs, *(output.split(sizes) for output in outputs), strict=True)
    return [
        EnergyForcesVirial(energies, *forces_and_virial(graph, by_vector, by_radius))
        for graph, energies, by_vector, by_radius in parts
    ]


def forces_and_virial(
    graph: CrystalGraph, by_vector: Tensor, by_radius: Tensor
) -> tuple[Tensor, Tensor]:
    """Apply the chain rule: an edge acts through its vector, and a pair through a radius."""
    through_radius = by_radius.index_select(0, graph.pair_receiver) * graph.pair_slope
    direction = torch.nn.functional.normalize(graph.pair_vector, dim=1)
    forces, virial = from_pairs(graph, through_radius.unsqueeze(1) * direction)
    forces = forces.index_add(0, graph.sender.flatten(), -by_vector.flatten(0, 1))
    # As a matrix product, a GPU would round this to TF32.
    outer = (by_vector.unsqueeze(3) * graph.vector.unsqueeze(2)).sum(dim=1)
    return forces + by_vector.sum(dim=1), virial.index_add(0, graph.batch, (outer + outer.mT) / 2)


def from_pairs(graph: CrystalGraph, by_pair: Tensor) -> tuple[Tensor, Tensor]:
    """Forces and virials, from the energy's derivatives by the pairs' vectors [P, 3]."""
    forces = (
        by_pair.new_zeros(len(graph.numbers), 3)
        .index_add(0, graph.pair_receiver, by_pair)
        .index_add(0, graph.pair_sender, -by_pair)
    )
    outer = by_pair.unsqueeze(2) * graph.pair_vector.unsqueeze(1)
    virial = outer.new_zeros(len(graph.nodes), 3, 3).index_add(
        0, graph.batch[graph.pair_receiver], outer
    )
    return forces, (virial + virial.mT) / 2
