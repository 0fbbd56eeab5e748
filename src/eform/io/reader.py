"""Read each structure in files, folders and archives, or say why not."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from ase import Atoms

from eform.errors import InputError, one_line, printable
from eform.io import formats
from eform.io.content import as_text
from eform.io.folders import File, open_file, walk, with_members
from eform.io.pymatgen_json import atoms_from_dict, structure_dicts
from eform.structure.checks import check_geometry, check_periodic
from eform.structure.record import as_crystal

# What cuts a format's text into structures, if it holds several, and what parses each.
# They are imported when they are needed: `ase.io` alone takes a second.
PARSERS = {
    "cif": ("cif_text:split_cif", "cif:parse_cif"),
    "mcif": ("cif_text:split_cif", "cif:parse_cif"),
    "vasp": ("poscar:split_poscar", "poscar:parse_poscar"),
    "extxyz": ("extxyz:split_extxyz", "extxyz:parse_extxyz"),
    "res": ("shelx:split_res", "shelx:parse_res"),
    "espresso-in": (None, "espresso:parse_espresso_input"),
    "lammps-data": (None, "lammps:parse_data"),
    "lammps-dump": ("lammps:split_dump", "lammps:parse_dump"),
}


@dataclass(frozen=True)
class Entry:
    """A checked crystal, or the error that refused it. `source` is `file`, or `file#2` of many."""

    source: str
    atoms: Atoms | None = None
    error: InputError | None = None
    path: Path | None = field(default=None, compare=False)  # the file, or archive, that holds it


def read_paths(paths: Iterable[Path], every_step: bool = False) -> Iterator[Entry]:
    """Files, and the structure files below folders, in order of name. Hidden ones are skipped."""
    for path in paths:
        # pathlib's tests raise an error where a name is too long, or a folder is forbidden.
        if os.path.isdir(path):  # noqa: PTH112
            yield from _gathered(path, walk(path, every_step), every_step)
        else:
            yield from read_file(path, every_step)


def read_file(path: Path, every_step: bool = False) -> Iterator[Entry]:
    """Crystals, with their results in `calc`; of a DFT run's output, the last ionic step.

    `every_step` reads training frames: each ionic step, and molecules and open slabs too.
    """
    file = open_file(path)
    if file.kind == "zip":
        return _gathered(path, [file], every_step)
    return read_entries(file, every_step)


def read_one(path: Path) -> Atoms:
    """The only structure in a file."""
    first, *others = islice(read_file(path), 2)
    if others:
        raise InputError(f"{path}: it holds several structures, where one is needed")
    if first.atoms is None:
        raise InputError(f"{path}: {first.error}")
    return first.atoms


def read_entries(file: File, every_step: bool) -> Iterator[Entry]:
    outcomes = _outcomes(file, every_step)
    head = list(islice(outcomes, 2)) or [InputError("it holds no structure")]
    for number, outcome in enumerate(chain(head, outcomes), 1):
        source = f"{file.source}#{number}" if len(head) > 1 else file.source
        if isinstance(outcome, InputError):
            yield Entry(source, None, outcome, file.path)
        else:
            yield Entry(source, outcome, None, file.path)


def _gathered(root: Path, files: Iterable[File], every_step: bool) -> Iterator[Entry]:
    found = False
    try:
        for file in with_members(files, every_step):
            if file.kind:
                found = True
                yield from read_entries(file, every_step)
        if not found:
            container = "folder" if root.is_dir() else "archive"
            raise InputError(f"the {container} holds no structure files")
    except InputError as error:
        yield Entry(printable(str(root)), None, error, root)


def _outcomes(file: File, every_step: bool) -> Iterator[Atoms | InputError]:
    check = check_geometry if every_step else check_periodic
    # The parsers raise errors of every type on bad input.
    try:
        parse, pieces = _parser_and_pieces(file, every_step)
        for piece in pieces:
            try:
                atoms = parse(piece)
                check(as_crystal(atoms))
            except Exception as error:
                yield _refusal(file, error)
            else:
                yield atoms
    except Exception as error:
        yield _refusal(file, error)


def _refusal(file: File, error: Exception) -> InputError:
    if isinstance(error, InputError):
        error.args = (one_line(error),)
        return error.with_traceback(None)
    return InputError(f"not a readable {file.kind} file: {one_line(error)}")


def _parser_and_pieces(file: File, every_step: bool) -> tuple[Callable[..., Atoms], Iterable[Any]]:
    kind = file.kind
    content = file.read() if kind else file.read(1)  # which refuses a missing or empty file
    if kind is None:
        names = ", ".join([*formats.SUFFIXES, *formats.READ_ONLY_SUFFIXES])
        raise InputError(f"it has no known format: POSCAR, a DFT code's output, LAMMPS, {names}")
    if kind == "zip":
        raise InputError("it is an archive inside an archive: unpack the outer one")
    if kind in PARSERS:
        text, (split, parse) = as_text(content), PARSERS[kind]
        pieces = resolve_name(f"eform.io.{split}")(text) if split else [text]
        return resolve_name(f"eform.io.{parse}"), pieces
    if kind in formats.OUTPUTS:
        from eform.io.calculations import last_structure, read_steps

        text = as_text(content, may_hold_nuls=True)  # VASP may print uninitialised bytes
        steps = read_steps(text, kind) if every_step else [last_structure(text, kind, file.source)]
        return _parsed, steps
    if kind == "json" and not _is_ase_database(record := json.loads(as_text(content))):
        return atoms_from_dict, structure_dicts(record)
    from eform.io.ase_files import read_ase_file

    return _parsed, read_ase_file(as_text(content).encode() if kind == "json" else content, kind)


def _parsed(outcome: Atoms | InputError) -> Atoms:
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _is_ase_database(record: object) -> bool:
    return isinstance(record, dict) and {"ids", "nextid"} <= record.keys()
