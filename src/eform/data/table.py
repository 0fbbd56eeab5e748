"""A labelled data set in compact arrays."""

import hashlib
from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eform.crystal.checks import check_periodic
from eform.crystal.record import MAX_ATOMIC_NUMBER, Crystal
from eform.data.folds import FOLDS, official_test_folds
from eform.errors import InputError


class Row(NamedTuple):
    """`label` is in eV/atom. With no `test_fold`, the official split applies."""

    id: str
    crystal: Crystal
    label: float
    test_fold: int | None = None


@dataclass(frozen=True)
class CrystalTable:
    """Row i's atoms are `starts[i]:starts[i + 1]` of `numbers` and `positions`."""

    ids: np.ndarray
    labels: np.ndarray
    test_fold: np.ndarray
    cells: np.ndarray
    starts: np.ndarray
    numbers: np.ndarray
    positions: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    def crystal(self, row: int) -> Crystal:
        atoms = slice(self.starts[row], self.starts[row + 1])
        return Crystal(
            np.array(self.numbers[atoms], dtype=int),
            np.array(self.positions[atoms]),
            np.array(self.cells[row]),
        )

    def compositions(self, rows: np.ndarray) -> np.ndarray:
        """Atom counts by atomic number, [rows, 119]."""
        sizes = self.sizes[rows]
        counts = np.zeros((len(rows), MAX_ATOMIC_NUMBER + 1), dtype=np.int32)
        numbers = self.numbers[ranges(self.starts[rows], sizes)]
        np.add.at(counts, (np.repeat(np.arange(len(rows)), sizes), numbers), 1)
        return counts

    def fingerprints(self, rows: np.ndarray) -> np.ndarray:
        """A 64-bit hash of each row's composition and label.

        It recognises a row under another id, in another cell, or from another file.
        """
        counts = self.compositions(rows)
        counts //= np.gcd.reduce(counts, axis=1, keepdims=True)
        digests = b"".join(
            hashlib.blake2b(count.tobytes() + f"{label:.6f}".encode(), digest_size=8).digest()
            for count, label in zip(counts, self.labels[rows], strict=True)
        )
        return np.frombuffer(digests, dtype="<i8")

    @classmethod
    def from_rows(cls, rows: Iterable[Row]) -> "CrystalTable":
        ids: list[str] = []
        labels, folds, starts = [], [], [0]
        cells, numbers, positions = array("d"), array("B"), array("d")
        for row in rows:
            try:
                _check(row)
            except InputError as error:
                raise InputError(f"row {len(ids) + 1} ({row.id}): {error}") from error
            ids.append(row.id)
            labels.append(row.label)
            folds.append(row.test_fold)
            starts.append(starts[-1] + len(row.crystal))
            cells.frombytes(row.crystal.cell.astype(float).tobytes())
            numbers.frombytes(row.crystal.numbers.astype(np.uint8).tobytes())
            positions.frombytes(row.crystal.positions.astype(float).tobytes())
        _check_columns(ids, folds)
        return cls(
            np.array(ids),
            np.array(labels, dtype=float),
            official_test_folds(len(ids)) if folds[0] is None else np.array(folds, dtype=np.int8),
            np.asarray(cells).reshape(-1, 3, 3),
            np.array(starts),
            np.asarray(numbers),
            np.asarray(positions).reshape(-1, 3),
        )

    def save(self, folder: Path) -> None:
        for column in fields(self):
            np.save(folder / f"{column.name}.npy", getattr(self, column.name))

    @classmethod
    def open(cls, folder: Path) -> "CrystalTable":
        return cls(*(open_array(folder / f"{column.name}.npy") for column in fields(cls)))


def open_array(path: Path) -> np.ndarray:
    """Map a saved array into memory, as a plain array: `np.memmap` is slow to index."""
    return np.asarray(np.load(path, mmap_mode="r"))


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The ranges `start:start + size`, joined."""
    return np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)


def _check(row: Row) -> None:
    check_periodic(row.crystal)
    if not np.isfinite(row.label):
        raise InputError(f"the label is {row.label}, not a finite number")
    if row.test_fold is not None and row.test_fold not in range(-1, FOLDS):
        raise InputError(f"test_fold is {row.test_fold}, not 0 to 4 (or -1 for never tested)")


def _check_columns(ids: list[str], folds: list[int | None]) -> None:
    if not ids:
        raise InputError("the data set has no rows")
    repeated, count = Counter(ids).most_common(1)[0]
    if count > 1:
        first = ids.index(repeated)
        second = ids.index(repeated, first + 1)
        raise InputError(f"rows {first + 1} and {second + 1} have the same id, {repeated}")
    if 0 < folds.count(None) < len(folds):
        row = folds.index(None)
        raise InputError(f"row {row + 1} ({ids[row]}) has no test_fold, though other rows have one")
