"""Structures as people hold them: paths, folders, ASE or pymatgen objects, or a column of them."""

import os
from collections.abc import Hashable, Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ase import Atoms

from eform.errors import InputError, printable
from eform.io.pymatgen_json import atoms_from_dict
from eform.io.reader import Entry, read_paths
from eform.structure.checks import check_cell
from eform.structure.record import Crystal, as_crystal


def read_inputs(inputs: Any) -> Iterator[tuple[Hashable, Entry]]:
    """Each structure or its refusal, with its input's label: a column's index, or a position.

    An object's `source` is that label.
    """
    labelled: Iterable[tuple[Hashable, Any]]
    if _is_one(inputs):
        labelled = [(0, inputs)]
    elif hasattr(inputs, "columns"):
        raise InputError("give one column of the table, such as table['structure']")
    elif hasattr(inputs, "items"):
        labelled = inputs.items()
    elif isinstance(inputs, Iterable):
        labelled = enumerate(inputs)
    else:
        raise InputError(f"expected paths or structures, not {type(inputs).__name__}")
    for label, item in labelled:
        if isinstance(item, PathLike) or (isinstance(item, str) and not _is_content(item)):
            yield from ((label, entry) for entry in read_paths([Path(item).expanduser()]))
            continue
        source = printable(str(label))
        try:
            entry = Entry(source, _as_atoms(item))
        except InputError as error:
            entry = Entry(source, error=error)
        yield label, entry


def _is_one(item: Any) -> bool:
    if isinstance(item, str | PathLike | Atoms | Crystal) or _is_record(item):
        return True
    # A column would answer for its index, too.
    return hasattr(type(item), "sites") or _holds_structure(item)


def _holds_structure(item: Any) -> bool:
    """As pymatgen's `ComputedStructureEntry` does."""
    return isinstance(getattr(type(item), "structure", None), property)


def _is_content(text: str) -> bool:
    """As in a table's column of CIFs. An empty cell must not mean the current folder."""
    is_data = "\n" in text or text.startswith("{")
    return not text or (is_data and not os.path.exists(text))  # noqa: PTH110


def _is_record(item: Any) -> bool:
    return isinstance(item, Mapping) and "sites" in item and "lattice" in item


def _as_atoms(item: Any) -> Atoms:
    if isinstance(item, str):
        raise InputError("the text is no path: parse it first, as with Structure.from_str")
    if _is_record(item):
        return atoms_from_dict(item)
    if _holds_structure(item):
        item = item.structure
    check_cell(crystal := as_crystal(item))
    if isinstance(item, Atoms):
        return item.copy()  # without its calculator
    if "selective_dynamics" in getattr(item, "site_properties", ()):
        return atoms_from_dict(item.as_dict())
    return crystal.to_atoms()
