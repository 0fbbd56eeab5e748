"""Files that we write: whole or not at all, and numbered by format."""

import csv
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pooch

from eform.errors import InputError


def cache_root() -> Path:
    """Where downloads and graph caches live."""
    return Path(os.environ.get("EFORM_CACHE") or pooch.os_cache("eform")).expanduser()


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def check_format(content: Mapping[str, Any], newest: int, source: Path | str) -> None:
    """Refuse a stored record that a later release wrote."""
    if content.get("format") not in range(1, newest + 1):
        raise InputError(
            f"{source} has format {content.get('format')}, and this eform reads up to format "
            f"{newest}: upgrade eform"
        )


def read_record(path: Path, newest_format: int) -> dict[str, Any]:
    """Read a JSON record that carries a format number."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error
    check_format(content, newest_format, path)
    return content


def csv_cell(value: Any) -> Any:
    """Leave missing numbers empty, and stop a spreadsheet from running text as a formula."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return "'" + value
    return "" if value is None or value != value else value


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    with atomic_path(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows([csv_cell(row.get(column)) for column in columns] for row in rows)
