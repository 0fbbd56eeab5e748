"""The functions and records of `source/engine.cpp`, for ctypes."""

import ctypes
import os
import platform
import shlex
import weakref
from collections.abc import Sequence
from ctypes import byref, c_double, c_int32, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from eform.errors import InputError, one_line
from eform.native.build import BuildError, load_library
from eform.structure.neighbors import GraphSettings
from eform.structure.record import Crystal

SOURCE = Path(__file__).with_name("source") / "engine.cpp"
FLAGS = (
    *("-ffp-contract=fast", "-fno-math-errno", "-fvisibility=hidden", "-pthread", "-Wno-psabi"),
    # On Zen, g++ would not fuse a lone chain of sums, and a row would round by its place in a tile.
    "--param=avoid-fma-max-bits=0",
)
OUT_OF_MEMORY = 1


def open_library() -> ctypes.CDLL:
    """The engine for this processor, or for the one that `EFORM_ENGINE_FLAGS` names."""
    native = "-march=native" if platform.machine() == "x86_64" else ""
    library = _library_or_cause(os.environ.get("EFORM_ENGINE_FLAGS") or native)
    if isinstance(library, str):
        raise BuildError(library)
    return library


@cache
def _library_or_cause(flags: str) -> ctypes.CDLL | str:
    try:
        return load_library(SOURCE, [*FLAGS, *shlex.split(flags)])
    except (BuildError, OSError) as error:
        return one_line(error)


class Workspace:
    """Weights and working memory in the engine. One thread at a time may use it."""

    def __init__(self) -> None:
        self.library, self._handle = open_library(), c_void_p()
        _check(self.library.open_workspace(byref(self._handle)))
        # At exit, another thread may still be inside a call.
        weakref.finalize(self, self.library.close_workspace, self._handle).atexit = False

    def call(self, function: str, *arguments: Any) -> None:
        _check(getattr(self.library, function)(self._handle, *arguments))


def _check(status: int) -> None:
    if status == OUT_OF_MEMORY:
        raise MemoryError("the engine ran out of memory")
    if status:
        raise RuntimeError("the engine was given a graph that contradicts itself")


def _pointers(*names: str) -> list[tuple[str, Any]]:
    return [(name, c_void_p) for name in names]


class Shape(ctypes.Structure):
    _fields_ = tuple(
        (name, c_int32)
        for name in (
            *("blocks", "unpadded_width", "width", "edge_width"),
            *("channels", "degree", "cell_mean", "bf16"),
        )
    )


class RadiusSettings(ctypes.Structure):
    _fields_ = (("neighbors", c_int32), ("shell_width", c_double), ("max_radius", c_double))

    @classmethod
    def of(cls, graph: GraphSettings) -> "RadiusSettings":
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


def address(array: np.ndarray | None) -> c_void_p | None:
    return None if array is None else c_void_p(array.ctypes.data)
