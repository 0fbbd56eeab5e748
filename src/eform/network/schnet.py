"""SchNet, from torch-geometric's layers. Copy this file to start a network of your own."""

from torch import Tensor, nn
from torch_geometric.data import Batch
from torch_geometric.nn.models.schnet import GaussianSmearing, InteractionBlock, ShiftedSoftplus


class SchNet(nn.Module):
    """SchNet (Schütt et al., J. Chem. Phys. 148, 241722, 2018): continuous-filter convolutions
    over all pairs within a smooth cutoff, and a value for each atom.
    """

    def __init__(
        self, cutoff: float = 5.0, layers: int = 4, width: int = 128, gaussians: int = 25
    ) -> None:
        super().__init__()
        self.cutoff = cutoff
        self.embedding = nn.Embedding(119, width)
        self.basis = GaussianSmearing(0.0, cutoff, gaussians)
        self.interactions = nn.ModuleList(
            InteractionBlock(width, gaussians, width, cutoff) for _ in range(layers)
        )
        self.head = nn.Sequential(
            nn.Linear(width, width // 2), ShiftedSoftplus(), nn.Linear(width // 2, 1)
        )

    def forward(self, graph: Batch) -> Tensor:
        distance = graph.edge_vector.norm(dim=1)
        atoms, bonds = self.embedding(graph.z), self.basis(distance)
        for interaction in self.interactions:
            atoms = atoms + interaction(atoms, graph.edge_index, distance, bonds)
        return self.head(atoms)[:, 0]
