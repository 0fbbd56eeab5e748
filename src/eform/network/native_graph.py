"""The engine's neighbour search alone, for training batches that are built anew at each step."""

import ctypes
from collections.abc import Sequence
from ctypes import byref
from typing import Any

import numpy as np

from eform.native.choice import is_native
from eform.native.library import Workspace
from eform.native.records import Crystals, Radius, address
from eform.network.graph import find_nodes, graph_arrays, slot_arrays
from eform.structure.neighbors import GraphSettings, explain_refusal
from eform.structure.record import Crystal

PAIR = np.dtype(
    [("receiver", "i4"), ("sender", "i4"), ("vector", "f4", 3), ("slope", "f4"), ("is_edge", "?")],
    align=True,
)


def atom_graph_arrays(
    crystals: Sequence[Crystal], settings: GraphSettings, engine: str = "auto"
) -> dict[str, Any]:
    """A graph with a node for each atom, for crystals that have passed `check_geometry`."""
    if is_native(engine):
        return _native_arrays(crystals, settings)
    return graph_arrays([find_nodes(crystal, settings) for crystal in crystals], settings)


def _native_arrays(crystals: Sequence[Crystal], settings: GraphSettings) -> dict[str, Any]:
    sizes = np.array([len(crystal) for crystal in crystals])
    refused, radius = np.empty(len(sizes), bool), np.empty(sizes.sum(), np.float32)
    workspace, count, first = Workspace(), ctypes.c_int64(), ctypes.c_void_p()
    workspace.call(
        "find_pairs",
        *(byref(Crystals.of(crystals)), byref(Radius.of(settings))),
        *(address(refused), address(radius), byref(count), byref(first)),
    )
    if refused.any():
        raise explain_refusal(crystals[int(refused.argmax())], settings)
    pairs = np.frombuffer(ctypes.string_at(first, count.value * PAIR.itemsize), PAIR)
    columns = (pairs[name].copy() for name in ("receiver", "sender", "vector", "slope", "is_edge"))
    numbers = np.concatenate([crystal.numbers for crystal in crystals])
    return {
        "numbers": numbers,
        "weight": np.repeat(1 / sizes, sizes),
        "radius": radius,
        **slot_arrays(sizes, settings.neighbors, *columns),
    }
