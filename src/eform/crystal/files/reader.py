"""Find structure files, and read each structure in them or say why not."""

import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import ase.io
from ase import Atoms

from eform.crystal.checks import check_periodic
from eform.crystal.files.cif import parse_cif, split_cif
from eform.crystal.files.content import as_text, read_bytes
from eform.crystal.files.extxyz import parse_extxyz, split_extxyz
from eform.crystal.files.poscar import parse_poscar
from eform.crystal.record import as_crystal, crystal_from_dict
from eform.errors import InputError, one_line

SUFFIXES = {
    ".cif": "cif",
    ".vasp": "vasp",
    ".poscar": "vasp",
    ".contcar": "vasp",
    ".xyz": "extxyz",
    ".extxyz": "extxyz",
    ".json": "json",
    ".traj": "traj",
    ".db": "db",
}
Parser = Callable[[], Atoms]


@dataclass(frozen=True)
class Entry:
    """A checked crystal, or the cause of its refusal. `source` is `file`, or `file#2` of many."""

    source: str
    atoms: Atoms | None = None
    error: str = ""


def format_of(name: str) -> str | None:
    name = name.lower().removesuffix(".gz")
    by_name = "vasp" if "poscar" in name or "contcar" in name else None
    return SUFFIXES.get(Path(name).suffix, by_name)


def read_paths(paths: Iterable[Path]) -> Iterator[Entry]:
    """Files, and the structure files below folders, in order of name. Hidden ones are skipped."""
    for path in paths:
        if not path.is_dir():
            yield from read_file(path)
            continue
        found = False
        unreadable: list[OSError] = []
        for folder, folders, names in os.walk(path, onerror=unreadable.append):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for name in sorted(names):
                if format_of(name) and not name.startswith("."):
                    found = True
                    yield from read_file(Path(folder, name))
        yield from (Entry(error.filename, error=one_line(error)) for error in unreadable)
        if not found:
            yield Entry(str(path), error="the folder holds no structure files")


def read_file(path: Path) -> Iterator[Entry]:
    outcomes = _outcomes(path)
    head = list(islice(outcomes, 2))
    if not head:
        yield Entry(str(path), error="it holds no structure")
    for number, outcome in enumerate(chain(head, outcomes), 1):
        source = f"{path}#{number}" if len(head) > 1 else str(path)
        yield Entry(source, error=outcome) if isinstance(outcome, str) else Entry(source, outcome)


def read_one(path: Path) -> Atoms:
    """The only structure in a file."""
    first, *others = islice(read_file(path), 2)
    if others:
        raise InputError(f"{path}: it holds several structures, where one is needed")
    if first.atoms is None:
        raise InputError(f"{path}: {first.error}")
    return first.atoms


def _outcomes(path: Path) -> Iterator[Atoms | str]:
    # The parsers raise errors of every type on bad input.
    try:
        for parse in _parsers(path):
            try:
                atoms = parse()
                check_periodic(as_crystal(atoms))
            except Exception as error:
                yield _cause(path, error)
            else:
                yield atoms
    except Exception as error:
        yield _cause(path, error)


def _cause(path: Path, error: Exception) -> str:
    if isinstance(error, InputError):
        return one_line(error)
    return f"not a readable {format_of(path.name)} file: {one_line(error)}"


def _parsers(path: Path) -> Iterator[Parser]:
    kind = format_of(path.name)
    if kind is None and path.exists():
        raise InputError(f"its name shows no known format: POSCAR, CONTCAR, {', '.join(SUFFIXES)}")
    content = read_bytes(path)
    if kind == "cif":
        yield from (partial(parse_cif, block) for block in split_cif(as_text(content)))
    elif kind == "vasp":
        yield partial(parse_poscar, as_text(content))
    elif kind == "extxyz":
        yield from (partial(parse_extxyz, frame) for frame in split_extxyz(as_text(content)))
    elif kind == "json":
        record = json.loads(text := as_text(content))
        if isinstance(record, dict) and {"ids", "nextid"} <= record.keys():
            yield from _through_ase(text.encode(), "json")
        else:
            yield from (partial(_from_dict, found) for found in _structure_dicts(record))
    else:
        yield from _through_ase(content, str(kind))


def _through_ase(content: bytes, kind: str) -> Iterator[Parser]:
    # A copy: ASE takes some file names for server addresses, and may write to a database.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, f"copy.{kind}")
        copy.write_bytes(content)
        for atoms in ase.io.iread(copy, ":", kind, do_not_split_by_at_sign=True):
            yield partial(lambda found: found, atoms)


def _structure_dicts(record: Any) -> Iterator[dict[str, Any]]:
    """pymatgen structures at any depth: alone, in lists, or inside entries."""
    if isinstance(record, dict) and "sites" in record:
        yield record
    elif isinstance(record, dict | list):
        for value in record.values() if isinstance(record, dict) else record:
            yield from _structure_dicts(value)


def _from_dict(structure: dict[str, Any]) -> Atoms:
    if "lattice" not in structure:
        raise InputError("the structure has no cell")
    return crystal_from_dict(structure).to_atoms()
