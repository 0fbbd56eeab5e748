"""Tables in text, as people and spreadsheets save them: any usual separator, under any title."""

import csv
import math
from collections.abc import Callable
from typing import NamedTuple

from eform.errors import InputError

SEPARATORS = "\t;|, "  # in order of trust: a comma may be a decimal mark
COMMENT_MARKS = ("#", "%", "!", "//")
BOOLEANS = {"true": True, "false": False, "yes": True, "no": False}
SAMPLE_LINES = 100
END = "end"  # a line after the last, which an open quotation mark would swallow
CellTest = Callable[[str], bool]


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    """No titles, comments or empty rows. Empty cells at the end of a row are dropped."""

    header: list[str] | None
    rows: list[Row]


def split_table(text: str, is_key: CellTest, is_column: CellTest) -> Table:
    """`is_key` knows what a row is about, such as a formula; `is_column` knows a column's name.

    A row with a key and a number is data, and the separator is the one that gives most such rows.
    Faulty rows are kept, for the caller to report.
    """

    def is_data(row: Row) -> bool:
        numbers = sum(number(cell) is not None for cell in row.cells)
        numbers += row.cells[-1].lower() in BOOLEANS
        # A key such as 007 is a number itself.
        return any(numbers > (number(cell) is not None) and is_key(cell) for cell in row.cells)

    def merit(separator: str) -> tuple[int, int, bool]:
        sample = _split(lines[:SAMPLE_LINES], separator)
        names = sum(len(cells) > 1 and any(map(is_column, cells)) for _, cells in sample)
        return sum(map(is_data, sample)), names, bool(sample) and len(sample[-1].cells) > 1

    # A lone quotation mark in a comment would join the rows after it.
    lines = [
        line.replace('"', "") if line.startswith(COMMENT_MARKS) and line.count('"') % 2 else line
        for line in text.split("\n")
    ]
    *rows, last = _split([*lines, END], max(SEPARATORS, key=merit))
    if last.cells != [END]:
        opened = last.line - sum(cell.count("\n") for cell in last.cells)
        raise InputError(f"a quotation mark near line {opened} is never closed")
    if not rows:
        return Table(None, [])
    sound = (i for i, row in enumerate(rows) if not _is_comment(row, is_key) and is_data(row))
    first = next(sound, len(rows))
    width = len(rows[min(first, len(rows) - 1)].cells)
    header, faulty = _head(rows[:first], width, is_key, is_column)
    # Tables that were joined repeat their header.
    rows = faulty + [r for r in rows[first:] if not _is_comment(r, is_key) and r.cells != header]
    # A spreadsheet's table may have empty columns before or within it.
    filled = {i for row in rows for i, cell in enumerate(row.cells) if cell}
    filled |= {i for i, name in enumerate(header or ()) if name}

    def kept(cells: list[str]) -> list[str]:
        return [cell for i, cell in enumerate(cells) if i in filled]

    return Table(header and kept(header), [Row(line, kept(cells)) for line, cells in rows])


def number(cell: object) -> float | None:
    """A finite number, with a point or a comma as its decimal mark; otherwise None."""
    try:
        value = float(str(cell).lstrip("'").replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _split(lines: list[str], separator: str) -> list[Row]:
    trimmed = ("" if line.lower().startswith("sep=") else line.strip(" ") for line in lines)
    reader = csv.reader(
        (f"{line}\n" for line in trimmed), delimiter=separator, skipinitialspace=True
    )
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"it is not CSV: {error}") from error
    for _, cells in rows:
        while cells and not cells[-1]:
            cells.pop()
    return [row for row in rows if "".join(row.cells).strip(SEPARATORS)]


def _is_comment(row: Row, is_key: CellTest) -> bool:
    first = next(filter(None, row.cells))
    return first.startswith(COMMENT_MARKS) and not is_key(first)


def _head(
    above: list[Row], width: int, is_key: CellTest, is_column: CellTest
) -> tuple[list[str] | None, list[Row]]:
    """Of the rows above the first sound one: the header, and faulty data."""
    header, faulty, is_named = None, list[Row](), False
    for row in above:
        cells = row.cells
        bare = [cells[0].lstrip("#%!/ "), *cells[1:]]
        if bare[0] == "" != cells[0] and len(bare) > width:  # a lone mark before the names
            del bare[0]
        names_columns = len(bare) > 1 and any(map(is_column, bare))
        ends_in_number = number(cells[-1]) is not None
        if _is_comment(row, is_key):  # numpy writes its header as a comment
            if names_columns and len(bare) == width and not is_named:
                header, faulty = bare, []
        elif names_columns:
            header, faulty, is_named = cells, [], True
        elif any(map(is_key, cells)) or (len(cells) > 1 and (is_named or ends_in_number)):
            faulty.append(row)
        elif len(cells) == width > 1:
            header, faulty = cells, []
    return header, faulty
