"""The records of `eform.h`, for ctypes."""

import ctypes
import math
from collections.abc import Mapping, Sequence
from ctypes import c_double, c_int32, c_void_p
from typing import Any

import numpy as np

from eform.errors import InputError
from eform.structure.neighbors import GraphSettings
from eform.structure.record import Crystal

SETTINGS = ("blocks", "width", "edge_width", "angle_channels", "degree", "cell_mean")
TENSOR = np.dtype([("name", "S48"), ("rows", "i8"), ("columns", "i8")])


def address(array: np.ndarray | None) -> c_void_p | None:
    return None if array is None else c_void_p(array.ctypes.data)


def _pointers(*names: str) -> list[tuple[str, Any]]:
    return [(name, c_void_p) for name in names]


class Weights(ctypes.Structure):
    _fields_ = (
        *((name, c_int32) for name in (*SETTINGS, "count")),
        *_pointers("tensors", "values"),
    )

    @classmethod
    def of(cls, state: Mapping[str, Any], network: Mapping[str, Any]) -> "Weights":
        """The caller sets `values`, to the state's arrays or tensors end to end in float32."""
        sizes = [
            (name.encode(), math.prod(one.shape[:-1]), math.prod(one.shape[-1:]))
            for name, one in state.items()
        ]
        tensors = np.array(sizes, TENSOR)
        settings = {"cell_mean": True, **network}
        record = cls(*(settings[name] for name in SETTINGS), len(tensors), address(tensors))
        record.arrays = tensors  # the record holds only its address
        return record


class Radius(ctypes.Structure):
    _fields_ = (("neighbors", c_int32), ("shell_width", c_double), ("max_radius", c_double))

    @classmethod
    def of(cls, graph: GraphSettings) -> "Radius":
        return cls(graph.neighbors, graph.shell_width, graph.max_radius)


class Crystals(ctypes.Structure):
    _fields_ = (("count", c_int32), *_pointers("sizes", "numbers", "positions", "cells", "pbc"))

    @classmethod
    def of(cls, crystals: Sequence[Crystal]) -> "Crystals":
        for one in crystals:
            if (one.positions.shape, one.cell.shape, one.pbc.shape) != (
                (len(one), 3),
                (3, 3),
                (3,),
            ):
                raise InputError("a crystal needs a position for each atom, and a 3 × 3 cell")
        arrays = (
            np.array([len(one) for one in crystals], dtype=np.int64),
            _joined([one.numbers for one in crystals], np.int64),
            _joined([one.positions for one in crystals], np.float64),
            _joined([one.cell for one in crystals], np.float64),
            _joined([one.pbc for one in crystals], np.uint8),
        )
        record = cls(len(crystals), *map(address, arrays))
        record.arrays = arrays  # the record holds only their addresses
        return record


class Results(ctypes.Structure):
    _fields_ = _pointers("refused", "energies", "features", "forces", "virials")


class SlotGraph(ctypes.Structure):
    _fields_ = (
        *(("crystals", c_int32), ("slots", c_int32)),
        *_pointers("nodes", "numbers", "sender", "weight", "radius", "vector"),
    )


def _joined(arrays: list[np.ndarray], dtype: type) -> np.ndarray:
    return np.ascontiguousarray(np.concatenate(arrays), dtype)
