"""The stream of batches. Each depends on the seed and its number alone, so resuming is exact."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from eform.data.graph_cache import GraphCache
from eform.data.packing import extend, pack, pad
from eform.network.graph import CrystalGraph
from eform.potential.target import FORMATION_ENERGY, Target
from eform.training.batches.frames import FrameBatches, Frames
from eform.training.batches.morse import MorseBatches
from eform.training.batches.on_device import Arrays, OnDeviceGraphs, fits, to_device
from eform.training.batches.repulsion import RepulsionBatches
from eform.training.config.cluster import leave_signals_to_the_job
from eform.training.config.settings import OptimizerSettings, RunSettings
from eform.training.losses.pooling import scaled_labels

Batch = dict[str, Any]
NODE_MULTIPLE = 8  # the CPU kernel takes this many at a time
REPULSION_STREAM = 99  # clear of the other streams' seeds
PREFETCHED = 32  # batches, by each loader process
SMALLEST_ROOM, FEWEST_ROWS = 128, 16  # down to which `min_batches` shrinks a batch


def batch_room(sizes: np.ndarray, optimizer: OptimizerSettings) -> int:
    """The nodes of a batch, for training rows with these numbers of nodes."""
    if not optimizer.min_batches:
        return optimizer.batch_nodes
    in_an_epoch = np.minimum(sizes, np.sqrt(optimizer.full_rate_nodes * sizes)).sum()
    return min(optimizer.batch_nodes, max(int(in_an_epoch / optimizer.min_batches), SMALLEST_ROOM))


class Part(NamedTuple):
    """The rows behind one of a batch's graphs. `arrays` takes some, and a shape to pad to."""

    arrays: Callable[..., Arrays]
    rows: np.ndarray
    sizes: np.ndarray
    shape: tuple[int, int]


class FoldData(LightningDataModule):
    """One endless stream of a fold's training rows; the schedule decides when it stops.

    A batch has the rows under `energies`, or under `forces` if their graphs are for forces.
    Beside them it has `springs` and `walls`, if enabled, and frames from each of `sources`.
    """

    def __init__(
        self,
        own: Frames,
        settings: RunSettings,
        target: Target = FORMATION_ENERGY,
        sources: Mapping[str, Frames] | None = None,
        elements: Sequence[int] = (),
    ) -> None:
        super().__init__()
        assert own.cache
        self.own, self.graphs, self.rows = own, own.cache, own.train
        self.settings = settings
        self.room = batch_room(self.graphs.nodes[self.rows], settings.optimizer)
        self.nodes = max(self.room, int(self.graphs.nodes[self.rows].max()))
        self.slots = self.nodes // 4
        self.padded = True
        self._on_device: dict[str, OnDeviceGraphs | None] = {}
        self.morse, self.repulsion = None, None
        self.morse_from = 0  # no batch before this one needs the Morse model
        if settings.springs.enabled:
            self.morse = MorseBatches(own.table, own.train, own.graph, settings.springs)
        if settings.walls.pairs:
            self.repulsion = RepulsionBatches(elements, settings.walls.pairs, own.graph)
        self.sources = {
            name: FrameBatches((sources or {})[name], terms.batch_atoms, [settings.seed, stream])
            for stream, (name, terms) in enumerate(settings.frame_sources.items(), 3)
        }
        self.parts = {
            name: Part(one.frames.arrays, one.frames.train, one.frames.sizes, one.shape)
            for name, one in self.sources.items()
        }
        self.own_name = "forces" if self.graphs.forces else "energies"
        self.parts[self.own_name] = Part(
            own.arrays if self.graphs.forces else partial(_with_labels, own, target),
            self.rows,
            self.graphs.nodes,
            (self.nodes + -self.nodes % NODE_MULTIPLE, self.slots),
        )

    def __getstate__(self) -> dict[str, Any]:
        """What a spawned loader process needs: neither the trainer nor the GPU's copy."""
        return {**vars(self), "trainer": None, "_on_device": dict.fromkeys(self._on_device)}

    def plan(self) -> Iterator[tuple[np.ndarray, float]]:
        """Every batch's rows, with the number of epochs done before it."""
        return self._packed() if isinstance(self.graphs, GraphCache) else self._even()

    def _even(self) -> Iterator[tuple[np.ndarray, float]]:
        """Another network gets every row in each epoch, and no small batch to upset its norms."""
        optimizer, rows = self.settings.optimizer, self.rows
        size = optimizer.batch_crystals or optimizer.batch_nodes / self.graphs.nodes[rows].mean()
        parts = max(
            round(len(rows) / size), min(optimizer.min_batches, len(rows) // FEWEST_ROWS), 1
        )
        for epoch in count():
            order = np.random.default_rng([self.settings.seed, 1, epoch]).permutation(rows)
            for index, part in enumerate(batches := np.array_split(order, min(parts, len(rows)))):
                yield part, epoch + index / len(batches)

    def _packed(self) -> Iterator[tuple[np.ndarray, float]]:
        sizes = self.graphs.nodes
        rate = np.sqrt(self.settings.optimizer.full_rate_nodes / sizes[self.rows])
        phase = np.random.default_rng([self.settings.seed, 0]).random(len(self.rows))
        for epoch in count():
            # Large crystals cost the most, so they take turns to sit an epoch out.
            due = np.floor(phase + (epoch + 1) * rate) > np.floor(phase + epoch * rate)
            order = np.random.default_rng([self.settings.seed, 1, epoch]).permutation(
                self.rows[due]
            )
            # One large frame must not make every batch of frames large.
            room = self.room if self.graphs.forces else self.nodes
            batches = pack(order.tolist(), sizes, room, self.slots)
            for index, rows in enumerate(batches):
                yield rows, epoch + index / len(batches)

    def batch(self, number: int, rows: np.ndarray) -> Batch:
        """Each graph's arrays or, if its rows are on the device, only their numbers."""
        due = {name: frames.rows(number) for name, frames in self.sources.items()}
        batch: Batch = due | {self.own_name: rows}
        for name, part in self.parts.items():
            if name not in self._on_device:
                batch[name] = part.arrays(batch[name], part.shape if self.padded else None)
        if self.morse and number >= self.morse_from:
            rng = np.random.default_rng([self.settings.seed, 2, number])
            batch["springs"] = self.morse.draw(rng, self.padded)
        if self.repulsion:
            rng = np.random.default_rng([self.settings.seed, REPULSION_STREAM, number])
            batch["walls"] = self.repulsion.draw(rng, self.padded)
        return batch

    def keep_on(self, device: torch.device, name: str) -> None:
        self._on_device[name] = OnDeviceGraphs(*self.parts[name][:3], device)

    def train_dataloader(self) -> DataLoader[Batch]:
        assert self.trainer
        ranks, device = self.trainer.world_size, self.trainer.strategy.root_device
        stream = _Stream(self, self.trainer.global_step * ranks + self.trainer.global_rank, ranks)
        on_gpu = device.type == "cuda"
        for name, part in self.parts.items() if on_gpu and self.padded else ():
            if fits(int(part.sizes[part.rows].sum()), self.own.graph.neighbors, device):
                self.keep_on(device, name)
        workers = self.settings.trainer.workers
        if workers is None:
            most = 2 if len(self._on_device) == len(self.parts) else 8
            workers = min(most, torch.get_num_threads()) if on_gpu else 0
        return DataLoader(
            stream,
            batch_size=None,
            num_workers=workers,
            collate_fn=dict,
            worker_init_fn=leave_signals_to_the_job,
            # Shuffling for a new epoch takes as long as many steps.
            prefetch_factor=PREFETCHED if workers and self._on_device else None,
        )

    def transfer_batch_to_device(
        self, batch: Batch, device: torch.device, dataloader_idx: int
    ) -> Batch:
        graphs = {}
        for name, given in batch.items():
            if kept := self._on_device.get(name):
                graphs[name] = kept.gather(given, *self.parts[name].shape)
            elif isinstance(given, dict):
                tensors = {key: to_device(array, device) for key, array in given.items()}
                graphs[name] = CrystalGraph(num_nodes=len(given["numbers"]), **tensors)
        return batch | graphs


def _with_labels(
    own: Frames, target: Target, rows: np.ndarray, shape: tuple[int, int] | None = None
) -> Arrays:
    assert own.cache
    graph, labels = own.cache.arrays(rows), scaled_labels(target, own.table, rows)
    if not shape:
        return graph | labels
    return pad(graph, *shape) | {name: extend(one, shape[1]) for name, one in labels.items()}


class _Stream(IterableDataset[Batch]):
    """Batches `first`, `first + ranks`, ..., dealt out to the loader's workers in turn."""

    def __init__(self, data: FoldData, first: int, ranks: int) -> None:
        self.data, self.first, self.ranks = data, first, ranks

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        offset, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        first, stride = self.first + offset * self.ranks, workers * self.ranks
        for number, (rows, epochs) in islice(enumerate(self.data.plan()), first, None, stride):
            yield {**self.data.batch(number, rows), "epochs": epochs}
