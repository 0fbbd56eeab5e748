"""The rows of structure files that carry their own labels: DFT frames, or labelled crystals."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from eform.data.frame_labels import FrameLabels
from eform.data.reading import SHOWN, Reading
from eform.data.settings import NO_KEY, DataSettings
from eform.data.table import Row, as_label
from eform.errors import InputError, printable, require
from eform.io.folders import File, open_file, walk, with_members
from eform.io.formats import OUTPUTS, format_of
from eform.io.reader import Entry, read_entries, read_file
from eform.structure.record import Crystal, as_crystal

GROUP_KEYS = ("parent", "trajectory", "group")
VACUUM = 15.0  # Å on each open side: far beyond any graph's radius
# Formats that collect unrelated structures. A file of any other is taken as one calculation.
COLLECTIONS = ("extxyz", "db", "json")
LABELLED = ("extxyz", "traj", "db", "lammps-dump", "zip", *OUTPUTS)


def frame_files(folder: Path, rules: int) -> list[File]:
    """The files below a folder, in order of path. Rules 1 knew fewer, and followed no link."""
    files = sorted(walk(folder, every_step=True), key=lambda file: file.path)
    if rules > 1:
        return files
    return [
        file
        for file in files
        if format_of(file.path.name) in ("extxyz", "traj", "db", *OUTPUTS[:3])
        and not (file.kind == "vasp-out" and any(file.path.parent.glob("vasprun.xml*")))
        and file.path.parent.resolve() == folder.resolve() / file.path.parent.relative_to(folder)
    ]


def frame_rows(
    path: Path, settings: DataSettings, per_cell: bool, reading: Reading
) -> Iterator[Row]:
    """The frames of a file, folder or archive, with energies in eV/atom; a missing one is NaN."""
    is_folder, keys, ids = path.is_dir(), dict[str, None](), set[str]()
    for number, (file, name, entry) in enumerate(_entries(path, settings, reading), 1):
        is_output, is_alone = file.kind in OUTPUTS, file.source == printable(str(path))
        place = f"frame {number}" if is_alone else entry.source
        atoms = entry.atoms
        if settings.rules == 1 and atoms is None:  # its split counts the unsound steps too
            atoms = getattr(entry.error, "atoms", None)
            atoms = atoms if atoms and "energy" in atoms.calc.results else None
        if atoms is None:
            require(is_output, f"{place}: {entry.error}")
            reading.leave_out(name, str(entry.error))
            continue
        labels = FrameLabels(atoms, settings, is_output, reading.note)
        keys |= dict.fromkeys(labels.values)
        try:
            energy, forces, stress = labels.energy(per_cell), labels.forces(), labels.stress()
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
        has_labels = [label is not None for label in (energy, forces, stress)]
        if not any(has_labels):
            cause = f"it has no energy, forces or stress; its keys are {list(labels.values)}"
            require(not is_alone, f"{place}: {cause}")
            reading.leave_out(name, "no energy, forces or stress")
            continue
        reading.count(name, *has_labels)
        group = _group(labels, GROUP_KEYS, reading)
        if group is None and settings.group is None and file.kind not in COLLECTIONS:
            is_named = is_folder or (not is_alone and settings.rules > 1)
            group = f"{name if is_named else 'trajectory'} {atoms.get_chemical_formula()}"
        row_id = labels.find("id")
        if row_id is None or np.ndim(row_id):
            row_id = name + entry.source.removeprefix(file.source) if is_folder else number
        # ASE hands a structure's id on to every step.
        ids.add(row_id := f"{row_id}#{number}" if str(row_id) in ids else str(row_id))
        label = np.nan if energy is None else energy
        yield Row(row_id, _in_vacuum(atoms), label, labels.find("test_fold"), forces, stress, group)
    for setting in ("label", "forces", "stress", "virial", "group"):
        key = getattr(settings, setting)
        if keys and key not in (None, NO_KEY) and key.lower() not in map(str.lower, keys):
            raise InputError(f"no frame has {key!r} for its {setting}; the keys are {list(keys)}")
    causes = [f"{name}: {', '.join(lost)}" for name, lost in reading.left_out.items()]
    if not ids:
        raise InputError(f"it holds no frame with labels to learn. {'; '.join(causes[:3])}".strip())


def _entries(
    path: Path, settings: DataSettings, reading: Reading
) -> Iterator[tuple[File, str, Entry]]:
    files = frame_files(path, settings.rules) if path.is_dir() else [open_file(path)]
    others: dict[str, None] = {}
    contents: dict[bytes, str] = {}
    has_archive = path.is_dir() and any(file.kind == "zip" for file in files)
    for file in with_members(files, every_step=True):
        name = Path(
            file.source.removeprefix(printable(str(path))).lstrip("/\\") or path.name
        ).as_posix()
        if file.kind not in LABELLED and file.source != printable(str(path)):
            others[Path(name).name] = None
            continue
        first = name
        with suppress(InputError):  # which the reader reports
            if has_archive:  # it may lie beside the files that were unpacked from it
                first = contents.setdefault(hashlib.sha256(file.read()).digest(), name)
        if first != name:
            reading.note("A file that is a copy of another, in or beside a zip, is read once.")
        else:
            yield from ((file, name, entry) for entry in read_entries(file, every_step=True))
    if names := list(others):
        more = f" and {len(names) - SHOWN:,} more" * (len(names) > SHOWN)
        reading.note(f"Not read, as no format with labels: {', '.join(names[:SHOWN])}{more}.")


def crystal_rows(
    path: Path, settings: DataSettings, per_cell: bool, reading: Reading
) -> Iterator[Row]:
    """Crystals, each of which must have the label."""
    name = settings.label or "energy"
    for number, entry in enumerate(read_file(path), 1):
        try:
            if entry.atoms is None:
                raise InputError(str(entry.error))
            labels = FrameLabels(entry.atoms, settings, note=reading.note)
            keys = list(labels.values)
            if (value := labels.find(name, *["REF_energy"] * (not settings.label))) is None:
                raise InputError(f"it has no {name}; set data.label to one of its keys: {keys}")
            label: float | None = as_label(value)
            if settings.is_energy and not isinstance(label, bool):
                label = labels.energy(per_cell)
            elif per_cell:
                label = as_label(value) / len(entry.atoms)
            if label is None or label != label:
                raise InputError("the label is nan, not a finite number")
            group = _group(labels, ("trajectory",) * (settings.rules > 1), reading)
            if group is None and settings.group not in (None, NO_KEY):
                raise InputError(f"it has no {settings.group}; its keys are {keys}")
        except InputError as error:
            raise InputError(f"row {number}: {error}") from error
        row_id = labels.find("id")
        row_id = number if row_id is None or np.ndim(row_id) else row_id
        row = Row(
            str(row_id), as_crystal(entry.atoms), label, labels.find("test_fold"), group=group
        )
        yield with_forces(row, labels)


def with_forces(row: Row, labels: FrameLabels) -> Row:
    """Forces and stress, where they are no labels: their keys may then mean something else."""
    with suppress(InputError):
        row = row._replace(forces=labels.forces())
        row = row._replace(stress=labels.stress())
    return row


def _group(labels: FrameLabels, usual: tuple[str, ...], reading: Reading) -> str | None:
    key = labels.settings.group
    group: Any = None if key == NO_KEY else labels.find(*([key] if key else usual))
    reading.states_groups |= group is not None
    return None if group is None else str(group)


def _in_vacuum(atoms: Atoms) -> Crystal:
    """A periodic copy of a molecule, an isolated atom or a slab, with the same neighbours."""
    if not atoms.pbc.all():
        atoms = atoms.copy()
        atoms.cell[~atoms.pbc] = 0
        atoms.center(VACUUM, np.flatnonzero(~atoms.pbc).tolist())
        atoms.pbc = True
    return as_crystal(atoms)
