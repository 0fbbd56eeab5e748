"""The graph of `graph.py`, built with PyTorch from pairs that are already on a device."""

import torch
from torch import Tensor

from eform.network.graph import EMPTY_VECTOR, CrystalGraph
from eform.structure.neighbors import GraphSettings


def graph_from_pairs(
    numbers: Tensor,
    batch: Tensor,
    receiver: Tensor,
    sender: Tensor,
    vector: Tensor,
    settings: GraphSettings,
) -> CrystalGraph:
    """`batch` is each atom's crystal. The pairs hold all that bear on a radius, in any order."""
    atoms, slots = len(numbers), settings.neighbors
    distance = vector.norm(dim=1)
    order = distance.argsort()
    order = order[receiver[order].argsort(stable=True)]
    receiver, sender, vector, distance = (
        one[order] for one in (receiver, sender, vector, distance)
    )
    radius, slope = _solve_radius(receiver, distance, atoms, settings)

    counts = torch.bincount(receiver, minlength=atoms)
    rank = torch.arange(len(order), device=order.device) - (counts.cumsum(0) - counts)[receiver]
    is_edge = (distance < radius[receiver]) & (rank < slots)
    filled = (receiver * slots + rank)[is_edge]
    edge_sender = torch.arange(atoms, device=order.device).repeat_interleave(slots)
    edge_vector = vector.new_tensor(EMPTY_VECTOR).repeat(atoms * slots, 1)
    edge_sender[filled], edge_vector[filled] = sender[is_edge], vector[is_edge]
    sizes = torch.bincount(batch)
    return CrystalGraph(
        num_nodes=atoms,
        numbers=numbers,
        weight=1 / sizes[batch].to(vector.dtype),
        batch=batch,
        radius=radius,
        sender=edge_sender.reshape(atoms, slots),
        vector=edge_vector.reshape(atoms, slots, 3),
        nodes=sizes,
        pair_receiver=receiver,
        pair_sender=sender,
        pair_vector=vector,
        pair_slope=slope,
    )


def _solve_radius(
    receiver: Tensor, distance: Tensor, atoms: int, settings: GraphSettings
) -> tuple[Tensor, Tensor]:
    """As `neighbors.solve_radius`, by bisection: its fixed steps never wait for the GPU."""
    count, width, limit = settings.neighbors + 1, settings.shell_width, settings.max_radius

    def by_atom(values: Tensor) -> Tensor:
        return values.new_zeros(atoms).index_add_(0, receiver, values)

    radius, step = distance.new_full((atoms,), limit / 2), limit / 4
    while step > torch.finfo(distance.dtype).eps:
        depth = ((distance - radius[receiver]) / width).clamp(0, 1)
        shares = by_atom(1 - depth**3 * (10 + depth * (6 * depth - 15)))
        radius = radius - step * (shares + count * ((radius / limit) ** 4 - 1)).sign()
        step /= 2
    share_slope = 30 / width * (depth * (1 - depth)).square()
    return radius, share_slope / (by_atom(share_slope) + 4 * count * radius**3 / limit**4)[receiver]
