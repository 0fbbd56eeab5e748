"""The model for TorchSim, which relaxes and simulates many structures at once on one device."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_sim.models.interface import ModelInterface
from torch_sim.neighbors import torchsim_nl

from eform.errors import require
from eform.network.device_graph import graph_from_pairs
from eform.network.forces import energy_forces_virial
from eform.network.graph import CrystalGraph
from eform.potential.domain import OutOfDomainWarning
from eform.potential.file import ModelPath
from eform.potential.predictor import load
from eform.potential.scales import element_offsets
from eform.structure.checks import MIN_DISTANCE, check_elements, check_geometry
from eform.structure.open_axes import check_open_axes
from eform.structure.record import Crystal

FIRST_CUTOFF, CUTOFF_STEP = 4.5, 0.7  # Å


class EformModel(ModelInterface):
    """`model` and `scale` are as for `eform.Calculator`, whose numbers it gives."""

    def __init__(
        self,
        model: ModelPath | Iterable[ModelPath] = None,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
        *,
        scale: str | None = None,
    ) -> None:
        super().__init__()
        self.predictor = load(model, str(device), str(dtype).removeprefix("torch."), "torch")
        self.predictor.model.require_own_network("TorchSim")
        self.predictor.require_forces("TorchSim")
        self.scale = self.predictor.scale_for(scale or self.predictor.model.calculator_scale)
        engines: list[Any] = [member.engine for member in self.predictor.members]
        self.networks: Any = torch.nn.ModuleList(engine.network for engine in engines)
        self._device, self._dtype = torch.device(device), dtype
        self._compute_forces = self._compute_stress = True
        self._memory_scales_with = "n_atoms"  # each has the same number of edges
        self._cutoff, self._composition = FIRST_CUTOFF, torch.empty(0)

    def forward(self, state: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Energies [systems] in eV, forces [atoms, 3] in eV/Å, stress [systems, 3, 3] in eV/Å³."""
        numbers, batch = (
            one.to(self.device, torch.long) for one in (state.atomic_numbers, state.system_idx)
        )
        positions, cells = (
            one.detach().to(self.device, self.dtype)
            for one in (state.positions, state.row_vector_cell)
        )
        pbc = state.pbc.to(self.device).expand(len(cells), 3)
        composition = torch.stack([numbers, batch])
        if not torch.equal(composition, self._composition.to(composition)):
            self._offsets = self._admit(numbers, batch, positions, cells, pbc)
            self._cutoff, self._composition = FIRST_CUTOFF, composition
        graph = self._graph(numbers, batch, positions, cells, pbc)
        members = [energy_forces_virial(network, graph) for network in self.networks]
        energies, forces, virial = (
            torch.stack(one).mean(dim=0) for one in zip(*members, strict=True)
        )
        volume = cells.det().abs()[:, None, None]
        return {
            "energy": self._offsets.index_add(0, batch, energies.double()).to(self.dtype),
            "forces": forces,
            "stress": torch.where(volume > 0, virial / volume, 0),
        }

    def _admit(self, numbers: Tensor, batch: Tensor, *geometry: Tensor) -> Tensor:
        """Check each structure of a new batch, and find the constant that its scale adds."""
        positions, cells, pbc = (one.cpu().numpy() for one in geometry)
        predictor, offsets = self.predictor, []
        ends = torch.bincount(batch).cumsum(0).tolist()[:-1]
        for own, where, cell, periodic in zip(
            np.split(numbers.cpu().numpy(), ends),
            np.split(positions, ends),
            cells,
            pbc,
            strict=True,
        ):
            check_geometry(
                crystal := Crystal(own, where.astype(float), cell.astype(float), periodic)
            )
            check_elements(crystal, predictor.model.elements)
            check_open_axes(crystal)
            for note in predictor.notes(crystal):
                warnings.warn(note, OutOfDomainWarning, stacklevel=1)
            offsets.append(element_offsets(own, predictor.target.scale, self.scale)[own].sum())
            for member in predictor.members:
                if member.reference_energies is not None:
                    offsets[-1] += member.reference_energies[own].sum() / len(predictor.members)
        return torch.tensor(offsets, device=self.device, dtype=torch.float64)  # for large cells

    def _graph(
        self, numbers: Tensor, batch: Tensor, positions: Tensor, cells: Tensor, pbc: Tensor
    ) -> CrystalGraph:
        """The cutoff grows until it holds every atom's neighbours, and is kept for later steps."""
        settings = self.predictor.model.graph
        farthest = settings.max_radius + settings.shell_width
        while True:
            (receiver, sender), system, shifts = torchsim_nl(
                positions, cells, pbc, self._cutoff, batch
            )
            receiver, sender = receiver.long(), sender.long()
            vector = positions[sender] - positions[receiver]
            vector += (shifts.to(self.dtype).unsqueeze(1) @ cells[system.long()]).squeeze(1)
            distance = vector.norm(dim=1)
            require(not (distance < MIN_DISTANCE).any(), "two atoms overlap")
            inside = receiver[distance < self._cutoff - settings.shell_width]
            fewest = torch.bincount(inside, minlength=len(numbers)).min()
            if self._cutoff >= farthest or fewest > settings.neighbors:
                return graph_from_pairs(numbers, batch, receiver, sender, vector, settings)
            self._cutoff = min(self._cutoff + CUTOFF_STEP, farthest)
