"""The network: atomic energies from a crystal graph."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from ase.data import covalent_radii
from torch import Tensor, nn
from torch.nn.functional import embedding, silu

from eform.errors import InputError
from eform.network import bases
from eform.network.block import Block, Layout, crystal_means
from eform.structure.record import MAX_ATOMIC_NUMBER

if TYPE_CHECKING:  # torch-geometric takes seconds to import
    from eform.network.graph import CrystalGraph

FADE = 0.25  # keeps a sum over edges near the size of one
CORE_REACH = 0.65  # of the sum of covalent radii: shorter than real bonds
CORE_STRENGTH = 100.0  # eV


@dataclass(frozen=True)
class NetworkSettings:
    blocks: int = 4
    width: int = 160
    edge_width: int = 64
    angle_channels: int = 8
    degree: int = 4
    cell_mean: bool = True

    def __post_init__(self) -> None:
        if min(self.blocks, self.width, self.edge_width, self.angle_channels, self.degree) < 1:
            raise InputError("the network's depth, widths and degree must be positive")


def network_inputs(graph: "CrystalGraph") -> tuple[Tensor, ...]:
    """The graph as `Network.forward` takes it; plain tensors compile best."""
    return graph.vector, graph.radius, graph.numbers, graph.sender, graph.weight, graph.batch


class Network(nn.Module):
    kind = "eform"

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.settings = settings
        width, elements = settings.width, MAX_ATOMIC_NUMBER + 1
        self.table = nn.Buffer(bases.periodic_table(), persistent=False)
        self.core_radii = nn.Buffer(torch.tensor(CORE_REACH * covalent_radii).float())
        self.element_embedding = nn.Parameter(0.3 * torch.randn(elements, width))
        self.table_embedding = nn.Parameter(0.3 * torch.randn(self.table.shape[1], width))
        self.radius_embedding = nn.Linear(bases.RADIAL_SIZE, width, bias=False)
        self.edge_embedding = nn.Linear(bases.RADIAL_SIZE, settings.edge_width, bias=False)
        nn.init.normal_(self.edge_embedding.weight, std=0.2)
        self.blocks = nn.ModuleList(
            Block(
                width,
                settings.edge_width,
                settings.angle_channels,
                settings.degree,
                settings.cell_mean,
            )
            for _ in range(settings.blocks)
        )
        self.readout_hidden = nn.Linear(width, width)
        self.readout = nn.Parameter(torch.zeros(width))
        self.offsets = nn.Parameter(torch.zeros(elements))

    def forward(
        self,
        vector: Tensor,
        radius: Tensor,
        numbers: Tensor,
        sender: Tensor,
        weight: Tensor,
        batch: Tensor,
        crystals: int,
    ) -> Tensor:
        """Each node's atomic energy in eV, [N]. See `CrystalGraph` for the arguments."""
        distance = vector.square().sum(dim=-1).sqrt()
        envelope = bases.envelope(distance, radius.unsqueeze(1))
        fade = FADE * envelope
        with torch.autocast(vector.device.type, enabled=False):
            elements = self.element_embedding + self.table @ self.table_embedding
        by_radius = self.radius_embedding(bases.gaussians(radius, 0.3))
        atoms = embedding(numbers, elements) + 0.3 * by_radius
        edges = self.edge_embedding(2 * bases.gaussians(distance, 0.11))
        angles = bases.angle_kernel(vector / distance.unsqueeze(-1), fade, self.settings.degree)
        layout = Layout(sender, weight, batch, crystals, fade, angles.to(edges.dtype))
        for block in self.blocks:
            atoms, edges = block(atoms, edges, layout)
        with torch.autocast(vector.device.type, enabled=False):
            learned = (silu(self.readout_hidden(atoms)) * self.readout).sum(dim=-1)
            core = self._core(distance, envelope, numbers, sender)
            energies = learned + self.offsets[numbers] + core
        # Padding feels its crystal's state, so it must not add to the forces.
        return torch.where(weight > 0, energies, 0)

    def _core(self, distance: Tensor, envelope: Tensor, numbers: Tensor, sender: Tensor) -> Tensor:
        """A fixed repulsion at distances that no training structure has. Zero radii turn it off."""
        radii = self.core_radii[numbers]
        closeness = distance / (radii.unsqueeze(1) + radii[sender]).clamp(min=1e-6)
        return CORE_STRENGTH * ((1 - closeness).relu() ** 3 / closeness * envelope).sum(dim=1)


def energy_per_atom(atomic: Tensor, graph: "CrystalGraph") -> Tensor:
    """Each crystal's mean atomic energy, [G]."""
    return crystal_means(atomic.unsqueeze(1), graph.weight, graph.batch, len(graph.nodes))[:, 0]
