"""A graph as the kernel reads it: only its filled edge slots, listed node by node."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from eform.network.graph import CrystalGraph

ROWS = 8  # the kernel takes nodes, crystals and edges in multiples of this


class Topology(NamedTuple):
    """Node i receives edges `start[i]` to `start[i + 1]`, of E in all. Indices are int32.

    Every `ROWS` nodes end with enough edges of zero fade to have a multiple of `ROWS`.
    """

    start: Tensor
    receiver: Tensor
    sender: Tensor
    direction: Tensor
    fade: Tensor
    batch: Tensor
    weight: Tensor


def whole_rows(count: int) -> int:
    return count + -count % ROWS


def list_edges(graph: CrystalGraph, distance: Tensor, fade: Tensor) -> tuple[Topology, Tensor]:
    """The topology and its edges' lengths [E], from the slots' distances and fades [N, K]."""
    nodes, slots = fade.shape
    filled = fade.numpy() > 0
    counts = filled.sum(axis=1)
    spare = -counts.reshape(-1, ROWS).sum(axis=1) % ROWS
    last = np.arange(ROWS - 1, nodes, ROWS)
    at = np.repeat(np.cumsum(counts)[last], spare)
    slot = np.insert(np.flatnonzero(filled), at, np.repeat(last * slots, spare))
    counts[last] += spare

    def pick(values: Tensor) -> np.ndarray:
        return values.flatten(0, 1).numpy().take(slot, axis=0)

    length, faded = pick(distance), pick(fade)
    fillers = at + np.arange(len(at))
    length[fillers], faded[fillers] = 1, 0
    indices = (np.append(0, np.cumsum(counts)), slot // slots, pick(graph.sender))
    start, receiver, sender = (torch.from_numpy(array).int() for array in indices)
    lengths = torch.from_numpy(length)
    direction = torch.from_numpy(pick(graph.vector / distance.unsqueeze(-1)))
    topology = Topology(
        start, receiver, sender, direction, torch.from_numpy(faded), graph.batch.int(), graph.weight
    )
    return topology, lengths
