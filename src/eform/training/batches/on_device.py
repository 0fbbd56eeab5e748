"""The graph cache in a GPU's memory, so that only indices cross to it at each step."""

import numpy as np
import torch
from torch import Tensor

from eform.data.graph_cache import GraphCache
from eform.data.packing import FILLS, extend
from eform.network.graph import CrystalGraph


def batch_indices(
    graphs: GraphCache, rows: np.ndarray, labels: dict[str, np.ndarray], nodes: int, crystals: int
) -> dict[str, Tensor]:
    """What `OnDeviceGraphs.gather` needs for these rows, padded to `nodes` and `crystals`."""
    sizes = graphs.nodes[rows]
    batch = np.repeat(np.arange(len(rows)), sizes)
    arrays = {
        "node": extend(graphs.node_indices(rows), nodes, len(graphs.columns["radius"])),
        "first": extend((np.cumsum(sizes) - sizes)[batch], nodes),
        "batch": extend(batch, nodes),
        "nodes": extend(sizes, crystals),
        **{name: extend(values.astype(np.float32), crystals) for name, values in labels.items()},
    }
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


class OnDeviceGraphs:
    """Every node of the cache, then one of padding."""

    def __init__(self, graphs: GraphCache, device: torch.device) -> None:
        self.device = device
        self.columns = {
            name: torch.from_numpy(extend(column, len(column) + 1, FILLS[name])).to(device)
            for name, column in graphs.columns.items()
        }

    def gather(self, indices: dict[str, Tensor]) -> CrystalGraph:
        given = {name: one.to(self.device, non_blocking=True) for name, one in indices.items()}
        node, first = given.pop("node"), given.pop("first")
        found = {name: column[node] for name, column in self.columns.items()}
        found |= {"numbers": found["numbers"].long(), "sender": found["sender"] + first[:, None]}
        return CrystalGraph(num_nodes=len(node), **found, **given)
