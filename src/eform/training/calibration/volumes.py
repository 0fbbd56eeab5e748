"""The range of volumes that a model's training crystals have, as a sum over their atoms."""

import numpy as np

from eform.data.table import CrystalTable

MAX_ROWS = 30_000
FEW_ROWS = 100  # an element with fewer keeps them all
# The quantiles of the volume for given elements, and how far past them a volume is far off.
BOUNDS = ((0.02, 0.8), (0.9, 1.4))
CLUSTER = 3.0  # times the usual volume: atoms in a box, which say nothing of a crystal's
ITERATIONS = 25


def fit_volumes(table: CrystalTable, rows: np.ndarray) -> np.ndarray:
    """The least and the most that each element adds to a cell, [2, 119] in Å³; NaN if absent."""
    counts = table.compositions(rows)
    present = counts.any(axis=0)
    cells = np.abs(np.linalg.det(table.cells[rows]))
    kept = counts[:, np.count_nonzero(counts, axis=0) < FEW_ROWS].sum(axis=1) > 0
    kept[:: -(-len(rows) // MAX_ROWS)] = True
    per_volume = counts[kept][:, present] / cells[kept, None]
    per_volume = per_volume[per_volume @ _quantile_fit(per_volume, 0.5) > 1 / CLUSTER]
    volumes = np.full((2, counts.shape[1]), np.nan, dtype=np.float32)
    volumes[:, present] = [_quantile_fit(per_volume, share) * margin for share, margin in BOUNDS]
    # An alkali metal on its own is far roomier than in its compounds.
    alone = np.flatnonzero(np.count_nonzero(counts, axis=1) == 1)
    elements, room = counts[alone].argmax(axis=1), cells[alone] / table.sizes[rows[alone]]
    for element in np.unique(elements):
        usual = np.quantile(room[elements == element], 0.25)
        volumes[1, element] = max(volumes[1, element], BOUNDS[1][1] * usual)
    return volumes


def _quantile_fit(per_volume: np.ndarray, share: float) -> np.ndarray:
    """Atomic volumes whose sum exceeds the cell's in a `share` of the rows, by reweighting."""
    usual = 1 / np.median(per_volume.sum(axis=1))
    prior, weights = 1e-3 / usual**2, np.ones(len(per_volume))
    for _ in range(ITERATIONS):
        normal = per_volume.T @ (per_volume * weights[:, None])
        normal[np.diag_indices_from(normal)] += prior
        volumes: np.ndarray = np.linalg.solve(normal, weights @ per_volume + prior * usual)
        excess = per_volume @ volumes - 1
        weights = np.where(excess > 0, 1 - share, share) / np.maximum(np.abs(excess), 0.02)
    return volumes
