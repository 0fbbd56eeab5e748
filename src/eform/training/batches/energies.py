"""Energy labels on another scale, or from another zero."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from eform.cache import cached_folder
from eform.data.sources import DataSet
from eform.data.table import CrystalTable
from eform.jobs.pool import ordered_map
from eform.potential.reference_data import by_number
from eform.potential.scales import HUBBARD, OXIDISED, convert
from eform.progress import logged_progress

CHUNK_ROWS = 500
# In 2019, every phase of H, N, F and Cl was given a formation energy of 0.
ZEROED_ELEMENTS = [1, 7, 9, 17]


def scale_shifts(data: DataSet, scale: str | None) -> np.ndarray:
    """What takes each row's label to `scale`, in eV/atom."""
    if scale == data.target.scale:
        return np.zeros(len(data.table))
    # A correction must not jump between the frames of a run, so theirs goes by the formula.
    work = partial(_shifts, data.folder, data.target.scale, scale, data.learns_forces)

    def build(into: Path) -> None:
        starts = range(0, len(data.table), CHUNK_ROWS)
        parts = ordered_map(work, starts, parallel=len(starts) > 16)
        shifts = (shift for part in parts for shift in part)
        name = f"Converting energies to {scale}"
        np.save(into / "shifts.npy", list(logged_progress(shifts, name, len(data.table))))

    key = [data.folder.name, *work.args[1:], by_number("shifts").tolist()]
    return np.asarray(np.load(cached_folder("scale_shifts", key, build) / "shifts.npy"))


def on_scale(data: DataSet, shifts: np.ndarray) -> CrystalTable:
    """The table with its labels shifted. Those that cannot be converted are NaN."""
    table, labels = data.table, data.table.labels + shifts
    if data.target.scale == "mp2019" and shifts.any():
        rows = np.flatnonzero(table.labels == 0)
        is_gas = table.compositions(rows)[:, ZEROED_ELEMENTS].max(axis=1) == table.sizes[rows]
        labels[rows[is_gas]] = np.nan
    return replace(table, labels=labels)


def without_partly_oxidised(table: CrystalTable, rows: np.ndarray) -> np.ndarray:
    """The correction for +U is an oxide's. A metal with a little oxygen stays eV too high."""
    metals, anions = (
        np.add.reduceat(is_one, table.starts[:-1], dtype=int)[rows]
        for is_one in (HUBBARD[table.numbers] != 0, np.isin(table.numbers, (8, 9)))
    )
    return np.asarray(rows[(anions == 0) | (anions >= OXIDISED * metals)])


def less_zero(table: CrystalTable, zero: np.ndarray | None) -> CrystalTable:
    """The table without an energy for each atom: `zero` is in eV, by atomic number."""
    if zero is None or not zero.any():
        return table
    means = np.add.reduceat(zero[table.numbers], table.starts[:-1]) / table.sizes
    return replace(table, labels=table.labels - means)


def fit_zero(
    table: CrystalTable, rows: np.ndarray, energies: np.ndarray, ridge: float = 0.0
) -> np.ndarray:
    """The energy of each element that fits these rows' `energies` best, by least squares."""
    labelled = np.isfinite(energies)
    counts, energies = table.compositions(rows[labelled]), energies[labelled]
    shares = counts / counts.sum(axis=1, keepdims=True)
    if not ridge:
        return np.asarray(np.linalg.lstsq(shares, energies)[0]) * counts.any(axis=0)
    normal = shares.T @ shares + ridge * np.eye(counts.shape[1])
    return np.asarray(np.linalg.solve(normal, shares.T @ energies))


def _shifts(
    folder: Path, source: str | None, scale: str | None, by_formula: bool, start: int
) -> list[float]:
    table = CrystalTable.open(folder)
    crystals = map(table.crystal, range(start, min(start + CHUNK_ROWS, len(table))))
    return [convert(0.0, one.numbers if by_formula else one, source, scale) for one in crystals]
