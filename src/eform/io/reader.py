"""Find structure files, and read each structure in them or say why not."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path, PurePosixPath

from ase import Atoms

from eform.errors import InputError, one_line, printable
from eform.io import formats
from eform.io.content import as_text, open_archive, read_bytes, read_member, read_opening
from eform.io.formats import SUFFIXES, format_of
from eform.io.pymatgen_json import atoms_from_dict, structure_dicts
from eform.structure.checks import check_geometry, check_periodic
from eform.structure.record import as_crystal

__all__ = [
    "SUFFIXES",
    "Entry",
    "atoms_from_dict",
    "format_of",
    "read_file",
    "read_one",
    "read_paths",
]
Parser = Callable[[], Atoms]


@dataclass(frozen=True)
class Entry:
    """A checked crystal, or the cause of its refusal. `source` is `file`, or `file#2` of many."""

    source: str
    atoms: Atoms | None = None
    error: str = ""
    path: Path | None = field(default=None, compare=False)  # the file, or archive, that holds it


def read_paths(paths: Iterable[Path], every_step: bool = False) -> Iterator[Entry]:
    """Files, and the structure files below folders, in order of name. Hidden ones are skipped."""
    for path in paths:
        # pathlib's tests raise an error where a name is too long, or a folder is forbidden.
        if not os.path.isdir(path):  # noqa: PTH112
            yield from read_file(path, every_step)
            continue
        found = False
        unreadable: list[OSError] = []
        for folder, folders, names in os.walk(path, onerror=unreadable.append):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for name in _structure_files(names, partial(_opening, folder), every_step):
                found = True
                yield from read_file(Path(folder, name), every_step)
        yield from (Entry(printable(e.filename), error=one_line(e)) for e in unreadable)
        if not found:
            yield Entry(printable(str(path)), error="the folder holds no structure files")


def read_file(path: Path, every_step: bool = False) -> Iterator[Entry]:
    """Crystals, with their results in `calc`; of a DFT run's output, the last ionic step.

    `every_step` reads training frames: each ionic step, and molecules and open slabs too.
    """
    return (replace(entry, path=path) for entry in _file_entries(path, every_step))


def _file_entries(path: Path, every_step: bool) -> Iterator[Entry]:
    if format_of(path.name) == "zip":
        return _archive_entries(path, every_step)
    kind = format_of(path.name) or formats.format_by_opening(read_opening(path))
    if kind is None and os.path.exists(path):  # noqa: PTH110
        names = ", ".join([*SUFFIXES, *formats.READ_ONLY_SUFFIXES])
        cause = f"its name shows no known format: POSCAR, CONTCAR, OUTCAR, vasprun.xml, {names}"
        return iter([Entry(printable(str(path)), error=cause)])
    return _entries(printable(str(path)), str(kind), partial(read_bytes, path), every_step)


def read_one(path: Path) -> Atoms:
    """The only structure in a file."""
    first, *others = islice(read_file(path), 2)
    if others:
        raise InputError(f"{path}: it holds several structures, where one is needed")
    if first.atoms is None:
        raise InputError(f"{path}: {first.error}")
    return first.atoms


def _opening(folder: str, name: str) -> bytes:
    return read_opening(Path(folder, name))


def _structure_files(
    names: Iterable[str], opening: Callable[[str], bytes], every_step: bool
) -> dict[str, str]:
    """The format of each file worth reading among those of one folder."""
    kinds = {}
    for name in sorted(name for name in names if not name.startswith(".")):
        kind = format_of(name)
        if kind is None and formats.may_be_structure(name):
            kind = formats.format_by_opening(opening(name))
        if kind:
            kinds[name] = kind
    # One VASP run leaves its last structure in three files, and its steps in two.
    plain = {name.lower().removesuffix(".gz") for name in kinds}
    repeats = {"outcar"} if "vasprun.xml" in plain else set()
    if "contcar" in plain and not every_step:
        repeats = {"outcar", "vasprun.xml"}
    # An archive beside loose files is usually where they came from.
    loose = {name: kind for name, kind in kinds.items() if kind != "zip"}
    return {
        name: kind
        for name, kind in (loose or kinds).items()
        if name.lower().removesuffix(".gz") not in repeats
    }


def _archive_entries(path: Path, every_step: bool) -> Iterator[Entry]:
    """A ZIP is read as a folder, in memory. Archives inside it are left alone."""
    source, found = printable(str(path)), False
    try:
        with open_archive(path) as archive:
            folders: dict[tuple[str, ...], dict[str, str]] = {}
            for member in archive.namelist():
                *parents, name = PurePosixPath(member).parts or [""]
                if not member.endswith("/") and not any(p.startswith(".") for p in parents):
                    folders.setdefault(tuple(parents), {})[name] = member
            for _, members in sorted(folders.items()):
                read = {name: partial(read_member, archive, m) for name, m in members.items()}
                kinds = _structure_files(members, partial(_member_opening, read), every_step)
                for name in (name for name in kinds if kinds[name] != "zip"):
                    found = True
                    inner = f"{source}/{members[name]}"
                    yield from _entries(inner, kinds[name], read[name], every_step)
    except InputError as error:
        yield Entry(source, error=one_line(error))
    else:
        if not found:
            yield Entry(source, error="the archive holds no structure files")


def _member_opening(read: dict[str, partial[bytes]], name: str) -> bytes:
    try:
        return read[name](formats.OPENING_BYTES)
    except InputError:
        return b""


def _entries(name: str, kind: str, read: Callable[[], bytes], every_step: bool) -> Iterator[Entry]:
    outcomes = _outcomes(name, kind, read, every_step)
    head = list(islice(outcomes, 2))
    if not head:
        yield Entry(name, error="it holds no structure")
    for number, outcome in enumerate(chain(head, outcomes), 1):
        source = f"{name}#{number}" if len(head) > 1 else name
        yield Entry(source, error=outcome) if isinstance(outcome, str) else Entry(source, outcome)


def _outcomes(
    name: str, kind: str, read: Callable[[], bytes], every_step: bool
) -> Iterator[Atoms | str]:
    check = check_geometry if every_step else check_periodic
    # The parsers raise errors of every type on bad input.
    try:
        for parse in _parsers(name, kind, read(), every_step):
            try:
                atoms = parse()
                check(as_crystal(atoms))
            except Exception as error:
                yield _cause(kind, error)
            else:
                yield atoms
    except Exception as error:
        yield _cause(kind, error)


def _cause(kind: str, error: Exception) -> str:
    if isinstance(error, InputError):
        return one_line(error)
    return f"not a readable {kind} file: {one_line(error)}"


def _parsers(name: str, kind: str, content: bytes, every_step: bool) -> Iterator[Parser]:
    # Each format imports its own parser: `ase.io` alone takes a second.
    if kind in ("cif", "mcif"):
        from eform.io import cif

        yield from (partial(cif.parse_cif, block) for block in cif.split_cif(as_text(content)))
    elif kind == "vasp":
        from eform.io.poscar import parse_poscar

        yield partial(parse_poscar, as_text(content))
    elif kind == "extxyz":
        from eform.io.extxyz import parse_extxyz, split_extxyz

        yield from (partial(parse_extxyz, frame) for frame in split_extxyz(as_text(content)))
    elif kind == "res":
        from eform.io.shelx import parse_res, split_res

        yield from (partial(parse_res, part) for part in split_res(as_text(content)))
    elif kind == "espresso-in":
        from eform.io.espresso import parse_espresso_input

        yield partial(parse_espresso_input, as_text(content))
    elif kind == "json" and not _is_ase_database(record := json.loads(as_text(content))):
        yield from (partial(atoms_from_dict, found) for found in structure_dicts(record))
    else:
        from eform.io.calculations import read_ase_file, read_output

        if kind in formats.OUTPUTS:
            # VASP may print uninitialised bytes.
            found = read_output(as_text(content.replace(b"\0", b"")), kind, name, every_step)
        else:
            found = read_ase_file(as_text(content).encode() if kind == "json" else content, kind)
        yield from (partial(lambda atoms: atoms, atoms) for atoms in found)


def _is_ase_database(record: object) -> bool:
    return isinstance(record, dict) and {"ids", "nextid"} <= record.keys()
