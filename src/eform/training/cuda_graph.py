"""A function's work on a GPU, recorded once: small kernels take less time than launching them."""

from collections.abc import Callable
from typing import Generic, TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")


class Replayed(Generic[Result]):
    """For a function of tensors of fixed shapes. Each call overwrites the last one's results."""

    def __init__(self, function: Callable[..., Result]) -> None:
        self.function = function
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *tensors: Tensor) -> Result:
        self._graph = self._graph or self._record(tensors)
        torch._foreach_copy_(self._inputs, tensors)
        self._graph.replay()
        return self._result

    def _record(self, tensors: tuple[Tensor, ...]) -> torch.cuda.CUDAGraph:
        self._inputs = [tensor.clone() for tensor in tensors]
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # compiling and tuning cannot be recorded
            self.function(*self._inputs)
        # Other threads, such as DDP's, may use the GPU meanwhile.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            self._result = self.function(*self._inputs)
        return graph
