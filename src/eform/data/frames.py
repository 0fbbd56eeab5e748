"""Frames with energies, forces and stress, from any structure file that holds them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.stress import voigt_6_to_full_3x3_stress

from eform.data.table import Row
from eform.errors import InputError
from eform.io.formats import format_of
from eform.io.reader import read_file
from eform.structure.record import Crystal, as_crystal

# In order of rank: beside `REF_*`, ASE's keys often hold some model's predictions.
USUAL_KEYS = {
    "energy": ("REF_energy", "energy", "free_energy"),
    "forces": ("REF_forces", "forces", "force"),
    "stress": ("REF_stress", "REF_virial", "REF_virials", "stress", "virial", "virials"),
    "group": ("parent", "trajectory", "group"),
}
NO_KEY = "none"
VACUUM = 15.0  # Å on each open side: far beyond any graph's radius
# Formats that collect unrelated structures. A file of any other is taken as one calculation.
COLLECTIONS = ("extxyz", "db", "json")
UNLABELLED = (None, "cif", "mcif", "vasp", "json", "res", "espresso-in", "zip")


@dataclass(frozen=True)
class FrameKeys:
    """Each label's key. None takes the usual ones, and `none` leaves that label out."""

    energy: str | None = None
    forces: str | None = None
    stress: str | None = None
    virial: str | None = None
    group: str | None = None


def read_frames(path: Path, keys: FrameKeys | None = None, per_cell: bool = True) -> Iterator[Row]:
    """The frames of a file, or of a folder's files. A missing energy is NaN.

    Labels are in eV/atom: with `per_cell`, the file's energies are divided by the atoms.
    """
    keys, seen = keys or FrameKeys(), dict[str, None]()
    ids: set[str] = set()
    files = frame_files(path) if path.is_dir() else [path]
    if not files:
        raise InputError("the folder holds no file that can have energies or forces")
    entries = (entry for file in files for entry in read_file(file, every_step=True))
    for number, entry in enumerate(entries, 1):
        place = entry.source if path.is_dir() else f"frame {number}"
        if entry.atoms is None:
            raise InputError(f"{place}: {entry.error}")
        values = frame_values(entry.atoms)
        seen |= dict.fromkeys(values)
        name = Path(entry.source).relative_to(path).as_posix() if path.is_dir() else str(number)
        try:
            row = _row(name, entry.atoms, values, keys, per_cell)
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
        if row.group is None and keys.group is None:
            row = row._replace(group=_calculation(path, entry.source, entry.atoms))
        if row.id in ids:  # ASE hands a structure's id on to every step
            row = row._replace(id=f"{row.id}#{number}")
        ids.add(row.id)
        yield row
    for kind, key in vars(keys).items():
        if key not in (None, NO_KEY) and find_value(seen, (key,), False) is False:
            raise InputError(f"no frame has {key!r} for its {kind}; the keys are {list(seen)}")


def frame_files(folder: Path) -> list[Path]:
    """The files below a folder that can hold labels, in order of name. Hidden ones are skipped."""
    return [
        path
        for path in sorted(folder.rglob("*"))
        if format_of(path.name) not in UNLABELLED
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        # The two hold the same steps.
        and not (format_of(path.name) == "vasp-out" and any(path.parent.glob("vasprun.xml*")))
    ]


def frame_values(atoms: Atoms) -> dict[str, Any]:
    """Everything that a frame carries beside its geometry, wherever ASE put it."""
    arrays = {k: v for k, v in atoms.arrays.items() if k not in ("numbers", "positions")}
    values = {**getattr(atoms.calc, "results", {}), **arrays, **atoms.info}
    for database_field in ("data", "key_value_pairs"):
        if isinstance(values.get(database_field), dict):
            values |= values.pop(database_field)
    return values


def find_value(values: dict[str, Any], keys: tuple[str, ...], absent: Any = None) -> Any:
    """The value of the first of `keys` that is there, in any letter case."""
    lowered = {str(key).lower(): value for key, value in values.items()}
    for key in keys:
        if key.lower() in lowered:
            return values.get(key, lowered[key.lower()])
    return absent


def slopes_if_any(atoms: Atoms, keys: FrameKeys) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Forces and stress, where they are no labels: their keys may then mean something else."""
    try:
        return _slopes(atoms, frame_values(atoms), keys)
    except InputError:
        return None, None


def _row(name: str, atoms: Atoms, values: dict[str, Any], keys: FrameKeys, per_cell: bool) -> Row:
    energy = _numbers(_find(values, keys, "energy"), "the energy", 1)
    forces, stress = _slopes(atoms, values, keys)
    if energy is None and forces is None and stress is None:
        raise InputError(f"it has no energy, forces or stress; its keys are {list(values)}")
    group = _find(values, keys, "group")
    return Row(
        str(find_value(values, ("id",), name)),
        _in_vacuum(atoms),
        np.nan if energy is None else energy.item() / (len(atoms) if per_cell else 1),
        find_value(values, ("test_fold",)),
        forces,
        stress,
        None if group is None else str(group),
    )


def _in_vacuum(atoms: Atoms) -> Crystal:
    """A periodic copy of a molecule, an isolated atom or a slab, with the same neighbours."""
    if not atoms.pbc.all():
        atoms = atoms.copy()
        atoms.cell[~atoms.pbc] = 0
        atoms.center(VACUUM, np.flatnonzero(~atoms.pbc).tolist())
        atoms.pbc = True
    return as_crystal(atoms)


def _find(values: dict[str, Any], keys: FrameKeys, kind: str) -> Any:
    key = getattr(keys, kind)
    return None if key == NO_KEY else find_value(values, (key,) if key else USUAL_KEYS[kind])


def _slopes(
    atoms: Atoms, values: dict[str, Any], keys: FrameKeys
) -> tuple[np.ndarray | None, np.ndarray | None]:
    forces = _numbers(_find(values, keys, "forces"), "the forces", 3 * len(atoms))
    stress = _stress(values, keys, atoms.cell.volume) if atoms.pbc.all() else None
    return None if forces is None else forces.reshape(-1, 3), stress


def _numbers(value: Any, what: str, *counts: int) -> np.ndarray | None:
    """A flat array of one of these lengths. NaN throughout means that it is missing."""
    if value is None:
        return None
    try:
        numbers = np.array(value, dtype=float).ravel()
    except (TypeError, ValueError):
        raise InputError(f"{what} is {str(value)[:40]!r}, not a number") from None
    if len(numbers) not in counts:
        expected = " or ".join(map(str, counts))
        raise InputError(f"{what}: {len(numbers)} numbers are given, and {expected} needed")
    if np.isinf(numbers).any():
        raise InputError(f"{what}: a number is infinite")
    return None if np.isnan(numbers).all() else numbers


def _stress(values: dict[str, Any], keys: FrameKeys, volume: float) -> np.ndarray | None:
    """[3, 3] in eV/Å³, from six or nine numbers of a stress, or of a virial in eV."""
    named = {key: key == keys.virial for key in (keys.stress, keys.virial) if key}
    usual = {key: "virial" in key for key in USUAL_KEYS["stress"]}
    if keys.virial == NO_KEY and not keys.stress:
        named = {key: False for key, is_virial in usual.items() if not is_virial}
    for key, is_virial in (named or usual).items():
        if (numbers := _numbers(find_value(values, (key,)), key, 6, 9)) is not None:
            full = voigt_6_to_full_3x3_stress(numbers) if len(numbers) == 6 else numbers
            full = full.reshape(3, 3) / (-volume if is_virial else 1)
            return np.asarray(full + full.T) / 2
    return None


def _calculation(root: Path, source: str, atoms: Atoms) -> str | None:
    """The group of a frame in a trajectory: its file and its atoms."""
    file, _, number = source.rpartition("#")
    path = Path(file if file and number.isdecimal() else source)
    if format_of(path.name) in COLLECTIONS:
        return None
    name = path.relative_to(root).as_posix() if root.is_dir() else "trajectory"
    return f"{name} {atoms.get_chemical_formula()}"
