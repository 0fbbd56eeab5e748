"""Graphs for a network that is not eform's: lists of edges, built as each batch is due."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from eform.cache import cached_folder
from eform.data.sources import DataSet
from eform.errors import InputError
from eform.network.graph import Nodes, edge_arrays, find_edges
from eform.network.native_graph import atom_graph_arrays
from eform.progress import logged_progress
from eform.structure.checks import MIN_DISTANCE
from eform.structure.neighbors import Cutoff, GraphSettings
from eform.structure.record import Crystal

KEPT_EDGES = 10_000_000  # 0.5 GB; all of Matbench's within 5 Å would take 8


def atom_arrays(crystals: Sequence[Crystal], graph: GraphSettings) -> dict[str, np.ndarray]:
    """A graph with a node for each atom, as its network takes it."""
    if isinstance(graph, Cutoff):
        return edge_arrays([find_edges(crystal, graph) for crystal in crystals])
    return atom_graph_arrays(crystals, graph)


class EdgeLists:
    """In the place of a `GraphCache`. It keeps the first graphs that it builds in memory."""

    def __init__(self, data: DataSet, graph: GraphSettings) -> None:
        self.table, self.graph = data.table, graph
        self.nodes, self.forces = data.table.sizes, data.learns_forces
        self._kept: dict[int, Nodes] = {}
        self._room = KEPT_EDGES
        cached_folder("checked_rows", data.folder.name, self._check_rows)

    def arrays(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return edge_arrays([self._kept.get(row) or self._build(row) for row in rows.tolist()])

    def _build(self, row: int) -> Nodes:
        nodes = find_edges(self.table.crystal(row), self.graph)
        self._room -= len(nodes.pairs.sender)
        if self._room > 0:
            self._kept[row] = nodes
        return nodes

    def _check_rows(self, _: Path) -> None:
        """A row that has no graph must stop the run now, and not after its training."""
        for row in logged_progress(range(len(self.table)), "Checking rows", len(self.table)):
            try:
                find_edges(self.table.crystal(row), Cutoff(0, 0.0, 10 * MIN_DISTANCE))
            except InputError as error:
                raise InputError(f"row {row + 1} ({self.table.ids[row]}): {error}") from error
