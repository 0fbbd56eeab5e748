"""Users' data sets: labelled structure files, or a folder with `id_prop.csv`."""

import hashlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path

import pooch

from eform.crystal.files.reader import format_of, read_file, read_one
from eform.crystal.record import as_crystal
from eform.data.id_prop import Listed, read_id_prop
from eform.data.table import Row
from eform.errors import InputError


def open_labelled(path: Path, label: str) -> tuple[str, Callable[[], Iterator[Row]]]:
    """A hash of the data set's content, and a function that reads its rows."""
    if path.is_dir() or path.suffix.lower() == ".csv":
        listed = read_id_prop(path, label)
        content = [(r.id, r.label, r.test_fold, pooch.file_hash(str(r.path))) for r in listed]
        return _digest(content), lambda: map(_listed_row, listed)
    if format_of(path.name) in ("extxyz", "traj"):
        return _digest([pooch.file_hash(str(path)), label]), lambda: _frames(path, label)
    raise InputError("expected .parquet, .json, .extxyz, .traj, or a folder with id_prop.csv")


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def _listed_row(row: Listed) -> Row:
    try:
        return Row(row.id, as_crystal(read_one(row.path)), row.label, row.test_fold)
    except InputError as error:
        raise InputError(f"row {row.line} ({row.id}): {error}") from error


def _frames(path: Path, label: str) -> Iterator[Row]:
    for number, entry in enumerate(read_file(path), 1):
        if entry.atoms is None:
            raise InputError(f"row {number}: {entry.error}")
        found = {**getattr(entry.atoms.calc, "results", {}), **entry.atoms.info}
        values = {key.lower(): value for key, value in found.items()}
        value = found.get(label, values.get(label.lower()))
        if value is None:
            raise InputError(
                f"row {number} has no {label}; set data.label to one of its keys: {list(found)}"
            )
        try:
            target = float(value)
        except (TypeError, ValueError):
            raise InputError(f"row {number}: {label} is {value!r}, not a number") from None
        row_id = str(values.get("id", number))
        yield Row(row_id, as_crystal(entry.atoms), target, values.get("test_fold"))
