"""One round of message passing. The native engine repeats it in C++, so change both."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, silu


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


def crystal_means(values: Tensor, weight: Tensor, batch: Tensor, crystals: int) -> Tensor:
    """Each crystal's mean [G, F] of its nodes' values [N, F]."""
    weighted = values * weight.unsqueeze(1)
    return weighted.new_zeros(crystals, values.shape[1]).index_add(0, batch, weighted)


class Block(nn.Module):
    """Updates edges [N, K, edge_width] from their atoms and angles, then atoms [N, width]."""

    def __init__(
        self, width: int, edge_width: int, angle_channels: int, degree: int, cell_mean: bool = True
    ) -> None:
        super().__init__()
        self.receive = nn.Linear(width, edge_width)
        self.send = nn.Linear(width, edge_width, bias=False)
        self.edge_in = nn.Linear(edge_width, edge_width, bias=False)
        self.angle_in = nn.Linear(edge_width, angle_channels, bias=False)
        self.angle_out = nn.Linear(angle_channels * degree, edge_width, bias=False)
        self.edge_hidden = nn.Linear(edge_width, edge_width, bias=False)
        self.edge_out = nn.Linear(edge_width, edge_width, bias=False)
        self.atom_in = nn.Linear(width + edge_width, 2 * width)
        self.state_in = nn.Linear(width, 2 * width, bias=False) if cell_mean else None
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
        hidden = self.atom_in(torch.cat([normal, total], dim=-1))
        if self.state_in is not None:
            # The labels' corrections depend on the whole composition, so an atom sees its crystal.
            state = crystal_means(normal, weight, batch, crystals)
            hidden = hidden + embedding(batch, self.state_in(state))
        return atoms + self.atom_out(silu(hidden)), edges + 0.5 * message
