"""One round of message passing. `training/fused` repeats it in C++, so change both."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, silu
from torch_geometric.nn import global_add_pool


class Layout(NamedTuple):
    """What all blocks share: `CrystalGraph`'s arrays, the envelope [N, K] and the angle kernel."""

    sender: Tensor
    weight: Tensor
    batch: Tensor
    crystals: int
    fade: Tensor
    angles: Tensor


def normalise(features: Tensor) -> Tensor:
    return features * torch.rsqrt(features.square().mean(dim=-1, keepdim=True) + 1e-6)


class Block(nn.Module):
    """Updates edges [N, K, edge_width] from their atoms and angles, then atoms [N, width]."""

    def __init__(self, width: int, edge_width: int, angle_channels: int, degree: int) -> None:
        super().__init__()
        self.receive = nn.Linear(width, edge_width)
        self.send = nn.Linear(width, edge_width, bias=False)
        self.edge_in = nn.Linear(edge_width, edge_width, bias=False)
        self.angle_in = nn.Linear(edge_width, angle_channels, bias=False)
        self.angle_out = nn.Linear(angle_channels * degree, edge_width, bias=False)
        self.edge_hidden = nn.Linear(edge_width, edge_width, bias=False)
        self.edge_out = nn.Linear(edge_width, edge_width, bias=False)
        self.atom_in = nn.Linear(width + edge_width, 2 * width)
        self.state_in = nn.Linear(width, 2 * width, bias=False)
        self.atom_out = nn.Linear(2 * width, width, bias=False)
        for layer in (
            self.receive,
            self.send,
            self.edge_in,
            self.angle_in,
            self.edge_hidden,
            self.edge_out,
        ):
            nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
        nn.init.zeros_(self.atom_out.weight)

    def forward(self, atoms: Tensor, edges: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
        sender, weight, batch, crystals, fade, angles = layout
        normal = normalise(atoms)
        sent = embedding(sender, self.send(normal))
        first = silu(self.edge_in(edges) + self.receive(normal).unsqueeze(1) + sent)
        invariants = torch.bmm(angles, self.angle_in(first)).reshape(*sender.shape, -1)
        message = self.edge_out(silu(self.edge_hidden(first) + self.angle_out(invariants)))
        total = (silu(message) * fade.unsqueeze(-1)).sum(dim=1)
        # The labels' corrections depend on the whole composition, so each atom sees its crystal.
        state = global_add_pool(normal * weight.unsqueeze(1), batch, crystals)
        hidden = self.atom_in(torch.cat([normal, total], dim=-1))
        hidden = hidden + embedding(batch, self.state_in(state))
        return atoms + self.atom_out(silu(hidden)), edges + 0.5 * message
