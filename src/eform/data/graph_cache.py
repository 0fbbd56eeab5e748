"""Every row's orbit graph, built once in parallel and mapped into memory."""

import os
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from eform.crystal.graph import find_nodes, graph_arrays
from eform.crystal.neighbors import GraphSettings
from eform.data.cache import cached_folder
from eform.data.table import CrystalTable, ranges
from eform.errors import InputError
from eform.parallel import ordered_map

CHUNK_ROWS = 128
COLUMNS = {
    "numbers": np.uint8,
    "weight": np.float32,
    "radius": np.float32,
    "sender": np.int32,
    "vector": np.float32,
    "nodes": np.int64,
}


class GraphCache:
    """The graphs of the table saved in `table_folder`. `symmetry` is the orbits' tolerance in Å."""

    def __init__(self, table_folder: Path, settings: GraphSettings, symmetry: float) -> None:
        key = [table_folder.name, asdict(settings), symmetry]
        folder = cached_folder("graphs", key, partial(_build, table_folder, settings, symmetry))
        shapes = {"sender": (-1, settings.neighbors), "vector": (-1, settings.neighbors, 3)}
        self.columns = {
            name: np.asarray(np.memmap(folder / name, dtype, "r")).reshape(shapes.get(name, -1))
            for name, dtype in COLUMNS.items()
        }
        self.nodes = self.columns.pop("nodes")
        self._starts = np.cumsum(self.nodes) - self.nodes

    def node_indices(self, rows: np.ndarray) -> np.ndarray:
        """Where these rows' nodes lie in `columns`."""
        return ranges(self._starts[rows], self.nodes[rows])

    def arrays(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The arrays of one `CrystalGraph` that holds these rows."""
        sizes = self.nodes[rows]
        nodes = self.node_indices(rows)
        arrays = {name: column[nodes] for name, column in self.columns.items()}
        batch = np.repeat(np.arange(len(rows)), sizes)
        sender = arrays["sender"] + (np.cumsum(sizes) - sizes)[batch, None]
        return {**arrays, "sender": sender, "batch": batch, "nodes": sizes}


def _build(table_folder: Path, settings: GraphSettings, symmetry: float, folder: Path) -> None:
    rows = len(CrystalTable.open(table_folder))
    chunks = [range(start, min(start + CHUNK_ROWS, rows)) for start in range(0, rows, CHUNK_ROWS)]
    work = partial(_build_chunk, table_folder, settings, symmetry)
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / name).open("wb")) for name in COLUMNS}
        progress = stack.enter_context(tqdm(desc="Building graphs", total=rows, unit="crystal"))
        for arrays in ordered_map(work, chunks, parallel=len(chunks) > 16):
            for name, file in files.items():
                file.write(arrays[name].tobytes())
            progress.update(len(arrays["nodes"]))
        for file in files.values():
            file.flush()
            os.fsync(file.fileno())


def _build_chunk(
    table_folder: Path, settings: GraphSettings, symmetry: float, rows: range
) -> dict[str, np.ndarray]:
    table = CrystalTable.open(table_folder)
    crystals = []
    for row in rows:
        try:
            crystals.append(find_nodes(table.crystal(row), settings, symmetry))
        except InputError as error:
            raise InputError(f"row {row + 1} ({table.ids[row]}): {error}") from error
    arrays = graph_arrays(crystals, settings)
    # Stored senders count from their own crystal's first node.
    arrays["sender"] -= (np.cumsum(arrays["nodes"]) - arrays["nodes"])[arrays["batch"], None]
    return {name: arrays[name].astype(dtype) for name, dtype in COLUMNS.items()}
