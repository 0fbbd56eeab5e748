"""Batches of one fixed shape, so that a step compiles once."""

from collections.abc import Iterable

import numpy as np

from eform.network.graph import EMPTY_VECTOR

OPEN_BATCHES = 4
FILLS = {"numbers": 1, "weight": 0, "batch": 0, "radius": 1, "sender": 0, "vector": EMPTY_VECTOR}
PAIR_FILLS = {"pair_vector": EMPTY_VECTOR, "pair_slope": 0}
# Room for the pairs beyond the radius: a node has about 9, but one of a simple crystal may have 40.
PAIRS_PER_NODE, SPARE_PAIRS = 12, 2048


def pack(rows: Iterable[int], sizes: np.ndarray, nodes: int, crystals: int) -> list[np.ndarray]:
    """Group rows, nearly in order, into batches of at most `nodes` nodes and `crystals` rows.

    A row with more nodes than that gets a batch of its own.
    """
    size_of = sizes.tolist()
    batches: list[list[int]] = []
    room: list[int] = []
    for row in rows:
        for batch in range(max(len(batches) - OPEN_BATCHES, 0), len(batches)):
            if size_of[row] <= room[batch] and len(batches[batch]) < crystals:
                batches[batch].append(row)
                room[batch] -= size_of[row]
                break
        else:
            batches.append([row])
            room.append(nodes - size_of[row])
    return [np.array(batch) for batch in batches]


def pad(arrays: dict[str, np.ndarray], nodes: int, crystals: int) -> dict[str, np.ndarray]:
    """Fill a graph's arrays up with weightless lone nodes, empty crystals and idle pairs."""
    padded = {name: extend(arrays[name], nodes, fill) for name, fill in FILLS.items()}
    if "pair_slope" in arrays:
        acting = arrays["pair_slope"] != 0
        room = max(pair_room(nodes), int(acting.sum()))
        for name, fill in PAIR_FILLS.items():
            padded[name] = extend(arrays[name][acting], room, fill)
        for name in ("pair_receiver", "pair_sender"):
            padded[name] = spread(arrays[name][acting], room, nodes)
    return {**arrays, **padded, "nodes": extend(arrays["nodes"], crystals, 0)}


def pair_room(nodes: int) -> int:
    """The pairs of a padded graph, unless it has more of its own."""
    return PAIRS_PER_NODE * nodes + SPARE_PAIRS


def spread(indices: np.ndarray, length: int, nodes: int) -> np.ndarray:
    """Node indices, extended over all nodes: a GPU adds to one address at a time."""
    return np.concatenate([indices, np.arange(length - len(indices)) % nodes])


def extend(array: np.ndarray, length: int, fill: object = 0) -> np.ndarray:
    longer = np.empty((length, *array.shape[1:]), dtype=array.dtype)
    longer[: len(array)], longer[len(array) :] = array, fill
    return longer
