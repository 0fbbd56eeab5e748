"""Prediction step by step through PyTorch, for programs that want to see the graphs."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch

from eform.jobs.pool import chunks
from eform.network.eform import network_inputs
from eform.potential.ensemble import parts_of
from eform.potential.file import Model
from eform.structure.checks import check_elements
from eform.structure.record import Crystal

if TYPE_CHECKING:  # torch-geometric takes seconds to import
    from eform.network.graph import CrystalGraph, Nodes


class GraphSteps:
    """The part of `Predictor` that goes round its engine."""

    model: Model
    device: torch.device
    dtype: torch.dtype
    batch_atoms: int

    def nodes(self, crystal: Crystal) -> "Nodes":
        """Check a crystal and find its neighbours."""
        from eform.network.graph import find_nodes

        nodes = find_nodes(crystal, self.model.graph)
        check_elements(crystal, self.model.elements)
        return nodes

    def graph(self, crystals: list["Nodes"]) -> "CrystalGraph":
        from eform.network.graph import CrystalGraph, graph_arrays

        graph = CrystalGraph.from_arrays(graph_arrays(crystals, self.model.graph), self.dtype)
        return graph if self.device.type == "cpu" else graph.to(self.device)

    def graphs(self, crystals: Iterable["Nodes"]) -> Iterator["CrystalGraph"]:
        """The crystals, in order, in graphs of a size that suits the device."""
        return map(self.graph, chunks(crystals, self.batch_atoms, lambda n: len(n.numbers)))

    @torch.no_grad()
    def energies(self, crystals: Iterable["Nodes"]) -> np.ndarray:
        """Like `predict`, from the results of `nodes`."""
        members = [(net, part.target) for part in parts_of(self.model) for net in part.networks]
        values: list[float] = []
        for graph in self.graphs(crystals):
            sizes, weights = graph.nodes.tolist(), graph.weight.cpu().numpy()
            ends = np.cumsum(sizes)[:-1]
            pooled = []
            for network, target in members:
                # Apple's GPUs have no float64, so the sums are taken in NumPy.
                atomic = network(*network_inputs(graph), len(sizes)).cpu().numpy().astype(float)
                if target.is_energy:  # a node may stand for several atoms
                    pooled.append([each.sum() for each in np.split(atomic * weights, ends)])
                else:
                    pooled.append([target.pool(each) for each in np.split(atomic, ends)])
            values += np.mean(pooled, axis=0).tolist()
        return np.array(values)
