"""Batches of frames: whole cells, with their energies, forces and virials."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eform.data.graph_cache import GraphCache
from eform.data.packing import extend, pack, pad
from eform.data.table import CrystalTable, ranges
from eform.structure.neighbors import GraphSettings
from eform.training.batches.edges import EdgeLists, atom_arrays


def labelled(
    graph: dict[str, np.ndarray],
    label: np.ndarray,
    virial: np.ndarray,
    forces: np.ndarray,
    shape: tuple[int, int] | None,
) -> dict[str, np.ndarray]:
    """A graph's arrays with `label` and `virial` in eV/atom and `forces`, padded to any `shape`."""
    if shape:
        graph, forces = pad(graph, *shape), extend(forces, shape[0])
        label, virial = extend(label, shape[1]), extend(virial, shape[1])
    return {**graph, "label": label, "virial": virial, "forces": forces}


@dataclass(frozen=True)
class Frames:
    """A table, with the rows to learn from and those held out.

    Stored graphs take 1 kB an atom. Without a `cache`, each batch's graph is built when it is due.
    """

    table: CrystalTable
    train: np.ndarray
    held_out: np.ndarray
    graph: GraphSettings
    cache: GraphCache | EdgeLists | None = None
    repeats: np.ndarray | None = None  # how often each row of the table is due in an epoch

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.table.sizes

    @cached_property
    def elements(self) -> list[int]:
        """The atomic numbers in the rows to learn from."""
        return self._elements_of(self.train)

    @property
    def elements_with_energies(self) -> list[int]:
        """Those of them that are in a row with an energy, and not with forces alone."""
        return self._elements_of(self.train[np.isfinite(self.table.labels[self.train])])

    def _elements_of(self, rows: np.ndarray) -> list[int]:
        is_chosen = np.repeat(np.isin(np.arange(len(self.sizes)), rows), self.sizes)
        return [int(number) for number in np.unique(self.table.numbers[is_chosen])]

    def arrays(
        self, rows: np.ndarray, shape: tuple[int, int] | None = None
    ) -> dict[str, np.ndarray]:
        """The `labelled` graph of these rows."""
        table, sizes = self.table, self.sizes[rows]
        if self.cache:
            arrays = self.cache.arrays(rows)
        else:
            arrays = atom_arrays([table.crystal(row) for row in rows], self.graph)
        forces, virial = np.full((sizes.sum(), 3), np.nan), np.full((len(rows), 3, 3), np.nan)
        if table.forces is not None:
            forces = table.forces[ranges(table.starts[rows], sizes)]
        if table.stress is not None:
            room = np.abs(np.linalg.det(table.cells[rows])) / sizes
            virial = table.stress[rows] * room[:, None, None]
        return labelled(arrays, table.labels[rows], virial, forces, shape)


class FrameBatches:
    """Frames in shuffled epochs, as numbered batches: a second stream beside the data set's."""

    def __init__(self, frames: Frames, batch_atoms: int, seed: list[int]) -> None:
        self.frames, self.seed = frames, seed
        # A frame that is larger than a batch goes alone, so only padding has to allow for it.
        self.atoms, self.slots = batch_atoms, max(batch_atoms // 2, 1)
        self.shape = max(batch_atoms, int(frames.sizes[frames.train].max())), self.slots
        self._first, self._epoch = 0, -1
        self._batches: list[np.ndarray] = []

    def rows(self, number: int) -> np.ndarray:
        if number < self._first:
            self._first, self._epoch, self._batches = 0, -1, []
        while number >= self._first + len(self._batches):
            self._first, self._epoch = self._first + len(self._batches), self._epoch + 1
            rng, rows = np.random.default_rng([*self.seed, self._epoch]), self.frames.train
            if (repeats := self.frames.repeats) is not None:
                rows = np.repeat(rows, (repeats[rows] + rng.random(len(rows))).astype(int))
            order = rng.permutation(rows)
            self._batches = pack(order.tolist(), self.frames.sizes, self.atoms, self.slots)
        return self._batches[number - self._first]
