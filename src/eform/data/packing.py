"""Batches of one fixed shape, so that a step compiles once."""

from collections.abc import Iterable

import numpy as np

from eform.network.graph import EMPTY_VECTOR

OPEN_BATCHES = 4
FILLS = {"numbers": 1, "weight": 0, "batch": 0, "radius": 1, "sender": 0, "vector": EMPTY_VECTOR}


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
    """Fill a graph's arrays up with weightless lone nodes and empty crystals."""
    padded = {name: extend(arrays[name], nodes, fill) for name, fill in FILLS.items()}
    return {**arrays, **padded, "nodes": extend(arrays["nodes"], crystals, 0)}


def extend(array: np.ndarray, length: int, fill: object = 0) -> np.ndarray:
    longer = np.empty((length, *array.shape[1:]), dtype=array.dtype)
    longer[: len(array)], longer[len(array) :] = array, fill
    return longer
