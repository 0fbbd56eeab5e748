"""A network's weights as `source/weights.h` reads them: in one row, with zeros to whole vectors."""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from eform.native.library import Shape
from eform.network.bases import RADIAL_SIZE
from eform.network.block import Block
from eform.network.eform import Network, NetworkSettings

WIDEST_VECTOR, CHANNEL_VECTOR, ELEMENT_ROWS = 16, 8, 128


def shape_of(settings: NetworkSettings, bf16: bool = False) -> Shape:
    return Shape(
        settings.blocks,
        settings.width,
        settings.width + -settings.width % WIDEST_VECTOR,
        settings.edge_width + -settings.edge_width % WIDEST_VECTOR,
        settings.angle_channels + -settings.angle_channels % CHANNEL_VECTOR,
        settings.degree,
        settings.cell_mean,
        bf16,
    )


def joined_weights(network: Network) -> Tensor:
    """Autograd carries this row's gradient back to the network's own weights."""
    settings, shape = network.settings, shape_of(network.settings)
    atom, edge, hidden = shape.width, shape.edge_width, 2 * shape.width
    parts = [
        _padded(
            network.element_embedding + network.table @ network.table_embedding, ELEMENT_ROWS, atom
        ),
        _padded(network.radius_embedding.weight, atom, RADIAL_SIZE),
        _padded(network.edge_embedding.weight, edge, RADIAL_SIZE),
        _padded(network.readout_hidden.weight, atom, atom),
        _padded(network.readout_hidden.bias, atom),
        _padded(network.readout, atom),
        _padded(network.offsets, ELEMENT_ROWS),
        _padded(network.core_radii, ELEMENT_ROWS),
    ]
    for block in cast(Iterable[Block], network.blocks):
        by_degree = block.angle_out.weight.unflatten(1, (settings.degree, -1))
        from_atom, from_total = block.atom_in.weight.split([settings.width, settings.edge_width], 1)
        parts += [
            _padded(block.receive.weight, edge, atom),
            _padded(block.receive.bias, edge),
            _padded(block.send.weight, edge, atom),
            _padded(block.edge_in.weight, edge, edge),
            _padded(block.angle_in.weight, shape.channels, edge),
            _padded(by_degree, edge, settings.degree, shape.channels),
            _padded(block.edge_hidden.weight, edge, edge),
            _padded(block.edge_out.weight, edge, edge),
            _padded(from_atom, hidden, atom),
            _padded(from_total, hidden, edge),
            _padded(block.atom_in.bias, hidden),
            _padded(block.atom_out.weight, atom, hidden),
        ]
        if block.state_in is not None:
            parts.append(_padded(block.state_in.weight, hidden, atom))
    return torch.cat(parts).float()


def _padded(weight: Tensor, *sizes: int) -> Tensor:
    if weight.shape != sizes:
        extra = [(0, size - own) for size, own in zip(sizes, weight.shape, strict=True)]
        weight = pad(weight, sum(reversed(extra), ()))
    return weight.flatten()
