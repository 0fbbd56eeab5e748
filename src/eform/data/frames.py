"""The rows of structure files that carry their own labels: DFT frames, or labelled crystals."""

import hashlib
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
from ase import Atoms

from eform.data.frame_labels import FrameLabels
from eform.data.reading import SHOWN, Reading, errors_in
from eform.data.settings import NO_KEY, DataSettings
from eform.data.table import Row, as_label
from eform.errors import InputError, printable, require
from eform.io.folders import File, open_file, walk, with_members
from eform.io.formats import OUTPUTS, format_of
from eform.io.reader import Entry, read_entries, read_file
from eform.structure.open_axes import check_open_axes
from eform.structure.record import Crystal, as_crystal

GROUP_KEYS = ("parent", "trajectory", "group")
SCALE_KEY = "eform_scale"
VACUUM = 15.0  # Å on each open side: far beyond any graph's radius
# Formats that collect unrelated structures. A file of any other is taken as one calculation.
COLLECTIONS = ("extxyz", "db", "json")
ASE_FORMATS = ("extxyz", "traj", "db")
LABELLED = (*ASE_FORMATS, "lammps-dump", "zip", *OUTPUTS)


def frame_files(folder: Path, rules: int) -> list[File]:
    """The files below a folder, in order of path. Rules 1 knew fewer, and followed no link."""
    files = sorted(walk(folder, every_step=True), key=lambda file: file.path)
    if rules > 1:
        return files
    return [
        file
        for file in files
        if format_of(file.path.name) in (*ASE_FORMATS, *OUTPUTS[:3])
        and not (file.kind == "vasp-out" and any(file.path.parent.glob("vasprun.xml*")))
        and file.path.parent.resolve() == folder.resolve() / file.path.parent.relative_to(folder)
    ]


def frame_rows(
    path: Path, settings: DataSettings, per_cell: bool, reading: Reading
) -> Iterator[Row]:
    """The frames of a file, folder or archive, with energies in eV/atom; a missing one is NaN."""
    is_folder = path.is_dir()
    keys: dict[str, None] = {}
    ids: set[str] = set()
    for number, (file, name, entry) in enumerate(_entries(path, settings, reading), 1):
        is_output, is_alone = file.kind in OUTPUTS, file.source == printable(str(path))
        place = f"frame {number}" if is_alone else entry.source
        if (atoms := _usable_atoms(entry, settings.rules)) is None:
            require(is_output, f"{place}: {entry.error}")
            reading.leave_out(name, str(entry.error))
            continue
        labels = FrameLabels(atoms, settings, is_output, reading.note)
        keys |= dict.fromkeys(labels.values)
        with errors_in(place):
            energy, forces, stress = labels.energy(per_cell), labels.forces(), labels.stress()
            if file.kind in ASE_FORMATS and settings.rules > 1:  # ASE's pbc is False until set
                check_open_axes(as_crystal(atoms))
        has_labels = [label is not None for label in (energy, forces, stress)]
        if not any(has_labels):
            cause = f"it has no energy, forces or stress; its keys are {list(labels.values)}"
            require(not is_alone, f"{place}: {cause}")
            reading.leave_out(name, "no energy, forces or stress")
            continue
        reading.count(name, *has_labels)
        if energy is not None:
            _note_scale(labels, reading)
        group = _group(labels, GROUP_KEYS, reading)
        if group is None and settings.group is None and file.kind not in COLLECTIONS:
            is_named = is_folder or (not is_alone and settings.rules > 1)
            group = f"{name if is_named else 'trajectory'} {atoms.get_chemical_formula()}"
        row_id = _id(labels, name + entry.source.removeprefix(file.source) if is_folder else number)
        if row_id in ids:  # ASE hands a structure's id on to every step
            row_id = f"{row_id}#{number}"
        ids.add(row_id)
        label = np.nan if energy is None else energy
        yield Row(row_id, _in_vacuum(atoms), label, labels.find("test_fold"), forces, stress, group)
    for setting in ("label", "forces", "stress", "virial", "group"):
        key = getattr(settings, setting)
        if keys and key not in (None, NO_KEY) and key.lower() not in map(str.lower, keys):
            raise InputError(f"no frame has {key!r} for its {setting}; the keys are {list(keys)}")
    if not ids:
        causes = [f"{name}: {', '.join(lost)}" for name, lost in reading.left_out.items()]
        raise InputError(f"it holds no frame with labels to learn. {'; '.join(causes[:3])}".strip())


def _usable_atoms(entry: Entry, rules: int) -> Atoms | None:
    """Rules 1 kept each unsound step that has an energy, and a stored run's split counts them."""
    unsound = getattr(entry.error, "atoms", None) if rules == 1 else None
    return unsound if unsound and "energy" in unsound.calc.results else entry.atoms


def _entries(
    path: Path, settings: DataSettings, reading: Reading
) -> Iterator[tuple[File, str, Entry]]:
    """Each frame, with its file and that file's name below `path`."""
    files = frame_files(path, settings.rules) if path.is_dir() else [open_file(path)]
    root = printable(str(path))
    # An archive may lie beside the files that were unpacked from it.
    may_repeat = path.is_dir() and any(file.kind == "zip" for file in files)
    unread: dict[str, None] = {}
    contents: set[bytes] = set()
    for file in with_members(files, every_step=True):
        name = Path(file.source.removeprefix(root).lstrip("/\\") or path.name)
        if file.kind not in LABELLED and file.source != root:
            unread[name.name] = None
        elif may_repeat and _is_repeat(file, contents):
            reading.note("A file that is a copy of another, in or beside a zip, is read once.")
        else:
            yield from ((file, name.as_posix(), entry) for entry in read_entries(file, True))
    if names := list(unread):
        more = f" and {len(names) - SHOWN:,} more" if len(names) > SHOWN else ""
        reading.note(f"Not read, as no format with labels: {', '.join(names[:SHOWN])}{more}.")


def _is_repeat(file: File, contents: set[bytes]) -> bool:
    try:
        digest = hashlib.sha256(file.read()).digest()
    except InputError:  # which the reader reports
        return False
    is_repeat = digest in contents
    contents.add(digest)
    return is_repeat


def crystal_rows(
    path: Path, settings: DataSettings, per_cell: bool, reading: Reading
) -> Iterator[Row]:
    """Crystals, each of which must have the label."""
    for number, entry in enumerate(read_file(path), 1):
        with errors_in(f"row {number}"):
            if entry.atoms is None:
                raise InputError(str(entry.error))
            labels = FrameLabels(entry.atoms, settings, note=reading.note)
            label = _crystal_label(labels, per_cell)
            require(not np.isnan(label), "the label is nan, not a finite number")
            _note_scale(labels, reading)
            group = _group(labels, ("trajectory",) if settings.rules > 1 else (), reading)
            if group is None and settings.group not in (None, NO_KEY):
                raise InputError(f"it has no {settings.group}; its keys are {list(labels.values)}")
        crystal, fold = as_crystal(entry.atoms), labels.find("test_fold")
        yield with_forces(Row(_id(labels, number), crystal, label, fold, group=group), labels)


def _crystal_label(labels: FrameLabels, per_cell: bool) -> float:
    keys = [labels.settings.label] if labels.settings.label else ["energy", "REF_energy"]
    if (value := labels.find(*keys)) is None:
        raise InputError(
            f"it has no {keys[0]}; set data.label to one of its keys: {list(labels.values)}"
        )
    label = as_label(value)
    if labels.settings.is_energy and not isinstance(label, bool):
        energy = labels.energy(per_cell)
        return np.nan if energy is None else energy
    return label / len(labels.atoms) if per_cell else label


def with_forces(row: Row, labels: FrameLabels) -> Row:
    """Unless forces and stress are labels, their keys may mean something else: no error then."""
    with nullcontext() if labels.settings.frames else suppress(InputError):
        row = row._replace(forces=labels.forces())
        row = row._replace(stress=labels.stress())
    return row


def _note_scale(labels: FrameLabels, reading: Reading) -> None:
    if (scale := str(labels.find(SCALE_KEY) or "")) not in reading.scales:
        reading.scales.append(scale)


def _id(labels: FrameLabels, otherwise: object) -> str:
    given = labels.find("id")
    return str(otherwise if given is None or np.ndim(given) else given)  # LAMMPS numbers its atoms


def _group(labels: FrameLabels, usual: tuple[str, ...], reading: Reading) -> str | None:
    key = labels.settings.group
    group = None if key == NO_KEY else labels.find(*([key] if key else usual))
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
