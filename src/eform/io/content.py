"""A file's bytes and text."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path, PurePath
from typing import IO, TYPE_CHECKING

import webencodings

from eform.errors import InputError
from eform.io.formats import COMPRESSIONS, OPENING_BYTES

if TYPE_CHECKING:
    from zipfile import ZipFile

MAX_FILE_BYTES = 2**30


def read_bytes(path: Path, opening: int | None = None) -> bytes:
    """The content, or only its `opening` bytes; unpacked if the name ends in .gz, .bz2 or .xz."""
    _check_file(path, opening)
    return _read(path.name, lambda: path.open("rb"), opening)


def read_opening(path: Path) -> bytes:
    """The start of the content, or nothing if there is none to be had."""
    try:
        return read_bytes(path, OPENING_BYTES)
    except (InputError, OSError):
        return b""


def open_archive(path: Path) -> "ZipFile":
    from zipfile import BadZipFile, ZipFile

    _check_file(path)
    try:
        archive = ZipFile(path)
    except (BadZipFile, OSError, ValueError, NotImplementedError) as error:
        raise InputError(f"it cannot be read: {error}") from error
    # A member never unpacks to more than it declares.
    if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
        archive.close()
        raise _too_large()
    return archive


def read_member(archive: "ZipFile", name: str, opening: int | None = None) -> bytes:
    return _read(name, partial(archive.open, name), opening)


def _check_file(path: Path, opening: int | None = None) -> None:
    if not path.is_file():
        raise InputError("it is not a regular file" if path.exists() else "there is no such file")
    if path.stat().st_size > MAX_FILE_BYTES and not opening:
        raise _too_large()


def _too_large() -> InputError:
    return InputError(f"it holds more than {MAX_FILE_BYTES:,} bytes: split it")


def _read(name: str, open_file: Callable[[], IO[bytes]], opening: int | None = None) -> bytes:
    content, module = bytearray(), COMPRESSIONS.get(PurePath(name).suffix.lower())
    try:
        with open_file() as packed:
            file = import_module(module).open(packed) if module else packed
            while len(content) <= MAX_FILE_BYTES and (piece := file.read(opening or 2**16)):
                content += piece
                if opening:
                    break
    except Exception as error:  # each kind of packing has errors of its own
        raise InputError(f"it cannot be read: {error}") from error
    if len(content) > MAX_FILE_BYTES:
        raise _too_large()
    if not content:
        raise InputError("the file is empty")
    return bytes(content)


def as_text(content: bytes, may_hold_nuls: bool = False) -> str:
    """UTF-8, or what a byte-order mark says, with Unix line ends."""
    text: str = webencodings.decode(content, "utf-8")[0]
    if "\0" in text and not may_hold_nuls:
        raise InputError("it is binary, or UTF-16 without a byte-order mark: save it as UTF-8")
    # Joining files leaves marks inside the text, and DOS programs end it with Ctrl-Z.
    text = text.replace("\0", "").replace("\ufeff", "").rstrip("\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n")
