"""The files below a folder or in an archive, and which of them hold structures."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from eform.errors import InputError, printable
from eform.io.content import as_text, open_archive, read_bytes, read_member
from eform.io.formats import OPENING_BYTES, format_by_opening, format_of, unpacked_name

Read = Callable[..., bytes]  # the content or, given a size, its start


class File(NamedTuple):
    """`kind` is its format, if it has one. `path` is the file itself, or its archive."""

    source: str
    kind: str | None
    read: Read
    path: Path


def open_file(path: Path) -> File:
    return _file(str(path), partial(read_bytes, path), path)


def walk(root: Path, every_step: bool = False) -> Iterator[File]:
    """Every file below a folder that is not hidden, in order of name, a folder's own files first.

    A VASP run leaves its last structure in three files, and its steps in two: one is given.
    """
    unreadable: list[OSError] = []
    visited = set()
    for folder, folders, names in os.walk(root, onerror=unreadable.append, followlinks=True):
        is_new = (real := os.path.realpath(folder)) not in visited
        visited.add(real)
        folders[:] = sorted(name for name in folders if is_new and not name.startswith("."))
        for name in _distinct(names, every_step) if is_new else ():
            yield open_file(Path(folder, name))
    for error in unreadable:
        raise InputError(f"{printable(error.filename)} cannot be read: {error.strerror}")


def with_members(files: Iterable[File], every_step: bool = False) -> Iterator[File]:
    """Each ZIP gives way to its files, which must be read before the next one is asked for."""
    for file in files:
        if file.kind != "zip":
            yield file
            continue
        try:
            archive = open_archive(file.path)
        except InputError as error:
            yield file._replace(read=partial(_refuse, error))
            continue
        with archive:
            folders: dict[tuple[str, ...], dict[str, str]] = {}
            for member in archive.namelist():
                *parents, name = member.replace("\\", "/").split("/")  # as PowerShell packs them
                if name and not any(part.startswith(".") and part != "." for part in parents):
                    folders.setdefault(tuple(parents), {})[name] = member
            for _, members in sorted(folders.items()):
                for member in map(members.__getitem__, _distinct(members, every_step)):
                    read = partial(read_member, archive, member)
                    yield _file(f"{file.path}/" + member.replace("\\", "/"), read, file.path)


def _refuse(error: InputError) -> bytes:
    raise error


def _file(source: str, read: Read, path: Path) -> File:
    try:
        kind = format_of(Path(source).name)
        kind = kind or format_by_opening(as_text(read(OPENING_BYTES), may_hold_nuls=True))
    except (InputError, OSError):
        kind = None
    return File(printable(source), kind, read, path)


def _distinct(names: Iterable[str], every_step: bool) -> list[str]:
    # Windows hides Thumbs.db, which is no ASE database.
    shown = (name for name in sorted(names) if name[0] != "." and name != "Thumbs.db")
    plain = {name: unpacked_name(name).lower() for name in shown}
    present = set(plain.values())
    # Workflows give each file of a run the same tag, as in OUTCAR.relax1.
    repeats = {name.replace("vasprun.xml", "outcar") for name in present if "vasprun.xml" in name}
    if "contcar" in present and not every_step:
        repeats |= {"outcar", "vasprun.xml"}
    return [name for name in plain if plain[name] not in repeats]
