"""The stream of batches. Each depends on the seed and its number alone, so resuming is exact."""

from collections.abc import Iterator, Mapping
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from eform.data.graph_cache import GraphCache
from eform.data.packing import extend, pack, pad
from eform.data.table import CrystalTable
from eform.network.graph import CrystalGraph
from eform.potential.target import FORMATION_ENERGY, Target
from eform.training.batches.frames import FrameBatches, Frames, frame_arrays
from eform.training.batches.morse import SpringBatches
from eform.training.batches.on_device import ResidentGraphs, batch_indices
from eform.training.batches.repulsion import WallBatches
from eform.training.config.settings import OptimizerSettings, RunSettings
from eform.training.losses.pooling import scaled_labels
from eform.training.run.trainer import leave_signals_to_the_job

Batch = dict[str, Any]
NODE_MULTIPLE = 8  # the CPU kernel takes this many at a time
WALL_STREAM = 99  # clear of the other streams' seeds
SMALLEST_ROOM = 128


def batch_room(sizes: np.ndarray, optimizer: OptimizerSettings) -> int:
    """The nodes of a batch, for training rows with these numbers of nodes."""
    if not optimizer.min_batches:
        return optimizer.batch_nodes
    in_an_epoch = np.minimum(sizes, np.sqrt(optimizer.full_rate_nodes * sizes)).sum()
    return min(optimizer.batch_nodes, max(int(in_an_epoch / optimizer.min_batches), SMALLEST_ROOM))


class FoldData(LightningDataModule):
    """One endless stream of a fold's training rows; the schedule decides when it stops.

    A batch has the rows under `energies`, or under `forces` if their graphs are for forces.
    Beside them it has `springs` and `walls`, if enabled, and frames from each of `others`.
    """

    def __init__(
        self,
        table: CrystalTable,
        graphs: GraphCache,
        rows: np.ndarray,
        settings: RunSettings,
        target: Target = FORMATION_ENERGY,
        others: Mapping[str, Frames] | None = None,
    ) -> None:
        super().__init__()
        self.table, self.graphs, self.rows, self.settings = table, graphs, rows, settings
        self.target = target
        self.room = batch_room(graphs.nodes[rows], settings.optimizer)
        self.nodes = max(self.room, int(graphs.nodes[rows].max()))
        self.slots = self.nodes // 4
        self.resident, self.padded = False, True
        self._on_device: ResidentGraphs | None = None
        self.springs, self.walls = None, None
        self.springs_from = 0  # no batch before this one needs springs
        # Only the search needs the engine here, so a GPU's run has it too, where it builds.
        engine = "torch" if settings.trainer.engine == "torch" else "auto"
        if settings.springs.enabled:
            self.springs = SpringBatches(table, rows, settings.graph, settings.springs, engine)
        if settings.walls.pairs:
            target.require_energy("walls.pairs")
            elements = np.flatnonzero(table.compositions(rows).any(axis=0)).tolist()
            self.walls = WallBatches(elements, settings.walls.pairs, settings.graph, engine)
        self.others = {
            name: FrameBatches(frames, getattr(settings, name).batch_atoms, [settings.seed, stream])
            for stream, (name, frames) in enumerate((others or {}).items(), 3)
        }

    def __getstate__(self) -> dict[str, Any]:
        """What a spawned loader process needs: neither the trainer nor the GPU's copy."""
        return {**vars(self), "trainer": None, "_on_device": None}

    def plan(self) -> Iterator[tuple[np.ndarray, float]]:
        """Every batch's rows, with the number of epochs done before it."""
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
        shape = (self.nodes + -self.nodes % NODE_MULTIPLE, self.slots) if self.padded else None
        arrays = {name: frames.arrays(number, self.padded) for name, frames in self.others.items()}
        batch: Batch = {}
        if self.graphs.forces:
            arrays["forces"] = frame_arrays(self.table, self.graphs, rows, shape)
        else:
            labels = scaled_labels(self.target, self.table, rows)
            nodes, crystals = shape or (int(self.graphs.nodes[rows].sum()), len(rows))
            if self.resident:
                batch["indices"] = batch_indices(self.graphs, rows, labels, nodes, crystals)
            else:
                graph = self.graphs.arrays(rows)
                arrays["energies"] = pad(graph, *shape) if shape else graph
                arrays["energies"] |= {name: extend(one, crystals) for name, one in labels.items()}
        if self.springs and number >= self.springs_from:
            rng = np.random.default_rng([self.settings.seed, 2, number])
            arrays["springs"] = self.springs.draw(rng, self.padded)
        if self.walls:
            rng = np.random.default_rng([self.settings.seed, WALL_STREAM, number])
            arrays["walls"] = self.walls.draw(rng, self.padded)
        graphs = {
            name: CrystalGraph.from_arrays(one, torch.float32) for name, one in arrays.items()
        }
        return batch | graphs

    def train_dataloader(self) -> DataLoader[Batch]:
        assert self.trainer
        ranks, on_gpu = self.trainer.world_size, self.trainer.strategy.root_device.type == "cuda"
        stream = _Stream(self, self.trainer.global_step * ranks + self.trainer.global_rank, ranks)
        self.resident = on_gpu
        workers = self.settings.trainer.workers
        if workers is None:
            workers = min(8, torch.get_num_threads()) if on_gpu else 0
        return DataLoader(
            stream,
            batch_size=None,
            num_workers=workers,
            collate_fn=dict,
            worker_init_fn=leave_signals_to_the_job,
            pin_memory=on_gpu,
        )

    def transfer_batch_to_device(
        self, batch: Batch, device: torch.device, dataloader_idx: int
    ) -> Batch:
        graphs = {name: one for name, one in batch.items() if isinstance(one, CrystalGraph)}
        moved = {name: graph.to(device, non_blocking=True) for name, graph in graphs.items()}
        if "indices" in batch:
            self._on_device = self._on_device or ResidentGraphs(self.graphs, device)
            moved["energies"] = self._on_device.gather(batch["indices"])
        return batch | moved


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
