"""Shards as plain extended XYZ, which needs no data set beside it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ase.calculators.singlepoint import SinglePointCalculator

from eform.data.frames import SCALE_KEY
from eform.data.table import CrystalTable
from eform.errors import require
from eform.io.extxyz import format_extxyz
from eform.labelling.shards import teacher_frames
from eform.storage import atomic_path, check_can_write


def check_export(path: Path) -> None:
    """Before any labelling. Only an earlier export is replaced."""
    require(path.suffix in (".extxyz", ".xyz"), f"export={path} must end in .extxyz")
    check_can_write(path)
    if path.exists():
        with path.open("rb") as file:
            is_ours = b" labelled_by=" in file.readline() + file.readline()
        require(is_ours, f"{path} holds other structures: name another file for export")


def export_frames(
    shards: Sequence[Path], parents: CrystalTable, path: Path, scale: str | None = None
) -> None:
    """The energies are the teacher's own, for each whole cell. `scale` is theirs, if known."""
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        for row, teacher, _, recipe in teacher_frames(shards, parents, np.arange(len(parents))):
            atoms = row.crystal.to_atoms()
            atoms.info = {"kind": recipe.kind, "parent": row.group, "labelled_by": teacher.name}
            atoms.info |= {SCALE_KEY: scale} if scale else {}
            atoms.calc = SinglePointCalculator(
                atoms, energy=row.label * len(atoms), forces=row.forces, stress=row.stress
            )
            file.write(format_extxyz([atoms]))
