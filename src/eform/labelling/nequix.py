"""Nequix as an ASE calculator that compiles for few shapes. It needs the `nequix` package."""

from pathlib import Path
from typing import Any

import jraph
from nequix.calculator import NequixCalculator

CACHE = Path("~/.cache/nequix/models")
MIN_EDGES = 256
MIN_EDGES_PER_NODE = 16


class Nequix(NequixCalculator):
    """`model_path` is a .nqx file; without one, the package downloads `model_name`."""

    def __init__(self, model_name: str = "nequix-oam-1", model_path: str | None = None) -> None:
        self.weights_path = Path(model_path or CACHE / f"{model_name}.nqx").expanduser()
        super().__init__(model_name, model_path and str(self.weights_path), use_kernel=False)

    def _pad_graph_jax(self, graph: Any, numbers_changed: bool = False) -> Any:
        # JAX compiles for seconds at each new shape, so the shapes are powers of two.
        needed = max(MIN_EDGES, graph.n_edge[0], MIN_EDGES_PER_NODE * (graph.n_node[0] + 1))
        edges = 1 << (int(needed) - 1).bit_length()
        return jraph.pad_with_graphs(graph, edges // MIN_EDGES_PER_NODE, edges, n_graph=2)
