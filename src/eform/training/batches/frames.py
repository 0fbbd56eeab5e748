"""Batches of frames: whole cells, with their energies, forces and virials."""

from dataclasses import dataclass

import numpy as np

from eform.data.graph_cache import GraphCache
from eform.data.packing import extend, pack, pad
from eform.data.table import CrystalTable, ranges


@dataclass(frozen=True)
class Frames:
    """A table and its graphs for forces, with the rows to learn from and those held out."""

    table: CrystalTable
    graphs: GraphCache
    train: np.ndarray
    held_out: np.ndarray


def frame_arrays(
    table: CrystalTable, graphs: GraphCache, rows: np.ndarray, shape: tuple[int, int] | None = None
) -> dict[str, np.ndarray]:
    """A graph's arrays with `label` and `virial` in eV/atom and `forces`, padded to `shape`."""
    arrays = graphs.arrays(rows)
    sizes = arrays["nodes"]
    forces, virial = np.full((sizes.sum(), 3), np.nan), np.full((len(rows), 3, 3), np.nan)
    if table.forces is not None:
        forces = table.forces[ranges(table.starts[rows], sizes)]
    if table.stress is not None:
        room = np.abs(np.linalg.det(table.cells[rows])) / sizes
        virial = table.stress[rows] * room[:, None, None]
    nodes, crystals = shape or (len(forces), len(rows))
    return {
        **(pad(arrays, nodes, crystals) if shape else arrays),
        "label": extend(table.labels[rows], crystals),
        "virial": extend(virial, crystals),
        "forces": extend(forces, nodes),
    }


class FrameBatches:
    """Frames in shuffled epochs, as numbered batches: a second stream beside the data set's."""

    def __init__(self, frames: Frames, batch_atoms: int, seed: list[int]) -> None:
        self.frames, self.seed = frames, seed
        # A frame that is larger than a batch goes alone, so only padding has to allow for it.
        self.atoms, self.slots = batch_atoms, max(batch_atoms // 2, 1)
        self.padded_atoms = max(batch_atoms, int(frames.graphs.nodes[frames.train].max()))
        self._first, self._epoch = 0, -1
        self._batches: list[np.ndarray] = []

    def arrays(self, number: int, padded: bool) -> dict[str, np.ndarray]:
        shape = (self.padded_atoms, self.slots) if padded else None
        return frame_arrays(self.frames.table, self.frames.graphs, self.rows(number), shape)

    def rows(self, number: int) -> np.ndarray:
        if number < self._first:
            self._first, self._epoch, self._batches = 0, -1, []
        while number >= self._first + len(self._batches):
            self._first, self._epoch = self._first + len(self._batches), self._epoch + 1
            order = np.random.default_rng([*self.seed, self._epoch]).permutation(self.frames.train)
            self._batches = pack(order.tolist(), self.frames.graphs.nodes, self.atoms, self.slots)
        return self._batches[number - self._first]
