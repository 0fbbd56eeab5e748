"""pymatgen's structures in JSON, read as data."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from ase import Atoms

from eform.errors import InputError
from eform.io.fixed import fix, fixed_flags
from eform.structure.record import crystal_from_dict


def structure_dicts(record: Any) -> Iterator[dict[str, Any]]:
    """Structures at any depth: alone, in lists, or inside entries."""
    if isinstance(record, dict) and "sites" in record:
        yield record
    elif isinstance(record, dict | list):
        for value in record.values() if isinstance(record, dict) else record:
            yield from structure_dicts(value)


def atoms_from_dict(structure: dict[str, Any]) -> Atoms:
    if "lattice" not in structure:
        raise InputError("the structure has no cell")
    atoms = crystal_from_dict(structure).to_atoms()
    if len(atoms):
        fix(atoms, ~np.array([_free(site) for site in structure["sites"]]))
    return atoms


def _free(site: dict[str, Any]) -> np.ndarray:
    flags = (site.get("properties") or {}).get("selective_dynamics")
    if isinstance(flags, dict):  # how monty writes an array
        flags = flags["data"]
    flags = np.ravel(True if flags is None else flags)
    if flags.dtype.kind == "U":
        flags = np.array([flag.lstrip(".")[:1] not in "fF" for flag in flags])
    return np.broadcast_to(flags.astype(bool), 3)


def format_json(structures: Sequence[Atoms]) -> str:
    from pymatgen.core import Lattice, Structure

    records = []
    for atoms in structures:
        flags = fixed_flags(atoms, cartesian=False)[0]
        structure = Structure(
            Lattice(atoms.cell.array),
            atoms.get_chemical_symbols(),
            atoms.positions,
            coords_are_cartesian=True,
            site_properties={"selective_dynamics": (~flags).tolist()} if flags.any() else None,
        )
        records.append(structure.as_dict())
    return json.dumps(records[0] if len(records) == 1 else records)
