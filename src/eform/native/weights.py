"""A network's weights as `source/weights.h` reads them: in one row, with zeros to whole vectors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from eform.native.library import Shape

NOBLE_GASES = (0, 2, 10, 18, 36, 54, 86, 118)


def shape_of(network: Mapping[str, Any]) -> Shape:
    width, edge, channels = (network[name] for name in ("width", "edge_width", "angle_channels"))
    padded = (width + -width % 16, edge + -edge % 16, channels + -channels % 8)
    return Shape(network["blocks"], width, *padded, network["degree"], network.get("cell_mean", 1))


def joined_weights(weights: Mapping[str, np.ndarray], shape: Shape) -> np.ndarray:
    atom, edge, hidden = shape.width, shape.edge_width, 2 * shape.width
    parts = [
        (weights["element_embedding"] + _table() @ weights["table_embedding"], 128, atom),
        (weights["radius_embedding.weight"], atom, 32),
        (weights["edge_embedding.weight"], edge, 32),
        (weights["readout_hidden.weight"], atom, atom),
        (weights["readout_hidden.bias"], atom),
        (weights["readout"], atom),
        (weights["offsets"], 128),
        (weights["core_radii"], 128),
    ]
    for index in range(shape.blocks):
        prefix = f"blocks.{index}."
        own = {name.removeprefix(prefix): one for name, one in weights.items()}
        by_degree = own["angle_out.weight"].reshape(len(own["angle_out.weight"]), shape.degree, -1)
        parts += [
            (own["receive.weight"], edge, atom),
            (own["receive.bias"], edge),
            (own["send.weight"], edge, atom),
            (own["edge_in.weight"], edge, edge),
            (own["angle_in.weight"], shape.channels, edge),
            (by_degree, edge, shape.degree, shape.channels),
            (own["edge_hidden.weight"], edge, edge),
            (own["edge_out.weight"], edge, edge),
            (own["atom_in.weight"][:, : shape.unpadded_width], hidden, atom),
            (own["atom_in.weight"][:, shape.unpadded_width :], hidden, edge),
            (own["atom_in.bias"], hidden),
            (own["atom_out.weight"], atom, hidden),
        ]
        if shape.cell_mean:
            parts.append((own["state_in.weight"], hidden, atom))
    return np.concatenate([_padded(*part) for part in parts])


def _padded(weight: Any, *sizes: Any) -> np.ndarray:
    padded = np.zeros(sizes, np.float32)
    padded[tuple(map(slice, weight.shape))] = weight
    return padded.ravel()


def _table() -> np.ndarray:
    table = np.zeros((119, 39), np.float32)
    for period in range(7):
        first, last = NOBLE_GASES[period] + 1, NOBLE_GASES[period + 1]
        for number in range(first, last + 1):
            s_block = number - first < 2 and number != 2
            table[number, [period, 7 + (number - first if s_block else 31 - last + number)]] = 1
    return table
