"""Forces and virials, from the energy's derivatives by the edge vectors and the radii."""

from typing import NamedTuple

import torch
from torch import Tensor

from eform.network.eform import Network, network_inputs
from eform.network.graph import CrystalGraph


class EnergyForcesVirial(NamedTuple):
    """Atomic energies [N] in eV, forces [N, 3] in eV/Å, and dE/dstrain [G, 3, 3] in eV."""

    energies: Tensor
    forces: Tensor
    virial: Tensor


def energy_forces_virial(
    network: Network, graph: CrystalGraph, create_graph: bool = False
) -> EnergyForcesVirial:
    """Differentiate the energy of a graph that has one node for each atom."""
    vector, radius, *others = network_inputs(graph)
    with torch.enable_grad():
        geometry = (vector.detach().requires_grad_(), radius.detach().requires_grad_())
        energies = network(*geometry, *others, len(graph.nodes))
        by_vector, by_radius = torch.autograd.grad(
            energies.sum(), geometry, create_graph=create_graph
        )
    energies = energies if create_graph else energies.detach()
    return EnergyForcesVirial(energies, *forces_and_virial(graph, by_vector, by_radius))


def forces_and_virial(
    graph: CrystalGraph, by_vector: Tensor, by_radius: Tensor
) -> tuple[Tensor, Tensor]:
    """Apply the chain rule to dE/dvector [N, K, 3] and dE/dR [N].

    A pair acts through its edge slot, if it has one, and through its receiver's radius.
    """
    by_slot = torch.cat([by_vector.reshape(-1, 3), by_vector.new_zeros(1, 3)])
    through_radius = by_radius[graph.pair_receiver] * graph.pair_slope
    direction = torch.nn.functional.normalize(graph.pair_vector, dim=1)
    by_pair = by_slot[graph.pair_slot] + through_radius.unsqueeze(1) * direction
    return from_pairs(graph, by_pair)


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
