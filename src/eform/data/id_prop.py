"""`id_prop.csv`, as users of CGCNN and ALIGNN keep it."""

import csv
import logging
import math
import unicodedata
from collections import defaultdict
from itertools import takewhile
from operator import not_
from pathlib import Path
from typing import NamedTuple

from eform.data.settings import CELL_ENERGY_NAMES, PROPERTY_NAMES
from eform.errors import InputError
from eform.io.content import as_text, read_bytes
from eform.io.formats import SUFFIXES, format_of

log = logging.getLogger(__name__)
SEPARATORS = "\t;|, "  # in order of trust: a comma may be a decimal mark
ID_COLUMNS = ("id", "file", "filename", "name", "material_id", "cif_id", "jid", "mbid")
COMMENT_MARKS = ("#", "%", "!", "//")
Cells = tuple[int, list[str]]  # a row, with its line number


class Listed(NamedTuple):
    line: int
    id: str
    path: Path
    label: float
    test_fold: int | None


def read_id_prop(path: Path, label: str) -> list[Listed]:
    """`path` is the table or its folder. `label` picks the target among several named columns."""
    if path.is_dir():
        tables = [file for file in path.iterdir() if file.name.lower() == "id_prop.csv"]
        if len(tables) != 1:
            raise InputError("the folder needs one id_prop.csv")
        (path,) = tables
    files = _StructureFiles(path.parent)
    rows = _table(as_text(read_bytes(path)), files, label)
    first_line, first = rows[0]
    has_header = _number(first[-1]) is None and not files.any_in(first)
    if has_header:
        id_column, label_column, fold_column = _named_columns(first_line, first, label)
    elif len(first) == 2:
        id_column, label_column, fold_column = 0, 1, None
    else:
        raise InputError(
            f"row {first_line} has {len(first)} columns, so the target is ambiguous: keep the id "
            f"and the target alone, or add a header with a column {label}"
        )
    listed: dict[Path, Listed] = {}
    for line, cells in rows[has_header:]:
        if len(cells) > len(first):
            raise InputError(f"row {line} has {len(cells)} columns, and the first {len(first)}")
        cells += [""] * (len(first) - len(cells))
        row_id, target = cells[id_column], _number(cells[label_column])
        where = f"row {line} ({row_id})"
        if target is None:
            raise InputError(f"{where}: the target {cells[label_column]!r} is not a number")
        found = files.find(row_id)
        if len(found) != 1:
            names = " and ".join(sorted(file.name for file in found))
            raise InputError(f"{where}: " + (f"{names} both fit" if found else "no structure file"))
        if earlier := listed.get(found[0]):
            raise InputError(f"{where} repeats the id of row {earlier.line}")
        fold = None if fold_column is None else _number(cells[fold_column])
        if fold_column is not None and (fold is None or not fold.is_integer()):
            raise InputError(f"{where}: test_fold is not a whole number")
        listed[found[0]] = Listed(
            line, row_id, found[0], target, None if fold is None else int(fold)
        )
    if not listed:
        raise InputError("the table has a header, but no rows")
    if has_header and label == "e_form":
        _warn_unless_formation_energy(first[label_column])
    return list(listed.values())


def _table(text: str, files: "_StructureFiles", label: str) -> list[Cells]:
    """The header, if there is one, and the data: no titles, comments or empty rows."""
    lines = [
        (number, line)
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip(SEPARATORS + '"\xa0') and not line.lower().startswith("sep=")  # Excel's hint
    ]
    if not lines:
        raise InputError("the table has no rows")

    def is_data(cells: list[str]) -> bool:
        return files.any_in(cells) and any(_number(cell) is not None for cell in cells[1:])

    def merit(separator: str) -> tuple[int, bool]:
        sample = [_split(line, separator) for _, line in lines[:100]]
        return sum(map(is_data, sample)), len(sample[-1]) > 1

    try:
        separator = max(SEPARATORS, key=merit)
        rows = [(number, _split(line, separator)) for number, line in lines]
    except csv.Error as error:
        raise InputError(f"the table is not CSV: {error}") from error
    first = next((index for index, (_, cells) in enumerate(rows) if is_data(cells)), len(rows) - 1)
    width = len(rows[first][1])
    if width < 2:
        raise InputError(f"row {rows[first][0]} needs an id and a target")
    below = [row for row in rows[first:] if not _is_comment(row[1]) or files.any_in(row[1][:1])]
    rows = _head(rows[:first], width, files, label) + below
    if not rows:
        raise InputError("the table has no rows")
    # A spreadsheet's table need not start in its first column.
    margin = min(len(list(takewhile(not_, cells))) for _, cells in rows)
    return [(number, cells[margin:]) for number, cells in rows]


def _head(above: list[Cells], width: int, files: "_StructureFiles", label: str) -> list[Cells]:
    """Of the rows above the first sound one: the header, and faulty data that must be reported."""
    known = {*ID_COLUMNS, label.lower(), "test_fold"}
    header: list[Cells] = []
    faulty: list[Cells] = []
    is_named = False
    for number, cells in above:
        bare = [cells[0].lstrip("#%!/ "), *cells[1:]]
        names_columns = len(cells) > 1 and any(cell.lower() in known for cell in bare)
        if _is_comment(cells):  # numpy writes its header as a comment
            if names_columns and len(cells) == width and not is_named:
                header, faulty = [(number, bare)], []
        elif names_columns and not files.any_in(cells):
            header, faulty, is_named = [(number, cells)], [], True
        elif files.any_in(cells) or (
            len(cells) > 1 and (is_named or _number(cells[-1]) is not None)
        ):
            faulty.append((number, cells))
        elif len(cells) == width:
            header, faulty = [(number, cells)], []
    return header + faulty


def _is_comment(cells: list[str]) -> bool:
    return next(filter(None, cells), "").startswith(COMMENT_MARKS)


def _split(line: str, separator: str) -> list[str]:
    reader = csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True)
    cells = [cell.strip() for cell in next(reader)]
    while not cells[-1] and len(cells) > 1:
        cells.pop()
    return cells


def _named_columns(line: int, header: list[str], label: str) -> tuple[int, int, int | None]:
    names = [name.lower() for name in header]
    fold = names.index("test_fold") if "test_fold" in names else None
    # A column without a name is the index that pandas writes.
    named = [
        index for index, name in enumerate(names) if index != fold and (name or len(names) < 3)
    ]
    targets = [index for index in named if names[index] == label.lower()]
    ids = [names.index(name) for name in ID_COLUMNS if name in names]
    ids += [index for index in named if index not in targets]
    targets = targets or [index for index in named if index != ids[0]]
    if len(targets) != 1 or not ids:
        raise InputError(
            f"row {line} names the columns {header}, so the target is ambiguous: set data.label"
        )
    return ids[0], targets[0], fold


def _warn_unless_formation_energy(column: str) -> None:
    is_total = CELL_ENERGY_NAMES.fullmatch(column) and "form" not in column.lower()
    if is_total or PROPERTY_NAMES.search(column):
        log.warning("The column %s is taken as e_form: if it is not, set data.label", column)


def _number(cell: str) -> float | None:
    try:
        value = float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _folded(name: str) -> str:
    """macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name).lower()


class _StructureFiles:
    """A folder's structure files, by name with or without the suffix."""

    def __init__(self, folder: Path) -> None:
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for file in folder.iterdir():
            if format_of(file.name):
                unpacked = file.stem if file.suffix.lower() == ".gz" else file.name
                for name in {file.name, unpacked, Path(unpacked).stem}:
                    self._by_name[_folded(name)].append(file)

    def any_in(self, cells: list[str]) -> bool:
        return any(self.find(cell) for cell in cells)

    def find(self, row_id: str) -> list[Path]:
        found = self._by_name.get(_folded(row_id), [])
        # `a` means a.cif, though a.res or a.pwo lie beside it.
        found = [file for file in found if format_of(file.name) in SUFFIXES.values()] or found
        # Letter case decides only where it must, as between CO and Co.
        exact = [file for file in found if file.name == row_id]
        return exact or [file for file in found if file.name.startswith(row_id)] or found
