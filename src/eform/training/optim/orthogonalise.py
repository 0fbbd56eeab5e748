"""Muon's orthogonalisation in the C++ engine, at half of the plain way's arithmetic."""

import ctypes
from ctypes import byref, c_float, c_int32

from torch import Tensor

from eform.native.library import Workspace
from eform.native.records import address
from eform.native.threads import thread_limit


class Iteration(ctypes.Structure):
    _fields_ = (("steps", c_int32), ("a", c_float), ("b", c_float), ("c", c_float))


class NativeOrthogonaliser:
    def __init__(self, steps: int, coefficients: tuple[float, float, float]) -> None:
        self._workspace, self._iteration = Workspace(), Iteration(steps, *coefficients)

    def __call__(self, matrices: Tensor) -> Tensor:
        """It may overwrite `matrices` [n, rows, columns], whose norms are at most 1."""
        matrices = matrices.float().contiguous()
        self._workspace.call(
            "orthogonalise",
            *(address(matrices.numpy()), *matrices.shape),
            *(byref(self._iteration), thread_limit()),
        )
        return matrices
