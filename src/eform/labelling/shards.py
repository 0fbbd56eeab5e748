"""Reading shards: frames with the teacher's own energies, or aligned to a data set's labels."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from eform.data.table import CrystalTable, Row
from eform.errors import InputError, require
from eform.jobs.pool import ordered_map
from eform.labelling.alignment import Alignment
from eform.labelling.chemistry import ELEMENTS
from eform.labelling.recipe import KEPT, VOIGT, Recipe, geometry_hash
from eform.labelling.shard_file import PATTERN, Shard
from eform.structure.record import Crystal

log = logging.getLogger(__name__)
SHARDS_WORTH_WORKERS = 8
Parents = dict[int, tuple[int | None, str, Crystal]]  # by place in a shard: row, id and crystal


class Teacher(NamedTuple):
    """Frames of one teacher share one energy zero."""

    name: str
    weights_sha256: str | None

    @classmethod
    def of(cls, shard: Shard) -> "Teacher":
        return cls(shard.record["teacher"]["name"], shard.record["teacher"]["weights_sha256"])


class TeacherFrame(NamedTuple):
    """`row.label` is the teacher's total energy in eV/atom, and `row.group` names the parent.

    `parent` is the parent's row of the table, or None if it comes from no data set.
    """

    row: Row
    teacher: Teacher
    parent: int | None
    recipe: Recipe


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


def teacher_frames(
    folders: Sequence[Path | str],
    table: CrystalTable,
    allowed_rows: np.ndarray,
    kinds: Collection[str] | None = None,
) -> Iterator[TeacherFrame]:
    """The frames, of all kinds or some, whose parents are allowed rows or come from no data set.

    A row's id ends in its kind.
    """
    shards, parents = _open(folders, table, allowed_rows)
    for number, (shard, rows) in enumerate(zip(shards, parents, strict=True)):
        yield from _frames(number, shard, _parents(shard, table, rows), kinds)


def anchored_rows(
    folders: Sequence[Path | str],
    table: CrystalTable,
    allowed_rows: np.ndarray,
    kinds: Collection[str] | None = None,
    labels: np.ndarray | None = None,
) -> Iterator[Row]:
    """Like `teacher_frames`, as rows on the scale of `labels`, by default the table's own.

    A label is in eV/atom, or NaN where the parents do not tell how to align it.
    """
    for job in _anchoring_jobs(folders, table, allowed_rows, kinds, labels):
        yield from job()


def anchored_table(
    folders: Sequence[Path | str], table: CrystalTable, allowed_rows: np.ndarray, labels: np.ndarray
) -> CrystalTable:
    """All `anchored_rows`, built on every core."""
    jobs = _anchoring_jobs(folders, table, allowed_rows, None, labels)
    parts = ordered_map(_table, jobs, parallel=len(shard_paths(folders)) > SHARDS_WORTH_WORKERS)
    return CrystalTable.joined([part for part in parts if part is not None])


def _table(job: Callable[[], list[Row]]) -> CrystalTable | None:
    return CrystalTable.from_rows(rows) if (rows := job()) else None


def _anchoring_jobs(
    folders: Sequence[Path | str],
    table: CrystalTable,
    allowed_rows: np.ndarray,
    kinds: Collection[str] | None,
    labels: np.ndarray | None,
) -> Iterator[Callable[[], list[Row]]]:
    """One for each shard, small enough to send to a worker."""
    shards, parents = _open(folders, table, allowed_rows)
    labels = table.labels if labels is None else labels
    for teacher in dict.fromkeys(map(Teacher.of, shards)):
        numbers = [number for number, shard in enumerate(shards) if Teacher.of(shard) == teacher]
        rows = np.concatenate([parents[number] for number in numbers])
        energies = np.concatenate([shards[number].rest_energies for number in numbers])[rows >= 0]
        rows, first = np.unique(rows[rows >= 0], return_index=True)
        alignment = Alignment.fit(table.compositions(rows), labels[rows], energies[first])
        if mismatched := int(np.isnan(alignment.offset).sum()):
            log.info("%d parents' labels disagree with the teacher: only forces count", mismatched)
        for number in numbers:
            shard, is_used = shards[number], np.isin(rows, parents[number])
            found = _parents(shard, table, parents[number])
            own = alignment.select(is_used), rows[is_used]
            yield partial(_aligned, number, shard, found, kinds, *own)


def find_parents(
    shards: Sequence[Shard], table: CrystalTable, allowed_rows: np.ndarray
) -> list[np.ndarray]:
    """For each shard, its parents' rows, with -1 for those that are invented or not allowed.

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

    return [
        np.full(len(shard.record["parent_ids"]), -1)
        if shard.is_invented
        else np.array([find(shard, *parent) for parent in shard.parents])
        for shard in shards
    ]


def _open(
    folders: Sequence[Path | str], table: CrystalTable, allowed_rows: np.ndarray
) -> tuple[list[Shard], list[np.ndarray]]:
    shards = [Shard.read(path) for path in shard_paths(folders)]
    parents = find_parents(shards, table, np.asarray(allowed_rows))
    used = {Teacher.of(one) for one, rows in zip(shards, parents, strict=True) if rows.max() >= 0}
    for shard in shards:
        require(
            shard.is_invented or Teacher.of(shard) in used,
            f"no parent of {shard.path.parent} is among these training rows: "
            f"its frames were made from {shard.record['data']['name']}",
        )
    return shards, parents


def _parents(shard: Shard, table: CrystalTable, rows: np.ndarray) -> Parents:
    if shard.is_invented:
        named = zip(shard.record["parent_ids"], shard.invented_parents, strict=True)
        return {index: (None, *parent) for index, parent in enumerate(named)}
    return {
        index: (row, str(table.ids[row]), table.crystal(row))
        for index, row in enumerate(rows.tolist())
        if row >= 0
    }


def _frames(
    number: int, shard: Shard, parents: Parents, kinds: Collection[str] | None
) -> Iterator[TeacherFrame]:
    teacher = Teacher.of(shard)
    for index, (parent, (recipe, energy, forces, stress)) in enumerate(shard.frames()):
        if parent in parents and (kinds is None or recipe.kind in kinds):
            row, group, crystal = parents[parent]
            name = f"teacher-{number}-{index}-{recipe.kind}"
            built = Row(name, recipe.build(crystal), energy, -1, forces, stress[VOIGT], group)
            yield TeacherFrame(built, teacher, row, recipe)


def _aligned(
    number: int,
    shard: Shard,
    parents: Parents,
    kinds: Collection[str] | None,
    alignment: Alignment,
    rows: np.ndarray,
) -> list[Row]:
    """The parents of `alignment` are `rows`."""
    if not (frames := list(_frames(number, shard, parents, kinds))):
        return []
    counts = np.array([np.bincount(one.row.crystal.numbers, minlength=ELEMENTS) for one in frames])
    if frames[0].parent is None:
        offsets = alignment.fitted(counts)
    else:
        kept = np.array([np.count_nonzero(one.recipe.elements == KEPT) for one in frames])
        places = np.searchsorted(rows, np.array([one.parent for one in frames]))
        offsets = alignment.offsets(places, counts, kept / counts.sum(axis=1))
    pairs = zip(frames, offsets.tolist(), strict=True)
    return [frame.row._replace(label=frame.row.label + offset) for frame, offset in pairs]
