"""A labelled data set in compact arrays."""

import hashlib
import json
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from eform.data.folds import FOLDS, group_numbers, grouped_test_folds
from eform.data.reading import errors_in
from eform.errors import InputError, require
from eform.structure.checks import check_periodic
from eform.structure.record import MAX_ATOMIC_NUMBER, Crystal


class Row(NamedTuple):
    """A labelled crystal. With no `test_fold`, the official split applies.

    An energy `label` is in eV/atom, and NaN on a frame that has only `forces` [n, 3] in eV/Å or
    `stress` [3, 3] in eV/Å³, with ASE's sign. A `group` stays on one side of every split.
    """

    id: str
    crystal: Crystal
    label: float
    test_fold: int | None = None
    forces: np.ndarray | None = None
    stress: np.ndarray | None = None
    group: str | None = None


@dataclass(frozen=True)
class CrystalTable:
    """Row i's atoms are `starts[i]:starts[i + 1]` of `numbers`, `positions` and `forces`.

    The last three columns are None if no row has them. NaN marks a missing label, and a row
    with no group has an empty one.
    """

    ids: np.ndarray
    labels: np.ndarray
    test_fold: np.ndarray
    cells: np.ndarray
    starts: np.ndarray
    numbers: np.ndarray
    positions: np.ndarray
    forces: np.ndarray | None = None
    stress: np.ndarray | None = None
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def has_forces_or_stress(self) -> bool:
        return self.forces is not None or self.stress is not None

    def crystal(self, row: int) -> Crystal:
        atoms = slice(self.starts[row], self.starts[row + 1])
        return Crystal(
            np.array(self.numbers[atoms], dtype=int),
            np.array(self.positions[atoms]),
            np.array(self.cells[row]),
        )

    def row(self, row: int) -> Row:
        atoms = slice(self.starts[row], self.starts[row + 1])
        forces = None if self.forces is None else np.array(self.forces[atoms], dtype=float)
        stress = None if self.stress is None else np.array(self.stress[row])
        return Row(
            str(self.ids[row]),
            self.crystal(row),
            float(self.labels[row]),
            int(self.test_fold[row]),
            None if forces is None or np.isnan(forces).all() else forces,
            None if stress is None or np.isnan(stress).all() else stress,
            None if self.groups is None else str(self.groups[row]) or None,
        )

    def largest_forces(self) -> np.ndarray:
        """Each row's largest force component in eV/Å, or NaN if it has no forces."""
        if self.forces is None:
            return np.full(len(self), np.nan)
        return np.fmax.reduceat(np.fmax.reduce(np.abs(self.forces), axis=1), self.starts[:-1])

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
        forces: dict[int, np.ndarray] = {}
        stress: dict[int, np.ndarray] = {}
        groups: list[str] = []
        for row in rows:
            with errors_in(f"row {len(ids) + 1} ({row.id})"):
                _check(row)
            if row.forces is not None:
                forces[starts[-1]] = row.forces
            if row.stress is not None:
                stress[len(ids)] = row.stress[None]
            groups.append(row.group or "")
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
            _test_folds(folds, np.array(groups)),
            np.asarray(cells).reshape(-1, 3, 3),
            np.array(starts),
            np.asarray(numbers),
            np.asarray(positions).reshape(-1, 3),
            _with_gaps(forces, starts[-1], np.float32),
            _with_gaps(stress, len(ids), float),
            np.array(groups) if any(groups) else None,
        )

    @classmethod
    def joined(cls, tables: Sequence["CrystalTable"]) -> "CrystalTable":
        """Tables that have the same columns, one after another."""
        require(len(tables) > 0, "the data set has no rows")
        names = [name for name, column in vars(tables[0]).items() if column is not None]
        columns = {name: np.concatenate([getattr(one, name) for one in tables]) for name in names}
        columns["starts"] = np.cumsum(np.concatenate([[0], *(one.sizes for one in tables)]))
        return cls(**columns)

    def save(self, folder: Path) -> None:
        for column in fields(self):
            values = getattr(self, column.name)
            if values is not None:
                np.save(folder / f"{column.name}.npy", values)

    @classmethod
    def open(cls, folder: Path) -> "CrystalTable":
        """Map the columns into memory, as plain arrays: `np.memmap` is slow to index."""
        paths = [folder / f"{column.name}.npy" for column in fields(cls)]
        return cls(**{p.stem: np.asarray(np.load(p, mmap_mode="r")) for p in paths if p.exists()})


def as_label(value: Any) -> float:
    """A number; but true and false stay so, since they make the label a class."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InputError(f"the label is {str(value)[:40]!r}, not a number") from None


def content_digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The ranges `start:start + size`, joined."""
    return np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)


def _with_gaps(parts: dict[int, np.ndarray], length: int, dtype: type) -> np.ndarray | None:
    """A column of NaN with each part at its start, or None if there are no parts."""
    if not parts:
        return None
    column: np.ndarray = np.full((length, *next(iter(parts.values())).shape[1:]), np.nan, dtype)
    for start, part in parts.items():
        column[start : start + len(part)] = part
    return column


def _test_folds(folds: list[int | None], groups: np.ndarray) -> np.ndarray:
    if folds[0] is None:
        return grouped_test_folds(groups)
    given, number = np.array(folds, dtype=np.int8), group_numbers(groups)
    first = np.unique(number, return_index=True)[1]
    if len(torn := np.flatnonzero(given != given[first][number])):
        raise InputError(f"the frames of {groups[torn[0]]} have several values of test_fold")
    return given


def _check(row: Row) -> None:
    check_periodic(row.crystal)
    others = [values for values in (row.forces, row.stress) if values is not None]
    if any(np.isinf(values).any() for values in others):
        raise InputError("a force or stress is infinite")
    if np.isinf(row.label) or (np.isnan(row.label) and not others):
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
