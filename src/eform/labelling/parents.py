"""Which parents are disturbed, and how often."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from eform.data.folds import Split
from eform.data.table import CrystalTable
from eform.errors import require
from eform.labelling.geometry import find_layers
from eform.labelling.invented import LATTICES

SINGLE_ELEMENT_BOOST = 14.0
LEAST_GAP, MOST_GAP = 0.1, 3.0  # Å of empty space between the covalent radii of two layers


@dataclass(frozen=True)
class ParentSettings:
    """conf/label.yaml explains each."""

    frames: int
    cheap_atoms: int
    rarity: float
    source: Literal["data", "elements", "molecules"] = "data"
    softness: float = 0.0
    layered: bool = False
    lattices: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        require(
            min(self.frames, self.cheap_atoms) > 0 and 0 <= self.rarity <= 1,
            "parents.frames and parents.cheap_atoms must be positive, and parents.rarity 0 to 1",
        )
        require(0 <= self.softness <= 3, "parents.softness must be 0 to 3")
        require(
            set(self.lattices) <= set(LATTICES), f"parents.lattices are among {', '.join(LATTICES)}"
        )


def eligible_rows(table: CrystalTable, split: Split, max_atoms: int) -> np.ndarray:
    """Small, labelled training rows that repeat no held-out row under another id."""
    rows = split.train[table.sizes[split.train] <= max_atoms]
    rows = rows[np.isfinite(table.labels[rows])]
    held_out = np.concatenate([split.validation, split.test])
    rows = rows[~np.isin(table.fingerprints(rows), table.fingerprints(held_out))]
    require(len(rows) > 0, f"no training row has at most max_atoms={max_atoms} atoms")
    return rows


def plan_shards(
    table: CrystalTable,
    rows: np.ndarray,
    frames: int,
    shard_frames: int,
    seed: int,
    settings: ParentSettings,
) -> list[list[tuple[int, int]]]:
    """Each shard's (row, number of disturbed frames). A parent belongs to one shard.

    Invented parents are numbered from 0 instead.
    """
    random, visits = np.random.default_rng(seed), -(-frames // settings.frames)
    if settings.source == "data":
        rows = random.permutation(rows)
        weights = parent_weights(table, rows, settings)
    else:
        rows, weights = random.permutation(visits), np.ones(visits)
    # Systematic sampling visits as many different parents as the weights allow.
    marks = (np.arange(visits) + random.random()) / visits * weights.sum()
    visited = np.minimum(np.searchsorted(np.cumsum(weights), marks), len(rows) - 1)
    counts = np.bincount(np.repeat(visited, settings.frames)[:frames], minlength=len(rows))
    shards: dict[int, list[tuple[int, int]]] = {}
    for row, count, start in zip(rows, counts, np.cumsum(counts) - counts, strict=True):
        if count:
            shards.setdefault(start // shard_frames, []).append((int(row), int(count)))
    return list(shards.values())


def parent_weights(table: CrystalTable, rows: np.ndarray, settings: ParentSettings) -> np.ndarray:
    """Favour small cells, rare pairs of elements, the elements themselves, and roomy crystals."""
    cheapness = np.minimum(settings.cheap_atoms / table.sizes[rows], 1.0) ** 1.3
    present = (table.compositions(rows) > 0).astype(float)
    rarity = (1 + present.T @ (present * cheapness[:, None])) ** -settings.rarity
    kinds = present.sum(axis=1)
    mean_rarity = ((present @ rarity) * present).sum(axis=1) / kinds**2
    # A crystal with much room for each atom is soft, unless the room is in its pores.
    room = np.minimum(np.abs(np.linalg.det(table.cells[rows])) / table.sizes[rows], 50.0)
    weights = cheapness * mean_rarity
    if settings.rarity:
        weights[kinds == 1] *= SINGLE_ELEMENT_BOOST
    if settings.layered:
        weights *= [LEAST_GAP < find_layers(table.crystal(row)).width < MOST_GAP for row in rows]
        require(weights.any(), "no training row has layers: leave out parents.layered")
    return np.asarray(weights * room**settings.softness)
