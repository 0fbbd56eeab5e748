"""`id_prop.csv`, as users of CGCNN and ALIGNN keep it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from eform.data.frame_labels import FrameLabels
from eform.data.frames import with_forces
from eform.data.reading import errors_in
from eform.data.settings import DataSettings
from eform.data.table import Row
from eform.errors import InputError, require
from eform.io import tables
from eform.io.content import as_text, read_bytes
from eform.io.formats import SUFFIXES, format_of, unpacked_name
from eform.io.reader import read_one
from eform.io.tables import BOOLEANS, number, split_table
from eform.structure.record import as_crystal

ID_COLUMNS = ("id", "file", "filename", "name", "material_id", "cif_id", "jid", "mbid")


class Listed(NamedTuple):
    """A row of the table, with the structure file that it names."""

    line: int
    id: str
    path: Path
    label: float
    test_fold: int | None


def listings(folder: Path) -> list[Path]:
    return [file for file in folder.iterdir() if file.name.lower() == "id_prop.csv"]


def read_id_prop(path: Path, label: str) -> tuple[str | None, list[Listed]]:
    """The name of the labels' column, if there is a header, and the rows.

    `path` is the table or its folder. `label` picks the target among several named columns.
    """
    if path.is_dir():
        if len(found := listings(path)) != 1:
            raise InputError("the folder needs one id_prop.csv; for DFT frames, experiment=forces")
        (path,) = found
    files = _StructureFiles(path.parent)
    known = {*ID_COLUMNS, label.lower(), "test_fold"}
    header, rows = split_table(
        as_text(read_bytes(path)), lambda cell: bool(files.find(cell)), lambda c: c.lower() in known
    )
    require(bool(rows), "the table has no rows with a structure file's name and a target")
    width = len(header or rows[0].cells)
    if not header and width > 2:
        raise InputError(
            f"row {rows[0].line} has {width} columns, so the target is ambiguous: keep the id "
            f"and the target alone, or add a header with a column {label}"
        )
    id_at, label_at, fold_at = _columns(header, rows, label, files) if header else (0, 1, None)
    width = width if header else 2
    listed: dict[Path, Listed] = {}
    with_commas = []
    for line, given in rows:
        require(len(given) <= width, f"row {line} has {len(given)} columns, and the first {width}")
        cells = given + [""] * (width - len(given))
        with errors_in(f"row {line} ({cells[id_at]})"):
            target, file = _target(cells[label_at]), files.only(cells[id_at])
            fold = None if fold_at is None else _fold(cells[fold_at])
            if file in listed:
                raise InputError(f"it repeats the id of row {listed[file].line}")
        listed[file] = Listed(line, cells[id_at], file, target, fold)
        if "," in cells[label_at]:
            with_commas.append((line, cells[label_at]))
    if with_commas and all(re.fullmatch(r"[1-9]\d{0,2},\d{3}", text) for _, text in with_commas):
        line, text = with_commas[0]
        raise InputError(
            f"row {line}: the comma in {text} may mark thousands: write a point, or none"
        )
    return header[label_at] if header else None, list(listed.values())


def listed_rows(listed: list[Listed], settings: DataSettings) -> Iterator[Row]:
    for one in listed:
        with errors_in(f"row {one.line} ({one.id})"):
            atoms = read_one(one.path)
            row = Row(one.id, as_crystal(atoms), one.label, one.test_fold)
            row = with_forces(row, FrameLabels(atoms, settings))
        yield row


def _value(text: str) -> float | None:
    return BOOLEANS.get(text.lower(), number(text))


def _target(text: str) -> float:
    if (target := _value(text)) is None:
        raise InputError(f"the target {text!r} is not a number")
    return target


def _fold(text: str) -> int:
    if (fold := number(text)) is None or not fold.is_integer():
        raise InputError("test_fold is not a whole number")
    return int(fold)


def _columns(
    header: list[str], rows: list[tables.Row], label: str, files: "_StructureFiles"
) -> tuple[int, int, int | None]:
    """Where the id, the label and any test fold stand."""

    def cells(column: int) -> Iterator[str]:
        return (row.cells[column] for row in rows if row.cells[column:])

    names = [name.lower() for name in header]
    if label.lower() not in names:  # a unit may follow the name
        names = [name.replace("[", "(").partition("(")[0].strip() for name in names]
    fold = names.index("test_fold") if "test_fold" in names else None
    # A column without a name is the index that pandas writes.
    named = [
        index for index, name in enumerate(names) if index != fold and (name or len(names) < 3)
    ]
    targets = [index for index in named if names[index] == label.lower()]
    ids = [names.index(name) for name in ID_COLUMNS if name in names]
    ids += [index for index in named if index not in targets]
    ids = [index for index in ids if any(map(files.find, cells(index)))] or ids
    targets = targets or [index for index in named if index != ids[0]]
    if len(targets) > 1:  # columns of text are remarks
        targets = [i for i in targets if any(_value(cell) is not None for cell in cells(i))]
    if len(targets) != 1 or not ids:
        raise InputError(
            f"it names the columns {header}, so the target is ambiguous: set data.label"
        )
    return ids[0], targets[0], fold


def _folded(name: str) -> str:
    """macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name).lower()


class _StructureFiles:
    """A folder's structure files, by name with or without the suffix."""

    def __init__(self, folder: Path) -> None:
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for file in folder.iterdir():
            if format_of(file.name):
                unpacked = unpacked_name(file.name)
                for name in {file.name, unpacked, Path(unpacked).stem}:
                    self._by_name[_folded(name)].append(file)

    def find(self, row_id: str) -> list[Path]:
        found = self._by_name.get(_folded(row_id), [])
        # `a` means a.cif, though a.res or a.pwo lie beside it.
        found = [file for file in found if format_of(file.name) in SUFFIXES.values()] or found
        # Letter case decides only where it must, as between CO and Co.
        exact = [file for file in found if file.name == row_id]
        return exact or [file for file in found if file.name.startswith(row_id)] or found

    def only(self, row_id: str) -> Path:
        names = sorted(file.name for file in self.find(row_id))
        require(bool(names), "no structure file")
        require(len(names) == 1, f"{' and '.join(names)} both fit")
        return self.find(row_id)[0]
