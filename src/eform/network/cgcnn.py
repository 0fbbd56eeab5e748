"""CGCNN, from torch-geometric's layers. Copy this file to start a network of your own."""

import warnings

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch_geometric.data import Batch
from torch_geometric.nn import CGConv, global_mean_pool


class CGCNN(nn.Module):
    """The crystal graph convolutional network (Xie and Grossman, Phys. Rev. Lett. 120, 145301,
    2018): gated convolutions over each atom's nearest neighbours, and a mean over the crystal.
    """

    def __init__(
        self, cutoff: float = 8.0, max_neighbors: int = 12, layers: int = 3, width: int = 64
    ) -> None:
        super().__init__()
        self.cutoff, self.max_neighbors = cutoff, max_neighbors
        self.elements = nn.Buffer(element_features())
        self.centres = nn.Buffer(torch.arange(0, cutoff + 0.1, 0.2))
        self.embedding = nn.Linear(self.elements.shape[1], width)
        self.convolutions = nn.ModuleList(
            CGConv(width, len(self.centres), batch_norm=True) for _ in range(layers)
        )
        self.head = nn.Sequential(
            nn.Softplus(), nn.Linear(width, 2 * width), nn.Softplus(), nn.Linear(2 * width, 1)
        )

    def forward(self, graph: Batch) -> Tensor:
        distance = graph.edge_vector.norm(dim=1, keepdim=True)
        atoms = self.embedding(self.elements[graph.z])
        # An exponential that underflows is slow, and so is joining two precisions.
        bonds = torch.exp(-((distance - self.centres) / 0.2).square().clamp(max=30)).to(atoms.dtype)
        for convolution in self.convolutions:
            atoms = softplus(convolution(atoms, graph.edge_index, bonds))
        # It predicts for whole crystals, so each atom takes its crystal's value.
        return self.head(global_mean_pool(atoms, graph.batch))[graph.batch, 0]


def element_features() -> Tensor:
    """By atomic number: group, period, block, and five properties in ten bins each, all one-hot."""
    from pymatgen.core import Element

    elements = [Element.from_Z(number) for number in range(1, 104)]
    classes = np.array([[e.group, e.row, "spdf".index(e.block)] for e in elements]).T
    with warnings.catch_warnings(action="ignore"):  # of gaps in pymatgen's tables
        linear = [[e.X, e.atomic_radius, e.electron_affinity] for e in elements]
        wide = [[e.ionization_energy, e.molar_volume] for e in elements]
    values = np.c_[np.array(linear, float), np.log(np.array(wide, float))].T
    bins = [np.floor(9.99 * (v - np.nanmin(v)) / (np.nanmax(v) - np.nanmin(v))) for v in values]
    one_hot = [column[:, None] == np.arange(np.nanmax(column) + 1) for column in (*classes, *bins)]
    return torch.tensor(np.pad(np.hstack(one_hot), ((1, 15), (0, 0))), dtype=torch.float32)
