"""From listed sites and symmetry operations to the whole cell."""

import re
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from eform.errors import InputError, require
from eform.structure.checks import MAX_ATOMS

MAX_OPERATIONS = 1536  # the largest space group, in a 2×2×2 supercell
MAX_IMAGES = 192 * MAX_ATOMS
SAME_SITE = 0.2  # Å; images of a site this close differ only by the rounding of its coordinates
SPLIT_SITE = 0.5  # Å; no bond is this short
SAME_POINT = 1e-3  # fractional
METRIC_TOLERANCE = 0.02  # 1% of a length, or 0.6° of an angle
IDENTITY = np.eye(4)[None]
_TOO_MANY = f"it lists more than {MAX_OPERATIONS} symmetry operations"
_TERM = re.compile(r"([-+]?)([\d.]+(?:/\d+)?)?\*?([xyz]?)(?:/(\d+))?")


class Orbits(NamedTuple):
    """Each atom's listed site [n] and position [n, 3]; the sites that symmetry splits."""

    site: np.ndarray
    fractional: np.ndarray
    split: np.ndarray


@lru_cache(maxsize=256)
def parse_operations(texts: tuple[str, ...]) -> np.ndarray:
    """The distinct Seitz matrices [n, 4, 4] of texts such as `-y+1/2,x,z`."""
    require(len(texts) <= 2 * MAX_OPERATIONS, _TOO_MANY)  # time reversal may list each twice
    return _distinct(np.array([_seitz(text) for text in texts]))


def combine(centrings: np.ndarray, operations: np.ndarray) -> np.ndarray:
    require(len(centrings) * len(operations) <= 2 * MAX_OPERATIONS, _TOO_MANY)
    return _distinct((centrings[:, None] @ operations).reshape(-1, 4, 4))


def _distinct(operations: np.ndarray) -> np.ndarray:
    keys = operations[:, :3].round(6) + 0.0
    keys[:, :, 3] = (keys[:, :, 3] % 1).round(6)
    first = np.sort(np.unique(keys.reshape(-1, 12), axis=0, return_index=True)[1])
    require(len(first) <= MAX_OPERATIONS, _TOO_MANY)
    return operations[first]


@lru_cache(maxsize=4096)
def _seitz(text: str) -> np.ndarray:
    # gemmi knows only multiples of 1/24, and magnetic supercells have fifths.
    matrix = np.diag([0.0, 0.0, 0.0, 1.0])
    parts = "".join(text.lower().split()).split(",")
    # A fourth part is a magnetic operation's time reversal.
    readable = len(parts) == 3 or parts[3:] in (["+1"], ["-1"], ["1"])
    for row, part in enumerate(parts[:3]):
        for term in filter(None, re.split("(?=[-+])", part)):
            if not (match := _TERM.fullmatch(term)):
                readable = False
                continue
            sign, factor, axis, divisor = match.groups()
            size = Fraction(sign + (factor or "1")) / int(divisor or 1)
            matrix[row, "xyz".index(axis) if axis else 3] += float(size)
    if not readable or abs(abs(np.linalg.det(matrix)) - 1) > 1e-3:
        raise InputError(f"{text!r} is not a symmetry operation")
    # 0.333 means a third.
    exact = (matrix * 24).round() / 24
    return np.where(abs(matrix - exact) < 2e-3, exact, matrix)


def metric_misfit(cell: np.ndarray, operations: np.ndarray) -> float:
    """How far the operations are from keeping the cell's lengths and angles."""
    metric, rotations = cell @ cell.T, operations[:, :3, :3]
    lengths = np.sqrt(metric.diagonal())
    change = rotations.transpose(0, 2, 1) @ metric @ rotations - metric
    return float(np.abs(change / np.outer(lengths, lengths)).max())


def expand(
    numbers: np.ndarray, fractional: np.ndarray, cell: np.ndarray, operations: np.ndarray
) -> Orbits:
    """Every image once, site by site. A file may list several sites of one orbit."""
    too_many = InputError(f"its symmetry gives more than {MAX_ATOMS:,} atoms, which is the limit")
    if len(numbers) * len(operations) > MAX_IMAGES:
        raise too_many
    step, total, parts = max(1, 50_000 // len(operations)), 0, []  # so many sites at a time
    for start in range(0, len(numbers), step):
        sites, is_split = _centred(fractional[start : start + step], cell, operations)
        images = _images(sites, operations).reshape(-1, 3) % 1 % 1  # the first may round up to 1
        split = start + np.flatnonzero(is_split)
        site = start + np.arange(len(images)) // len(operations)
        # Most repeats are exact, and fall on one point of a fine grid.
        grid = (images * 2**16).round().astype(np.int64) % 2**16
        keys = grid @ [2**32, 2**16, 1] + (numbers[site].astype(np.int64) << 48)
        first = np.sort(np.unique(keys, return_index=True)[1])
        parts.append((site[first], images[first], split))
        if (total := total + len(first)) > 2 * MAX_ATOMS:
            raise too_many
    site, images, split = map(np.concatenate, zip(*parts, strict=True))
    kept = ~_repeats(numbers[site], images)
    if kept.sum() > MAX_ATOMS:
        raise too_many
    return Orbits(site[kept], images[kept], split)


def _centred(
    sites: np.ndarray, cell: np.ndarray, operations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each site, back on any special position that rounding moved it off; and if it is split."""
    gaps = _images(sites, operations) - sites[:, None]
    gaps -= gaps.round()
    squares = np.square(gaps @ cell).sum(axis=2)
    same = squares < SAME_SITE**2
    shift = (gaps * same[..., None]).sum(axis=1) / np.maximum(same.sum(axis=1), 1)[:, None]
    return sites + shift, (~same & (squares < SPLIT_SITE**2)).any(axis=1)


def _images(sites: np.ndarray, operations: np.ndarray) -> np.ndarray:
    """Each site's images [sites, operations, 3]."""
    rotations, shifts = operations[:, :3, :3].reshape(-1, 3).T, operations[:, :3, 3]
    return np.asarray((sites @ rotations).reshape(len(sites), -1, 3) + shifts)


def _repeats(numbers: np.ndarray, fractional: np.ndarray) -> np.ndarray:
    """Whether an earlier atom of the same element lies on each one."""
    # Atoms that are close are also close in this periodic function, whose slope is below 1.
    height = np.sin(2 * np.pi * fractional + [0.3, 1.1, 2.3]) @ [0.11, 0.087, 0.059] + numbers
    order = np.argsort(height)
    height, repeats = height[order], np.zeros(len(order), dtype=bool)
    for lag in range(1, len(order)):
        near = np.flatnonzero(height[lag:] - height[:-lag] <= SAME_POINT)
        if not len(near):
            break
        first, second = order[near], order[near + lag]
        gaps = fractional[first] - fractional[second]
        close = np.square(gaps - gaps.round()).sum(axis=1) <= SAME_POINT**2
        repeats[np.maximum(first, second)[close]] = True
    return repeats
