"""The engine's shared library, which is built with the package from `src/engine`."""

import ctypes
import sys
import weakref
from ctypes import byref, c_char_p, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from eform import native
from eform.errors import InputError, one_line

INTERFACE, OUT_OF_MEMORY = 1, 2  # as in eform.h
FILE_NAME = "libeform" + {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")
REBUILD = "install eform again where there is g++ or clang++, or run `make install` in a checkout"


class NoEngineError(InputError):
    """The library was not built, or cannot be loaded."""


def find_library() -> Path:
    # An editable install has a second folder, for what it built.
    for folder in (Path(__file__).parent, *map(Path, native.__path__)):
        if (folder / FILE_NAME).is_file():
            return folder / FILE_NAME
    raise NoEngineError(f"it was not built: {REBUILD}")


@cache
def open_library() -> ctypes.CDLL:
    return load_library(find_library())


def load_library(path: Path) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise NoEngineError(f"{one_line(error)}: {REBUILD}") from error
    if library.eform_interface() != INTERFACE:
        raise NoEngineError(f"it was built from other sources: {REBUILD}")
    library.eform_error.restype = library.eform_instructions.restype = c_char_p
    if not library.eform_instructions():
        raise InputError(library.eform_error().decode())
    return library


class Handle:
    """An object in the library, which the function `eform_<make>` makes."""

    def __init__(self, kind: str, make: str, *arguments: Any) -> None:
        self.library, self._as_parameter_ = open_library(), c_void_p()
        self._check(getattr(self.library, f"eform_{make}")(*arguments, byref(self._as_parameter_)))
        free = getattr(self.library, f"eform_free_{kind}")
        # At exit, another thread may still be inside a call.
        weakref.finalize(self, free, self._as_parameter_).atexit = False

    def call(self, function: str, *arguments: Any) -> None:
        self._check(getattr(self.library, f"eform_{function}")(self, *arguments))

    def _check(self, status: int) -> None:
        if status:
            message = self.library.eform_error().decode(errors="replace")
            raise (MemoryError if status == OUT_OF_MEMORY else InputError)(message)


class Workspace(Handle):
    """Working memory, which serves one call at a time."""

    def __init__(self) -> None:
        super().__init__("workspace", "new_workspace")
