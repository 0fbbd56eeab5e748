"""Files that we write: whole or not at all, and numbered by format."""

import csv
import errno
import json
import os
import platform
import re
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from eform.errors import InputError, printable

ABANDONED_AFTER = 600  # seconds without a write, for a process that we cannot see
_FULL = (errno.ENOSPC, errno.EDQUOT)


def cache_root() -> Path:
    """Where downloads and graph caches live."""
    if chosen := os.environ.get("EFORM_CACHE"):
        return Path(chosen).expanduser()
    import platformdirs

    return Path(platformdirs.user_cache_dir("eform"))


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block succeeds."""
    with naming_full_disk(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        remove_stale_scratch(path)
        scratch = path.with_name(f".{os.getpid()}@{_machine()}.{path.name}")
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def remove_stale_scratch(path: Path) -> None:
    """Remove the drafts of `path` that killed processes left behind."""
    draft = re.compile(rf"\.(\d{{1,9}})(?:@([0-9a-f]{{8}}))?\.{re.escape(path.name)}")
    for scratch in path.parent.glob(".[0-9]*"):
        if match := draft.fullmatch(scratch.name):
            with suppress(OSError):
                visible = os.name == "posix" and match[2] in (None, _machine())
                idle = time.time() - scratch.stat().st_mtime
                if not _is_running(int(match[1])) if visible else idle > ABANDONED_AFTER:
                    scratch.unlink()


def _machine() -> str:
    """A cluster's nodes share folders, but not process numbers."""
    return f"{zlib.crc32(os.fsencode(platform.node())):08x}"


def _is_running(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


@contextmanager
def naming_full_disk(path: Path) -> Iterator[None]:
    """Turn a full disk into an `OSError` that names `path` and the remedy."""
    try:
        yield
    except Exception as error:
        # Libraries such as torch raise errors of their own while they handle the system's.
        cause: BaseException | None = error
        while cause and not (isinstance(cause, OSError) and cause.errno in _FULL):
            cause = cause.__context__
        if not isinstance(cause, OSError):
            raise
        message = f"{path} cannot be written, as the disk or quota is full: free some space"
        raise OSError(cause.errno, message) from error


def check_can_write(path: Path) -> None:
    """Find out before long work that its result can be saved. Only folders are left behind."""
    import tempfile

    if path.is_dir():
        raise InputError(f"{path} is a folder: name a file")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=path.parent) as trial:
            trial.write(bytes(4096))
    except OSError as error:
        raise InputError(
            f"{path} cannot be written ({error.strerror}): choose another place"
        ) from error


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(printable(text), encoding="utf-8")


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
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}): restore it, or delete it") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} is damaged (it holds no record): restore it, or delete it")
    check_format(content, newest_format, path)
    return content


def csv_cell(value: Any) -> Any:
    """Leave missing numbers empty, and stop a spreadsheet from running text as a formula."""
    if isinstance(value, str):
        return "'" * value.startswith(("=", "+", "-", "@", "\t", "\r")) + printable(value)
    return "" if value is None or value != value else value


class _UnixRows:
    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, row: str) -> int:
        return self._file.write(printable(row.removesuffix("\r\n")) + "\n")


def csv_writer(file: TextIO) -> Any:
    """A `csv.writer` that quotes every line break. Pass users' text through `csv_cell` first."""
    # Before Python 3.13, csv quotes a carriage return only if its own rows end in one.
    return csv.writer(_UnixRows(file), lineterminator="\r\n")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    with atomic_path(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv_writer(file)
        writer.writerow(map(csv_cell, columns))
        writer.writerows([csv_cell(row.get(column)) for column in columns] for row in rows)
