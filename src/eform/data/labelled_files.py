"""Users' data sets: labelled structure files, or a folder with `id_prop.csv`."""

from collections.abc import Callable, Iterator
from pathlib import Path

from eform.data.frames import (
    NO_KEY,
    FrameKeys,
    find_value,
    frame_files,
    frame_values,
    read_frames,
    slopes_if_any,
)
from eform.data.id_prop import Listed, read_id_prop
from eform.data.settings import DataSettings
from eform.data.table import Row, content_digest
from eform.errors import InputError
from eform.io.formats import SHARED_SUFFIXES, format_of, suffix_of
from eform.io.reader import read_file, read_one
from eform.potential.named import file_hash
from eform.structure.record import as_crystal


def frame_keys(settings: DataSettings) -> FrameKeys:
    return FrameKeys(
        settings.label, settings.forces, settings.stress, settings.virial, settings.group
    )


def holds_frames(path: Path, settings: DataSettings) -> bool:
    """Whether the labels are in the structure files, and not in a list beside them."""
    if path.is_dir():
        return settings.frames and not any(f.name.lower() == "id_prop.csv" for f in path.iterdir())
    return path.suffix.lower() != ".csv"


def open_labelled(
    path: Path, settings: DataSettings | str
) -> tuple[str, Callable[[], Iterator[Row]]]:
    """A hash of the data set's content, and a function that reads its rows, labelled as given.

    A string stands for the settings with that label.
    """
    if isinstance(settings, str):
        settings = DataSettings("file", str(path), settings)
    label, keys = settings.label, frame_keys(settings)
    if not holds_frames(path, settings):
        listed = read_id_prop(path, label or "e_form")
        content = [(r.id, r.label, r.test_fold, file_hash(r.path)) for r in listed]
        return content_digest(content), lambda: (_listed_row(row, keys) for row in listed)
    if path.is_dir():
        files = [(file.relative_to(path).as_posix(), file_hash(file)) for file in frame_files(path)]
        digest = content_digest([files, label])
    elif format_of(path.name) or suffix_of(path.name) in SHARED_SUFFIXES:
        digest = content_digest([file_hash(path), label])
    else:
        raise InputError(
            "expected .parquet, .json, .extxyz, .traj, .db, vasprun.xml, OUTCAR, or a folder with "
            "id_prop.csv"
        )
    if settings.frames:
        return digest, lambda: read_frames(path, keys, per_cell=False)
    return digest, lambda: _labelled_rows(path, label or "energy", keys)


def _listed_row(row: Listed, keys: FrameKeys) -> Row:
    try:
        atoms = read_one(row.path)
        return Row(row.id, as_crystal(atoms), row.label, row.test_fold, *slopes_if_any(atoms, keys))
    except InputError as error:
        raise InputError(f"row {row.line} ({row.id}): {error}") from error


def _labelled_rows(path: Path, label: str, keys: FrameKeys) -> Iterator[Row]:
    """Each structure must have the label, and only a key that is named makes groups."""
    grouped_by = () if keys.group in (None, NO_KEY) else (str(keys.group),)
    for number, entry in enumerate(read_file(path), 1):
        if entry.atoms is None:
            raise InputError(f"row {number}: {entry.error}")
        values = frame_values(entry.atoms)
        value, group = find_value(values, (label,)), find_value(values, grouped_by)
        if value is None:
            raise InputError(
                f"row {number} has no {label}; set data.label to one of its keys: {list(values)}"
            )
        if grouped_by and group is None:
            raise InputError(f"row {number} has no {keys.group}; its keys are {list(values)}")
        try:
            target = float(value)
        except (TypeError, ValueError):
            raise InputError(f"row {number}: {label} is {value!r}, not a number") from None
        if target != target:
            raise InputError(f"row {number}: the label is nan, not a finite number")
        yield Row(
            str(find_value(values, ("id",), number)),
            as_crystal(entry.atoms),
            target,
            find_value(values, ("test_fold",)),
            *slopes_if_any(entry.atoms, keys),
            None if group is None else str(group),
        )
