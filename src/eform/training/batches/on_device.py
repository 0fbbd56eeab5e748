"""Labelled graphs in a GPU's memory, so that only indices cross to it at each step."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from eform.data.packing import FILLS, PAIR_FILLS, PAIRS_PER_NODE, extend, pair_room, spread
from eform.data.table import ranges
from eform.jobs.pool import MAX_WORKERS, core_count
from eform.network.graph import CrystalGraph, as_tensor

Arrays = dict[str, np.ndarray]
CHUNK_NODES = 20_000
# The padding of each stored column, by what it has one entry for. Any other column is by crystal.
BY_NODE = {name: fill for name, fill in FILLS.items() if name != "batch"} | {"forces": 0}
BY_PAIR = PAIR_FILLS | {"pair_sender": 0}


def fits(nodes: int, slots: int, device: torch.device) -> bool:
    """Whether these graphs, held twice while they are joined, leave the card room to train."""
    size = nodes * (16 * slots + 20 * PAIRS_PER_NODE)
    return bool(3 * size < torch.cuda.mem_get_info(device)[0])


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, the copy does not wait for the GPU."""
    tensor = as_tensor(array, torch.float32)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


class OnDeviceGraphs:
    """The graphs that `arrays` gives for `rows`; `sizes` are the nodes of all the table's rows.

    A sender is stored as a step from its receiver, which is the same in any batch.
    """

    def __init__(
        self,
        arrays: Callable[[np.ndarray], Arrays],
        rows: np.ndarray,
        sizes: np.ndarray,
        device: torch.device,
    ) -> None:
        self.device, self.sizes = device, sizes[rows]
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.places = np.zeros(len(sizes), int)
        self.places[rows] = np.arange(len(rows))
        chunks = np.split(rows, np.flatnonzero(np.diff(self.starts // CHUNK_NODES)) + 1)
        parts, pairs = defaultdict(list), []
        # The neighbour search releases Python's lock.
        with ThreadPoolExecutor(min(core_count(), MAX_WORKERS)) as threads:
            for stored, counts in threads.map(lambda chunk: _stored(arrays(chunk)), chunks):
                pairs.append(counts)
                for name, column in stored.items():
                    parts[name].append(torch.from_numpy(column).to(device))
        self.pairs = np.concatenate(pairs)
        self.pair_starts = np.cumsum(self.pairs) - self.pairs
        self.columns = {}
        for name, column in stored.items():
            padding = extend(column[:0], 1, (BY_NODE | BY_PAIR).get(name, 0))
            self.columns[name] = torch.cat([*parts.pop(name), torch.from_numpy(padding).to(device)])

    def gather(self, rows: np.ndarray, nodes: int, crystals: int) -> CrystalGraph:
        """These rows' graph, padded."""
        place = self.places[rows]
        node = ranges(self.starts[place], self.sizes[place])
        indices = {
            "batch": extend(np.repeat(np.arange(len(rows)), self.sizes[place]), nodes),
            "node": extend(node, nodes, -1),
            "crystal": extend(place, crystals, -1),
        }
        if has_pairs := "pair_slope" in self.columns:
            counts = self.pairs[node]
            room = max(pair_room(nodes), int(counts.sum()))
            indices["pair"] = extend(ranges(self.pair_starts[node], counts), room, -1)
            indices["receiver"] = spread(np.repeat(np.arange(len(node)), counts), room, nodes)
        sent = to_device(np.concatenate(list(indices.values())), self.device)
        index = dict(zip(indices, sent.split(list(map(len, indices.values()))), strict=True))
        graph = {
            name: column[
                index["node" if name in BY_NODE else "pair" if name in BY_PAIR else "crystal"]
            ]
            for name, column in self.columns.items()
        }
        graph |= {name: graph[name].long() for name in ("numbers", "nodes")}
        graph["sender"] = graph["sender"] + torch.arange(nodes, device=self.device).unsqueeze(1)
        if has_pairs:
            graph["pair_receiver"] = index["receiver"]
            graph["pair_sender"] = graph["pair_sender"] + index["receiver"]
        return CrystalGraph(num_nodes=nodes, batch=index["batch"], **graph)


def _stored(arrays: Arrays) -> tuple[Arrays, np.ndarray]:
    """The columns of a graph whose pairs are ordered by receiver, and each node's count."""
    nodes = len(arrays.pop("batch"))
    arrays["sender"] = arrays["sender"] - np.arange(nodes)[:, None]
    receiver = arrays.pop("pair_receiver", np.zeros(0, int))
    if "pair_slope" in arrays:
        acting = arrays["pair_slope"] != 0
        arrays["pair_sender"] = arrays["pair_sender"] - receiver
        arrays |= {name: arrays[name][acting] for name in BY_PAIR}
        receiver = receiver[acting]
    stored = {
        name: column.astype(np.float32 if column.dtype.kind == "f" else np.int32)
        for name, column in arrays.items()
    }
    return stored, np.bincount(receiver, minlength=nodes)
