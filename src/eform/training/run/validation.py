"""Quick predictions from cached graphs, for the validation curve and for fitting offsets."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from eform.data.graph_cache import GraphCache
from eform.data.packing import pack
from eform.data.table import CrystalTable
from eform.network.eform import energy_per_atom
from eform.network.graph import CrystalGraph
from eform.potential.file import Model
from eform.potential.target import Target
from eform.training.batches.frames import Frames, frame_arrays
from eform.training.config.settings import RunSettings
from eform.training.losses.pooling import pooled
from eform.training.passes import Passes


def in_batches(graphs: GraphCache, rows: np.ndarray, device: torch.device) -> Iterator[np.ndarray]:
    """Places in `rows`, in batches that suit the device."""
    size = 512 if device.type == "cpu" else 16_384
    yield from pack(range(len(rows)), graphs.nodes[rows], size, size)


def supported(model: Model, table: CrystalTable, rows: np.ndarray) -> np.ndarray:
    """A mask of the rows whose elements the model knows."""
    return np.asarray(~np.delete(table.compositions(rows), model.elements, axis=1).any(axis=1))


class Probe:
    """A model's networks as they are at each call, in fp32 and with no padding."""

    def __init__(self, model: Model, settings: RunSettings) -> None:
        self.network = model.network
        self.passes = [Passes(network, settings, False, False) for network in model.networks]

    @torch.no_grad()
    def values(
        self, target: Target, table: CrystalTable, graphs: GraphCache, rows: np.ndarray
    ) -> np.ndarray:
        """From orbit graphs, these are exact for exactly symmetric cells."""
        device, sizes = self.network.offsets.device, table.sizes[rows]
        sharpness = target.sharpness if target.pooling == "learnt" else None
        values = np.zeros(len(rows))
        for members in in_batches(graphs, rows, device):
            graph = CrystalGraph.from_arrays(graphs.arrays(rows[members]), torch.float32).to(device)
            for passes in self.passes:
                means = pooled(passes.energies(graph), graph, sharpness).cpu().double().numpy()
                values[members] += target.values(means, sizes[members]) / len(self.passes)
        return values

    @torch.no_grad()
    def frame_errors(self, frames: Frames) -> dict[str, float]:
        """MAEs of the held-out frames: energies in eV/atom, and force components in eV/Å.

        Hot frames rule the mean force error, so the median over frames stands beside it.
        """
        device, rows = self.network.offsets.device, frames.held_out
        energy, force, by_frame = [], [], []
        for members in in_batches(frames.graphs, rows, device):
            arrays = frame_arrays(frames.table, frames.graphs, rows[members])
            graph = CrystalGraph.from_arrays(arrays, torch.float32).to(device)
            responses = [passes.respond(graph) for passes in self.passes]
            energies = torch.stack([one.energies for one in responses]).mean(dim=0)
            forces = torch.stack([one.forces for one in responses]).mean(dim=0)
            energy.append((energy_per_atom(energies, graph) - graph.label).abs())
            force.append((forces - graph.forces).abs().mean(dim=1))
            by_frame.append(energy_per_atom(force[-1], graph))
        errors = {
            "mae": torch.cat(energy).nanmean(),
            "force_mae": torch.cat(force).nanmean(),
            "force_median": torch.cat(by_frame).nanmedian(),
        }
        return {name: error.item() for name, error in errors.items() if error.isfinite()}


class Validation:
    """The errors on a run's validation rows, and on the teacher's held-out frames."""

    def __init__(
        self, model: Model, settings: RunSettings, own: Frames, teacher: Frames | None
    ) -> None:
        self.probe, self.teacher = Probe(model, settings), teacher
        self.own = replace(own, held_out=own.held_out[supported(model, own.table, own.held_out)])
        self.has_rows = any(len(frames.held_out) for frames in (self.own, teacher) if frames)

    def errors(self, target: Target) -> dict[str, float]:
        own, rows, errors = self.own, self.own.held_out, {}
        if len(rows) and own.graphs.forces:
            errors = {f"val_{name}": one for name, one in self.probe.frame_errors(own).items()}
        elif len(rows):
            values = self.probe.values(target, own.table, own.graphs, rows)
            errors = {"val_mae": float(np.abs(values - own.table.labels[rows]).mean())}
        if self.teacher and len(self.teacher.held_out):
            found = self.probe.frame_errors(self.teacher)
            errors |= {f"val_teacher_{name}": one for name, one in found.items()}
        return errors
