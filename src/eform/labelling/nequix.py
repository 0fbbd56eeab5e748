"""Nequix as an ASE calculator that compiles for few shapes. It needs the `nequix` package."""

import os
import re
from pathlib import Path
from typing import Any

from eform.errors import require

CACHE = Path("~/.cache/nequix/models")
MIN_EDGES = 256
MIN_EDGES_PER_NODE = 16


def Nequix(
    model_name: str = "nequix-oam-1", model_path: str | None = None, device: str = "cpu"
) -> Any:
    """`model_path` is a .nqx file; without one, the package downloads `model_name`."""
    require(bool(re.fullmatch(r"cpu|cuda(:\d+)?", device)), "device must be cpu, cuda or cuda:N")
    # JAX reads these as it is imported. Left alone, it takes 75% of any GPU that it finds.
    os.environ["JAX_PLATFORMS"], _, number = device.partition(":")
    os.environ["JAX_CUDA_VISIBLE_DEVICES"] = number or "0"
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jraph
    from nequix.calculator import NequixCalculator

    class Padded(NequixCalculator):
        weights_path = Path(model_path or CACHE / f"{model_name}.nqx").expanduser()

        def _pad_graph_jax(self, graph: Any, numbers_changed: bool = False) -> Any:
            # JAX compiles for seconds at each new shape, so the shapes are powers of two.
            needed = max(MIN_EDGES, graph.n_edge[0], MIN_EDGES_PER_NODE * (graph.n_node[0] + 1))
            edges = 1 << (int(needed) - 1).bit_length()
            return jraph.pad_with_graphs(graph, edges // MIN_EDGES_PER_NODE, edges, n_graph=2)

    return Padded(model_name, model_path and str(Padded.weights_path), use_kernel=False)
