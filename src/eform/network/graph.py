"""The one crystal-to-graph function, shared by training, prediction and the calculator."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data

from eform.structure.checks import check_geometry, check_overlap
from eform.structure.neighbors import (
    GraphSettings,
    Pairs,
    find_pairs,
    pairs_by_vesin,
    ranks,
    solve_radius,
)
from eform.structure.record import Crystal
from eform.structure.symmetry import orbits

# An empty slot holds a vector beyond any radius, so its envelope is zero.
EMPTY_VECTOR = (100.0, 0.0, 0.0)


def as_tensor(array: np.ndarray, dtype: torch.dtype) -> torch.Tensor:
    """As a graph holds it: real numbers in `dtype`, and the rest as indices."""
    return torch.as_tensor(array, dtype=dtype if array.dtype.kind == "f" else torch.long)


class CrystalGraph(Data):
    """One or more crystals: N nodes, K edge slots for each, and G crystals.

    numbers [N]; weight [N], the share of its crystal's atoms that a node stands for;
    batch [N], its crystal; radius [N] in Å; sender [N, K]; vector [N, K, 3] in Å; nodes [G].

    For forces, the P pairs within R + w: pair_receiver, pair_sender [P]; pair_vector [P, 3];
    pair_slope [P], dR/dr, which is zero within R. A padded graph has only the pairs beyond R.
    For another network than eform's, the pairs are the edges, and there is no radius and no slot.
    """

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], dtype: torch.dtype) -> "CrystalGraph":
        tensors = {name: as_tensor(array, dtype) for name, array in arrays.items()}
        return cls(num_nodes=len(arrays["numbers"]), **tensors)


class Nodes(NamedTuple):
    """One crystal's nodes and their pairs, before the radius is solved."""

    numbers: np.ndarray
    weight: np.ndarray
    pairs: Pairs


def find_nodes(crystal: Crystal, settings: GraphSettings, symmetry: float = 0.0) -> Nodes:
    """One node per atom or, with a `symmetry` tolerance in Å, one per orbit."""
    pairs = find_pairs(crystal, settings, pairs_by_vesin)
    if not symmetry:
        return Nodes(crystal.numbers, np.full(len(crystal), 1 / len(crystal)), pairs)
    first = orbits(crystal, symmetry)
    kept, node, multiplicity = np.unique(first, return_inverse=True, return_counts=True)
    pairs = pairs.select(first[pairs.receiver] == pairs.receiver)
    pairs = pairs._replace(receiver=node[pairs.receiver], sender=node[pairs.sender])
    return Nodes(crystal.numbers[kept], multiplicity / len(crystal), pairs)


def find_edges(crystal: Crystal, settings: GraphSettings) -> Nodes:
    """For a `Cutoff`: one node per atom, and its edges by receiver and length."""
    check_geometry(crystal)
    pairs = pairs_by_vesin(crystal, settings.max_radius)
    check_overlap(crystal, pairs.receiver, pairs.sender, pairs.distance)
    receiver = pairs.receiver.astype(int)
    # Among equally near atoms, the element decides which are kept, and rounding does not.
    order = np.lexsort((crystal.numbers[pairs.sender], pairs.distance.round(6), receiver))
    if settings.neighbors:
        order = order[ranks(receiver[order], len(crystal)) < settings.neighbors]
    return Nodes(crystal.numbers, np.full(len(crystal), 1 / len(crystal)), pairs.select(order))


def edge_arrays(crystals: Sequence[Nodes]) -> dict[str, Any]:
    """The arrays of a `CrystalGraph` for another network."""
    sizes, pairs = _joined(crystals)
    return {
        "numbers": np.concatenate([crystal.numbers for crystal in crystals]),
        "weight": np.concatenate([crystal.weight for crystal in crystals]),
        "batch": np.repeat(np.arange(len(sizes)), sizes),
        "nodes": sizes,
        "pair_receiver": pairs.receiver,
        "pair_sender": pairs.sender,
        "pair_vector": pairs.vector,
    }


def _joined(crystals: Sequence[Nodes]) -> tuple[np.ndarray, Pairs]:
    """Each crystal's node count, and all pairs, with the nodes numbered throughout."""
    sizes = np.array([len(crystal.numbers) for crystal in crystals])
    receiver, sender, vector, distance = (
        np.concatenate(column) for column in zip(*(one.pairs for one in crystals), strict=True)
    )
    offset = np.repeat(np.cumsum(sizes) - sizes, [len(one.pairs.sender) for one in crystals])
    receiver, sender = receiver.astype(int) + offset, sender.astype(int) + offset
    return sizes, Pairs(receiver, sender, vector, distance)


def graph_arrays(crystals: Sequence[Nodes], settings: GraphSettings) -> dict[str, Any]:
    """The arrays of a `CrystalGraph`, with each crystal's node count under `nodes`."""
    sizes, pairs = _joined(crystals)
    total, slots = int(sizes.sum()), settings.neighbors
    span = settings.max_radius + settings.shell_width + 1
    pairs = pairs.select(np.argsort(pairs.receiver * span + pairs.distance))
    radius, slope = solve_radius(pairs, total, settings)

    near = pairs.distance < radius[pairs.receiver] + settings.shell_width
    pairs, slope = pairs.select(near), slope[near]
    inside = (pairs.distance < radius[pairs.receiver]) & (ranks(pairs.receiver, total) < slots)
    return {
        "numbers": np.concatenate([crystal.numbers for crystal in crystals]),
        "weight": np.concatenate([crystal.weight for crystal in crystals]),
        "radius": radius,
        **slot_arrays(sizes, slots, pairs.receiver, pairs.sender, pairs.vector, slope, inside),
    }


def slot_arrays(
    sizes: np.ndarray,
    slots: int,
    receiver: np.ndarray,
    sender: np.ndarray,
    vector: np.ndarray,
    slope: np.ndarray,
    is_edge: np.ndarray,
) -> dict[str, np.ndarray]:
    """The edges and pairs of a `CrystalGraph`, from pairs that are ordered by receiver."""
    total = int(sizes.sum())
    filled = receiver[is_edge] * slots + ranks(receiver[is_edge], total)
    edge_sender = np.repeat(np.arange(total), slots)
    edge_vector = np.tile(EMPTY_VECTOR, (total * slots, 1))
    edge_sender[filled], edge_vector[filled] = sender[is_edge], vector[is_edge]
    return {
        "batch": np.repeat(np.arange(len(sizes)), sizes),
        "sender": edge_sender.reshape(total, slots),
        "vector": edge_vector.reshape(total, slots, 3),
        "nodes": sizes,
        "pair_receiver": receiver,
        "pair_sender": sender,
        "pair_vector": vector,
        "pair_slope": slope,
    }


def build_graph(
    crystals: Sequence[Crystal],
    settings: GraphSettings,
    symmetry: float = 0.0,
    dtype: torch.dtype = torch.float32,
) -> CrystalGraph:
    """One graph that holds all of `crystals`. Forces need `symmetry` to be 0."""
    nodes = [find_nodes(crystal, settings, symmetry) for crystal in crystals]
    return CrystalGraph.from_arrays(graph_arrays(nodes, settings), dtype)
