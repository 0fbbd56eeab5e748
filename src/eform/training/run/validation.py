"""Quick predictions of the networks in training, for the validation curves and the energy zeros."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from eform.data.packing import pack
from eform.network.adapter import Adapter
from eform.network.eform import energy_per_atom
from eform.network.graph import CrystalGraph
from eform.potential.target import Target
from eform.training.batches.frames import Frames
from eform.training.config.settings import RunSettings
from eform.training.eform_network.passes import passes_of
from eform.training.losses.pooling import pooled
from eform.training.module import TrainingModule
from eform.training.other_network import adapter_passes


class Probe:
    """The networks as they are at each call, in fp32 and with no padding."""

    def __init__(self, networks: Sequence[Any], settings: RunSettings) -> None:
        self.network = networks[0]
        self.passes = [
            adapter_passes(one, learning=False)
            if isinstance(one, Adapter)
            else passes_of(one, settings.trainer)
            for one in networks
        ]

    @torch.no_grad()
    def values(self, target: Target, frames: Frames, rows: np.ndarray) -> np.ndarray:
        """From orbit graphs, these are exact for exactly symmetric cells."""
        sharpness = target.sharpness if target.pooling == "learnt" else None
        values, sizes = np.zeros(len(rows)), frames.sizes[rows]
        for places, graph in self._graphs(frames, rows):
            for passes in self.passes:
                means = pooled(passes.energies(graph), graph, sharpness).cpu().double().numpy()
                values[places] += target.values(means, sizes[places]) / len(self.passes)
        return values

    @torch.no_grad()
    def frame_errors(self, frames: Frames, zero: torch.Tensor) -> dict[str, float]:
        """MAEs of the held-out frames: energies in eV/atom, and force components in eV/Å.

        Hot frames rule the mean force error, so the median over frames stands beside it.
        """
        energy, force, by_frame = [], [], []
        for _, graph in self._graphs(frames, frames.held_out):
            outputs = [passes.with_forces([graph])[0] for passes in self.passes]
            energies = torch.stack([one.energies for one in outputs]).mean(dim=0)
            forces = torch.stack([one.forces for one in outputs]).mean(dim=0)
            values = energy_per_atom(energies + zero[graph.numbers], graph)
            energy.append((values - graph.label).abs())
            force.append((forces - graph.forces).abs().mean(dim=1))
            by_frame.append(energy_per_atom(force[-1], graph))
        if not energy:
            return {}
        errors = {
            "mae": torch.cat(energy).nanmean(),
            "force_mae": torch.cat(force).nanmean(),
            "force_median": torch.cat(by_frame).nanmedian(),
        }
        return {name: error.item() for name, error in errors.items() if error.isfinite()}

    def _graphs(
        self, frames: Frames, rows: np.ndarray
    ) -> Iterator[tuple[np.ndarray, CrystalGraph]]:
        device, cache = next(self.network.parameters()).device, frames.cache
        size = 512 if device.type == "cpu" else 8192
        nodes = cache.nodes if cache else frames.sizes
        arrays = cache.arrays if cache and not cache.forces else frames.arrays
        for places in pack(range(len(rows)), nodes[rows], size, size):
            yield places, CrystalGraph.from_arrays(arrays(rows[places]), torch.float32).to(device)


class Validation:
    """The errors on a run's validation rows, and on each source's held-out frames."""

    def __init__(
        self, probe: Probe, module: TrainingModule, own: Frames, sources: Mapping[str, Frames]
    ) -> None:
        self.probe, self.module, self.own, self.sources = probe, module, own, sources

    def __call__(self) -> dict[str, float]:
        own, rows, errors = self.own, self.own.held_out, {}
        if own.cache and own.cache.forces:
            errors = self.probe.frame_errors(own, self.module.zero("forces"))
        elif len(rows):
            values = self.probe.values(self.module.target, own, rows)
            errors = {"mae": float(np.abs(values - own.table.labels[rows]).mean())}
        for source, frames in self.sources.items():
            found = self.probe.frame_errors(frames, self.module.zero(source))
            errors |= {f"{source}_{name}": error for name, error in found.items()}
        return {f"val_{name}": error for name, error in errors.items()}
