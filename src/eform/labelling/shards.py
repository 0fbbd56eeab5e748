"""Shards as training rows, on the scale of their parents' labels."""

import logging
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eform.data.table import CrystalTable, Row
from eform.errors import InputError, require
from eform.labelling.anchors import Anchors
from eform.labelling.chemistry import ELEMENTS
from eform.labelling.recipe import KEPT, VOIGT, geometry_hash
from eform.labelling.shard_file import PATTERN, Shard

log = logging.getLogger(__name__)


def is_shard_folder(path: Path) -> bool:
    return path.is_dir() and any(path.glob(PATTERN))


def shard_paths(folders: Sequence[Path | str]) -> list[Path]:
    """The shards of these folders; a shard's own path stands for itself."""
    paths: list[Path] = []
    for folder in (Path(folder).expanduser() for folder in folders):
        found = [folder] if folder.is_file() else sorted(folder.glob(PATTERN))
        require(bool(found), f"{folder} holds no shards; `eform label` writes them")
        paths += found
    return list({path.resolve(): path for path in paths}.values())


def teachers(folders: Sequence[Path | str]) -> list[dict[str, Any]]:
    """Each teacher's name, weights_sha256, calculator and note."""
    records = [Shard.read(path).record["teacher"] for path in shard_paths(folders)]
    return [record for index, record in enumerate(records) if record not in records[:index]]


def anchored_rows(
    folders: Sequence[Path | str],
    table: CrystalTable,
    allowed_rows: np.ndarray,
    kinds: Collection[str] | None = None,
) -> Iterator[Row]:
    """The frames, of all kinds or some, whose parents are among the table's allowed rows.

    A label is in eV/atom, or NaN where it has no trustworthy anchor. The group is the parent's id,
    and the row's own id ends in its kind.
    """
    by_teacher: dict[tuple[str, str], list[tuple[int, Shard]]] = {}
    for number, shard in enumerate(map(Shard.read, shard_paths(folders))):
        teacher = shard.record["teacher"]
        key = teacher["name"], teacher["weights_sha256"]
        by_teacher.setdefault(key, []).append((number, shard))
    for numbered in by_teacher.values():
        found = find_parents([shard for _, shard in numbered], table, np.asarray(allowed_rows))
        rows = np.concatenate(found)
        energies = np.concatenate([shard.rest_energies for _, shard in numbered])[rows >= 0]
        rows, first = np.unique(rows[rows >= 0], return_index=True)
        if not len(rows):
            raise InputError(
                f"no parent of {numbered[0][1].path.parent} is among these training rows: "
                f"its frames were made from {numbered[0][1].record['data']['name']}"
            )
        anchors = Anchors.fit(table.compositions(rows), table.labels[rows], energies[first])
        if mismatched := int(np.isnan(anchors.offset).sum()):
            log.info("%d parents' labels disagree with the teacher: only forces count", mismatched)
        for (number, shard), parents in zip(numbered, found, strict=True):
            yield from _rows(f"teacher-{number}", shard, table, parents, anchors, rows, kinds)


def find_parents(
    shards: Sequence[Shard], table: CrystalTable, allowed_rows: np.ndarray
) -> list[np.ndarray]:
    """For each shard, its parents' rows, with -1 for those that are not allowed.

    Fingerprints match them, so a row is known under any id.
    """
    rows_of: dict[int, list[int]] = {}
    for row, fingerprint in zip(allowed_rows, table.fingerprints(allowed_rows), strict=True):
        rows_of.setdefault(int(fingerprint), []).append(int(row))

    def find(shard: Shard, name: str, fingerprint: int, geometry: int) -> int:
        candidates = rows_of.get(int(fingerprint), [])
        for row in candidates:
            if geometry_hash(table.crystal(row)) == geometry:
                return row
        if any(table.ids[row] == name for row in candidates):
            raise InputError(
                f"{shard.path} was made from another geometry of {name}: "
                f"its frames need {shard.record['data']['name']}"
            )
        return -1

    return [np.array([find(shard, *parent) for parent in shard.parents]) for shard in shards]


def _rows(
    prefix: str,
    shard: Shard,
    table: CrystalTable,
    parent_rows: np.ndarray,
    anchors: Anchors,
    anchor_rows: np.ndarray,
    kinds: Collection[str] | None,
) -> Iterator[Row]:
    parents = {row: table.crystal(row) for row in parent_rows.tolist() if row >= 0}
    chosen = [
        (index, row, frame, frame.recipe.build(parents[row]))
        for index, (parent, frame) in enumerate(shard.frames())
        if (row := int(parent_rows[parent])) >= 0 and (kinds is None or frame.recipe.kind in kinds)
    ]
    if not chosen:
        return
    _, rows, frames, crystals = zip(*chosen, strict=True)
    counts = np.array([np.bincount(crystal.numbers, minlength=ELEMENTS) for crystal in crystals])
    kept = np.array([np.count_nonzero(frame.recipe.elements == KEPT) for frame in frames])
    places = np.searchsorted(anchor_rows, np.array(rows))
    offsets = anchors.offsets(places, counts, kept / counts.sum(axis=1))
    for (index, row, frame, crystal), offset in zip(chosen, offsets.tolist(), strict=True):
        name, label = f"{prefix}-{index}-{frame.recipe.kind}", frame.energy + offset
        yield Row(name, crystal, label, -1, frame.forces, frame.stress[VOIGT], str(table.ids[row]))
