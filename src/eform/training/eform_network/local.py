"""A local network, made from one whose atoms see the mean over their cell."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from eform.network.block import Block
from eform.network.eform import Network, network_inputs
from eform.network.graph import CrystalGraph

RIDGE = 1e-3  # of the features' mean square


@torch.no_grad()
def without_cell_mean(network: Network, graphs: Iterable[CrystalGraph]) -> Network:
    """Replace what each block takes from the cell by its best linear guess from the atom itself."""
    blocks = [block for block in network.blocks if isinstance(block, Block)]
    seen: dict[nn.Module, tuple[Tensor, Tensor]] = {}
    normal: list[Any] = [0] * len(blocks)
    cross: list[Any] = [0] * len(blocks)

    def keep(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        seen[layer] = inputs[0], output

    layers = [(block.atom_in, block.get_submodule("state_in")) for block in blocks]
    with ExitStack() as hooks:
        for layer in (layer for pair in layers for layer in pair):
            hooks.enter_context(layer.register_forward_hook(keep))
        for graph in graphs:
            network(*network_inputs(graph), len(graph.nodes))
            for index, (atom_in, state_in) in enumerate(layers):
                own = nn.functional.pad(seen[atom_in][0], (0, 1), value=1.0).double()
                weighted = own.T * graph.weight
                normal[index] += weighted @ own
                cross[index] += weighted @ seen[state_in][1][graph.batch].double()

    local = Network(replace(network.settings, cell_mean=False))
    weights = {name: one for name, one in network.state_dict().items() if "state_in" not in name}
    for index, (gram, moments) in enumerate(zip(normal, cross, strict=True)):
        ridge = RIDGE * gram.diagonal().mean() * torch.eye(len(gram))
        guess = torch.linalg.solve(gram + ridge, moments).T.float()
        for name, part in (("weight", guess[:, :-1]), ("bias", guess[:, -1])):
            key = f"blocks.{index}.atom_in.{name}"
            weights[key] = weights[key] + part
    local.load_state_dict(weights)
    return local
