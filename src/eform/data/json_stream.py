"""The items of one array in a large JSON file, read in bounded memory."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

import ijson
import numpy as np

from eform.errors import InputError, one_line

MAX_DEPTH = 32  # a pymatgen structure in Matbench's layout has 8 levels
MAX_ITEM_BYTES = 2**26
# Beyond the first size, a file may unpack only as far as real data does, which is about tenfold.
FREE_BYTES, MAX_EXPANSION = 2**30, 100

_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_NOT_MARKS = bytes(set(range(256)) - set(b'[]{}"'))
_LEVEL_STEP = np.zeros(256, dtype=np.int8)
_LEVEL_STEP[list(b"[{")], _LEVEL_STEP[list(b"]}")] = 1, -1


def stream_items(path: Path, prefix: str) -> Iterator[Any]:
    """The values under an ijson `prefix`, such as `data.item`. A `.gz` file is unpacked."""
    with _opened(path) as bounded:
        for item in ijson.items(bounded, prefix, use_float=True):
            bounded.item_bytes = 0
            yield item


def column_names(path: Path) -> list[str]:
    """Those that pandas writes before `data`."""
    with _opened(path) as bounded:
        head = takewhile(lambda event: event[0] != "data", ijson.parse(bounded))
        return [str(value) for prefix, _, value in head if prefix == "columns.item"]


@contextmanager
def _opened(path: Path) -> Iterator["_Bounded"]:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        try:
            yield _Bounded(file, max(FREE_BYTES, MAX_EXPANSION * path.stat().st_size))
        except (ijson.JSONError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"the file is truncated or not JSON: {one_line(error)}") from error


class _Bounded:
    """Checks each piece before the parser sees it: ijson's memory grows as the depth squared."""

    def __init__(self, file: io.BufferedIOBase, most_bytes: int) -> None:
        self.file, self.most_bytes = file, most_bytes
        self.total_bytes = self.item_bytes = 0
        self._depth, self._in_string, self._open_escape = 0, False, b""

    def read(self, size: int) -> bytes:
        piece = self.file.read(size)
        self.total_bytes += len(piece)
        self.item_bytes += len(piece)
        if self.item_bytes > MAX_ITEM_BYTES:
            raise InputError(
                f"it holds more than {MAX_ITEM_BYTES:,} bytes without a whole row: "
                "check its layout, or save the rows as Parquet"
            )
        if self.total_bytes > self.most_bytes:
            raise InputError(f"it unpacks to more than {self.most_bytes:,} bytes: split it")
        if self._deepest(piece) > MAX_DEPTH:
            raise InputError(f"it is nested more than {MAX_DEPTH} levels deep: check its layout")
        return piece

    def _deepest(self, piece: bytes) -> int:
        plain = _ESCAPE.sub(b"", self._open_escape + piece)
        self._open_escape = b"\\" if plain.endswith(b"\\") else b""
        marks = np.frombuffer(plain.translate(None, _NOT_MARKS), dtype=np.uint8)
        if not len(marks):
            return self._depth
        in_string = np.logical_xor.accumulate(marks == ord('"')) ^ self._in_string
        depths = self._depth + np.cumsum(_LEVEL_STEP[marks] * ~in_string)
        self._depth, self._in_string = int(depths[-1]), bool(in_string[-1])
        return int(depths.max())
