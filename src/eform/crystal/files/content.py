"""A file's bytes and text."""

import gzip
import zlib
from pathlib import Path

import webencodings

from eform.errors import InputError

MAX_FILE_BYTES = 2**30


def read_bytes(path: Path) -> bytes:
    """The content, unpacked if the name ends in `.gz`."""
    if not path.is_file():
        raise InputError("it is not a regular file" if path.exists() else "there is no such file")
    too_large = InputError(f"it holds more than {MAX_FILE_BYTES:,} bytes: split it")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise too_large
    content = bytearray()
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            while piece := file.read(2**20):
                content += piece
                if len(content) > MAX_FILE_BYTES:
                    raise too_large
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"it cannot be read: {error}") from error
    if not content:
        raise InputError("the file is empty")
    return bytes(content)


def as_text(content: bytes) -> str:
    """UTF-8, or what a byte-order mark says, with Unix line ends."""
    text: str = webencodings.decode(content, "utf-8")[0]
    # Joining files leaves marks inside the text, and DOS programs end it with Ctrl-Z.
    text = text.replace("\ufeff", "").rstrip("\x1a")
    if "\0" in text:
        raise InputError("it is binary, or UTF-16 without a byte-order mark: save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")
