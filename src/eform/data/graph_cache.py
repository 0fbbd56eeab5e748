"""Every row's graph, built once in parallel and mapped into memory."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from eform.cache import cached_folder
from eform.data.reading import errors_in
from eform.data.table import CrystalTable, ranges
from eform.errors import InputError
from eform.jobs.pool import ordered_map
from eform.network.graph import find_nodes, graph_arrays
from eform.network.native_graph import atom_graph_arrays
from eform.progress import logged_progress, say
from eform.structure.checks import check_geometry
from eform.structure.neighbors import GraphSettings

CHUNK_ROWS = 128
COLUMNS = {
    "numbers": np.uint8,
    "weight": np.float32,
    "radius": np.float32,
    "sender": np.int32,
    "vector": np.float32,
    "nodes": np.int64,
}
# What forces need; `pairs` counts each crystal's.
PAIR_COLUMNS = {
    "pair_receiver": np.int32,
    "pair_sender": np.int32,
    "pair_slope": np.float32,
    "pair_vector": np.float32,
    "pairs": np.int64,
}


class GraphCache:
    """The graphs of the table saved in `table_folder`. `symmetry` is the orbits' tolerance in Å.

    With `forces`, each atom is a node whatever the symmetry, and the pairs are kept too.
    """

    def __init__(
        self, table_folder: Path, settings: GraphSettings, symmetry: float, forces: bool = False
    ) -> None:
        self._arguments = (table_folder, settings, 0.0 if forces else symmetry, forces)
        self.forces = forces
        key = [table_folder.name, asdict(settings), "forces" if forces else symmetry]
        folder = cached_folder("graphs", key, partial(_build, *self._arguments))
        slots = settings.neighbors
        shapes = {"sender": (-1, slots), "vector": (-1, slots, 3), "pair_vector": (-1, 3)}
        mapped = {
            name: _map(folder / name, dtype).reshape(shapes.get(name, -1))
            for name, dtype in _columns(forces).items()
        }
        self.nodes, self._pairs = mapped.pop("nodes"), mapped.pop("pairs", np.zeros(0, int))
        self._node_columns = {name: mapped.pop(name) for name in COLUMNS if name in mapped}
        self._pair_columns = mapped
        self._starts = np.cumsum(self.nodes) - self.nodes
        self._pair_starts = np.cumsum(self._pairs) - self._pairs

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned loader process maps the files itself."""
        return GraphCache, self._arguments

    def arrays(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The arrays of one `CrystalGraph` that holds these rows."""
        sizes = self.nodes[rows]
        nodes = ranges(self._starts[rows], sizes)
        arrays = {name: column[nodes] for name, column in self._node_columns.items()}
        batch = np.repeat(np.arange(len(rows)), sizes)
        first = np.cumsum(sizes) - sizes
        arrays |= {"sender": arrays["sender"] + first[batch, None], "batch": batch, "nodes": sizes}
        if self.forces:
            pairs = ranges(self._pair_starts[rows], self._pairs[rows])
            arrays |= {name: column[pairs] for name, column in self._pair_columns.items()}
            _shift_pairs(arrays, np.repeat(first, self._pairs[rows]))
        return arrays


def _columns(forces: bool) -> dict[str, type]:
    return {**COLUMNS, **PAIR_COLUMNS} if forces else {**COLUMNS}


def _map(path: Path, dtype: type) -> np.ndarray:
    # Isolated atoms have no pairs, and an empty file cannot be mapped.
    return np.asarray(np.memmap(path, dtype, "r")) if path.stat().st_size else np.zeros(0, dtype)


def _shift_pairs(arrays: dict[str, np.ndarray], by: np.ndarray) -> None:
    for name in ("pair_receiver", "pair_sender"):
        arrays[name] = arrays[name] + by


def _build(
    table_folder: Path, settings: GraphSettings, symmetry: float, forces: bool, folder: Path
) -> None:
    rows = len(CrystalTable.open(table_folder))
    chunks = [range(start, min(start + CHUNK_ROWS, rows)) for start in range(0, rows, CHUNK_ROWS)]
    work = partial(_build_chunk, table_folder, settings, symmetry, forces)
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / name).open("wb")) for name in _columns(forces)}

        def written() -> Iterator[int]:
            for arrays in ordered_map(work, chunks, parallel=len(chunks) > 16):
                for name, file in files.items():
                    file.write(arrays[name].tobytes())
                yield from range(len(arrays["nodes"]))

        if len(chunks) > 16:
            say(f"Building the graphs of {rows:,} structures; later runs find them in the cache")
        deque(logged_progress(written(), "Building graphs", rows), maxlen=0)
        for file in files.values():
            file.flush()
            os.fsync(file.fileno())


def _build_chunk(
    table_folder: Path, settings: GraphSettings, symmetry: float, forces: bool, rows: range
) -> dict[str, np.ndarray]:
    table = CrystalTable.open(table_folder)
    arrays = atom_graphs(table, settings, rows) if forces else None
    arrays = arrays or _orbit_graphs(table, settings, symmetry, rows)
    # Stored senders count from their own crystal's first node.
    first = np.cumsum(arrays["nodes"]) - arrays["nodes"]
    arrays["sender"] -= first[arrays["batch"], None]
    if forces:
        owner = arrays["batch"][arrays["pair_receiver"]]
        arrays["pairs"] = np.bincount(owner, minlength=len(rows))
        _shift_pairs(arrays, -first[owner])
    return {name: arrays[name].astype(dtype) for name, dtype in _columns(forces).items()}


def atom_graphs(
    table: CrystalTable, settings: GraphSettings, rows: Iterable[int]
) -> dict[str, np.ndarray] | None:
    """The quick way, which cannot name a row that it refuses: it then gives None."""
    crystals = [table.crystal(row) for row in rows]
    with suppress(InputError):
        for crystal in crystals:
            check_geometry(crystal)
        return atom_graph_arrays(crystals, settings)
    return None


def _orbit_graphs(
    table: CrystalTable, settings: GraphSettings, symmetry: float, rows: range
) -> dict[str, np.ndarray]:
    crystals = []
    for row in rows:
        with errors_in(f"row {row + 1} ({table.ids[row]})"):
            crystals.append(find_nodes(table.crystal(row), settings, symmetry))
    return graph_arrays(crystals, settings)
