"""Reads a Nequix model file, and lays its weights out as network.cpp reads them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from scipy.ndimage import spline_filter1d
from scipy.special import expit

LANES = 16  # channels are padded with zeros to whole vectors of the widest kind
INTERVALS = 192  # of the radial splines; check.py shows what this costs in accuracy


def padded(channels: int) -> int:
    return -(-channels // LANES) * LANES


@dataclass(frozen=True)
class Shape:
    """The channels of one layer, by degree."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    lmax: int

    @property
    def paths(self) -> list[tuple[int, int, int]]:
        """The degrees (sender, harmonic, message) that couple, in the order of the weights."""
        degrees = product(range(len(self.outputs)), range(len(self.inputs)), range(self.lmax + 1))
        return [
            (l1, l2, l3)
            for l3, l1, l2 in degrees
            if abs(l1 - l2) <= l3 <= l1 + l2 and (l1 + l2 + l3) % 2 == 0
        ]

    @property
    def ungated(self) -> tuple[int, ...]:
        """The outputs, and one more scalar to gate each channel that is no scalar."""
        return (sum(self.outputs), *self.outputs[1:])

    def senders(self, degree: int) -> list[int]:
        """The channels of each path that ends in messages of this degree."""
        return [self.inputs[l1] for l1, _, l3 in self.paths if l3 == degree]


def layer_shapes(config: dict) -> list[Shape]:
    channels, kinds = zip(
        *(t.strip().split("x") for t in config["hidden_irreps"].split("+")), strict=True
    )
    hidden = tuple(map(int, channels))
    natural = kinds == tuple(f"{degree}{'eo'[degree % 2]}" for degree in range(len(kinds)))
    if config["index_weights"] or not config["layer_norm"]:
        raise ValueError("Only models with layer_norm and without index_weights are supported.")
    if not natural or any(count % LANES for count in hidden):
        raise ValueError(f"hidden_irreps must be 0e, 1o, 2e and so on, in multiples of {LANES}.")
    widths = [(len(config["atomic_numbers"]),), *[hidden] * (config["n_layers"] - 1), hidden[:1]]
    return [Shape(widths[i], widths[i + 1], config["lmax"]) for i in range(config["n_layers"])]


def read_model(path: Path) -> tuple[dict, np.ndarray, np.ndarray]:
    """The settings, each species' energy offset, and all weights in one flat array."""
    with path.open("rb") as file:
        config = json.loads(file.readline())
        stored = []
        while file.peek(1):
            stored.append(np.load(file, allow_pickle=False).astype(float))
    arrays = iter(stored)
    offsets = next(arrays) + config["shift"]
    parts = [part for shape in layer_shapes(config) for part in layer(arrays, shape, config)]
    parts.append(linear(next(arrays)) * config["scale"])
    return config, offsets, aligned(np.concatenate([part.ravel() for part in parts]))


def layer(arrays: Iterator[np.ndarray], shape: Shape, config: dict) -> Iterator[np.ndarray]:
    """The radial table, each matrix followed by its transpose, and the gains of the layer norm."""
    mlp = [next(arrays) for _ in range(config["radial_mlp_layers"] + 1)]
    table = radial_table(mlp, config) / np.sqrt(config["avg_n_neighbors"])
    yield pad_rows(table.T, [shape.inputs[l1] for l1, _, _ in shape.paths]).T

    send = [pad_rows(linear(next(arrays)).T, [count]).T for count in shape.inputs]
    send = [pad_rows(matrix, [len(matrix)]) for matrix in send]
    mix = [pad_rows(linear(next(arrays)), shape.senders(d)) for d in range(len(shape.outputs))]
    skip = [pad_rows(linear(next(arrays)), [n]) for n in shape.inputs[: len(shape.outputs)]]
    for matrix in send + mix + skip:
        yield matrix
        yield matrix.T
    for _ in shape.outputs:
        yield next(arrays)


def radial_table(mlp: list[np.ndarray], config: dict) -> np.ndarray:
    """Cubic B-spline coefficients of the radial network. Row k is centred on knot k - 1."""
    cutoff, p = config["cutoff"], config["radial_polynomial_p"]
    x = np.minimum(np.arange(INTERVALS + 8) / INTERVALS, 1)[:, None]
    n = np.arange(1, config["radial_basis_size"] + 1)
    envelope = 1 - x**p * (1 + p * (1 - x) + p * (p + 1) / 2 * (1 - x) ** 2)
    values = 2 * np.pi * n / cutoff**2 * np.sinc(n * x) * envelope
    for matrix in mlp[:-1]:
        values = values @ matrix
        values *= expit(values)
    rows = spline_filter1d(values @ mlp[-1], order=3, axis=0, mode="mirror")  # even about r = 0
    return rows[[1, *range(INTERVALS + 3)]]


def linear(matrix: np.ndarray) -> np.ndarray:
    """e3nn stores its matrices without their normalisation."""
    return matrix / np.sqrt(len(matrix))


def pad_rows(matrix: np.ndarray, counts: list[int]) -> np.ndarray:
    """Pads each block of `counts` rows to whole vectors."""
    if len(matrix) != sum(counts):
        raise ValueError("The weights do not have the shapes that the file's settings describe.")
    blocks = np.split(matrix, np.cumsum(counts)[:-1])
    return np.vstack([np.pad(b, [(0, padded(len(b)) - len(b)), (0, 0)]) for b in blocks])


def aligned(values: np.ndarray) -> np.ndarray:
    """A float32 copy that starts on a cache line."""
    buffer = np.empty(len(values) + LANES, np.float32)
    start = -buffer.ctypes.data // buffer.itemsize % LANES
    buffer[start : start + len(values)] = values
    return buffer[start : start + len(values)]
