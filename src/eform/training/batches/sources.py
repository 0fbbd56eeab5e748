"""Frames beside the data set: a teacher's shards, and files of DFT frames."""

import hashlib
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from eform.cache import cached_folder
from eform.data.folds import Split, group_numbers, whole_groups
from eform.data.graph_cache import atom_graphs
from eform.data.sources import DataSet, DataSettings, open_data
from eform.data.table import CrystalTable
from eform.errors import InputError, require
from eform.jobs.pool import ordered_map
from eform.labelling import shards
from eform.labelling.disturb import DRAWN_KINDS
from eform.labelling.family import STUDENT_KINDS
from eform.potential.domain import has_vacuum
from eform.potential.named import file_hash
from eform.potential.scales import CONVERTIBLE
from eform.progress import logged_progress
from eform.structure.neighbors import GraphSettings
from eform.training.batches.energies import on_scale, scale_shifts
from eform.training.batches.frames import Frames
from eform.training.config.settings import RunSettings, SourceSettings

log = logging.getLogger(__name__)
# More would only slow each validation. A file's held-out frames calibrate the error bars too.
MOST_HELD_OUT_OF_SHARDS, MOST_HELD_OUT_OF_FILES = 1000, 3000
CHUNK_ROWS = 512


def source_settings(source: SourceSettings) -> DataSettings | None:
    """How a source's file is read; None if it is a folder of shards."""
    if shards.is_shard_folder(Path(str(source.path)).expanduser()):
        return None
    chosen: dict[str, Any] = {"label": None, **source.data, "frames": True}
    chosen.update(source="file", path=source.path)
    return DataSettings(**chosen)


def open_files(settings: RunSettings) -> dict[str, DataSet]:
    found = {name: source_settings(source) for name, source in settings.sources.items()}
    return {name: open_data(one) for name, one in found.items() if one}


def shard_folders(settings: RunSettings) -> dict[str, list[Path]]:
    found = {"teacher": settings.teacher.folders} if settings.teacher.folders else {}
    return found | {
        name: [Path(str(source.path)).expanduser()]
        for name, source in settings.sources.items()
        if not source_settings(source)
    }


def shards_digest(folders: Sequence[Path]) -> str:
    """A hash of the shards' content, wherever they lie."""
    hashes = [file_hash(path) for path in shards.shard_paths(folders)]
    return hashlib.sha256("".join(hashes).encode()).hexdigest()


def file_frames(data: DataSet, scale: str | None, held_out: float, graph: GraphSettings) -> Frames:
    """A file's frames, on `scale` if its own can be converted."""
    convertible = {scale, data.target.scale} <= set(CONVERTIBLE)
    table = on_scale(data, scale_shifts(data, scale if convertible else data.target.scale))
    most = min(int(held_out * len(table)), MOST_HELD_OUT_OF_FILES)
    return _frames(data.folder, table, np.ones(len(table), bool), most, graph)


def shard_frames(
    name: str, settings: RunSettings, data: DataSet, split: Split, labels: np.ndarray
) -> Frames:
    """The frames of `teacher` are aligned to their parents' `labels`; a source keeps its own zero.

    Shards with a parent that is not a training row are refused: its label would leak.
    """
    folders, parents = shard_folders(settings)[name], data.table
    # Training rows come first, so that a parent with an exact twin elsewhere is found among them.
    others = np.setdiff1d(np.arange(len(parents)), split.train)
    order = np.concatenate([split.train, others])
    if name != "teacher":
        count = len({(one["name"], one["weights_sha256"]) for one in shards.teachers(folders)})
        require(count == 1, f"sources.{name} has {count} teachers: make a source of each")

    def build(into: Path) -> None:
        log.info("Reading the frames of %s", name)
        if name == "teacher":
            shards.anchored_table(folders, parents, order, labels).save(into)
        else:
            frames = shards.teacher_frames(folders, parents, order)
            CrystalTable.from_rows(one.row for one in frames).save(into)

    given = hashlib.sha256(order.tobytes() + labels.tobytes()).hexdigest()
    key = [name == "teacher", shards_digest(folders), data.folder.name, given]
    folder = cached_folder("tables", key, build)
    table = CrystalTable.open(folder)
    assert table.groups is not None
    if len(leaks := np.intersect1d(table.groups, parents.ids[others])):
        raise InputError(
            f"{len(leaks)} parents of the teacher's frames, such as {leaks[0]}, are validation or "
            f"test rows of fold {settings.fold}: train with the fold and the validation_rows that "
            "they were labelled with"
        )
    share = (settings.sources.get(name) or settings.teacher).held_out
    most = min(int(share * len(table)), MOST_HELD_OUT_OF_SHARDS)
    # An element's simple crystal or a molecule is one of a kind, and too precious to hold out.
    has_parent = np.isin(table.groups, parents.ids)
    frames = _frames(folder, table, has_parent, most, settings.graph)
    if name != "teacher" or not settings.teacher.repeats:
        return frames
    repeats = _repeats(table, folders, settings.teacher.repeats)
    train, held_out = (rows[repeats[rows] > 0] for rows in (frames.train, frames.held_out))
    require(len(train) > 0, "teacher.repeats leaves no frame to learn from")
    return replace(frames, train=train, held_out=held_out, repeats=repeats)


def resting_crystals(frames: Frames, parents: CrystalTable) -> np.ndarray:
    """Those of a shard's learnt frames that are crystals at rest, other than `parents`."""
    table, rows = frames.table, frames.train
    assert table.groups is not None
    is_own = np.char.endswith(table.ids[rows], "-rest") & ~np.isin(table.groups[rows], parents.ids)
    rows = rows[is_own | np.char.endswith(table.ids[rows], "-settled")]
    return np.array([row for row in rows if not has_vacuum(table.crystal(row))], int)


def check_repeats(folders: Sequence[Path], asked: Collection[str]) -> None:
    """A recipe may name folders that are not in use, but the command's own names must count."""
    names = list(dict.fromkeys(_folder_names(folders)))
    kinds = ("rest", "settled", *DRAWN_KINDS, *STUDENT_KINDS)
    known = {*names, *(f"{name}/{kind}" for name in names for kind in kinds)}
    for key in asked:
        require(
            not key.startswith("teacher.repeats.") or key.split(".", 2)[2] in known,
            f"{key} matches no frame: it takes FOLDER or FOLDER/KIND, where FOLDER is the last "
            f"part of a path in teacher.shards ({', '.join(names)})",
        )


def _folder_names(folders: Sequence[Path]) -> list[str]:
    """Of each shard."""
    return [path.resolve().parent.name for path in shards.shard_paths(folders)]


def _repeats(
    table: CrystalTable, folders: Sequence[Path], chosen: Mapping[str, float]
) -> np.ndarray:
    """Each frame's entry in `chosen`: that of FOLDER/KIND, or else of FOLDER, or else 1."""
    of_shard = _folder_names(folders)
    repeats, atoms = np.empty(len(table)), dict.fromkeys(of_shard, 0.0)
    for row, (name, size) in enumerate(zip(table.ids, table.sizes.tolist(), strict=True)):
        _, shard, _, kind = name.split("-")
        folder = of_shard[int(shard)]
        repeats[row] = times = chosen.get(f"{folder}/{kind}", chosen.get(folder, 1))
        atoms[folder] += times * size
    shares = (f"{name} {count / (sum(atoms.values()) or 1):.1%}" for name, count in atoms.items())
    log.info("Shares of the teacher's atoms: %s", ", ".join(shares))
    return repeats


def _frames(
    folder: Path, table: CrystalTable, may_hold: np.ndarray, held_out: int, graph: GraphSettings
) -> Frames:
    groups = np.arange(len(table)) if table.groups is None else group_numbers(table.groups)
    is_held, has_graph = may_hold.copy(), _has_graph(folder, graph)
    is_held[may_hold] = whole_groups(groups[may_hold], held_out, held_out)
    if not has_graph.all():
        first, count = table.ids[~has_graph][0], np.count_nonzero(~has_graph)
        log.info(
            "%d frames, such as %s, are left out: atoms overlap, or lie too densely", count, first
        )
    train = np.flatnonzero(has_graph & ~is_held)
    require(len(train) > 0, "a source has no frame to learn from")
    return Frames(table, train, np.flatnonzero(has_graph & is_held), graph)


def _has_graph(folder: Path, graph: GraphSettings) -> np.ndarray:
    """A mask of the rows. Graphs are built as batches fall due, when it is too late to refuse."""

    def build(into: Path) -> None:
        rows = len(CrystalTable.open(folder))
        chunks = np.split(np.arange(rows), range(CHUNK_ROWS, rows, CHUNK_ROWS))
        parts = ordered_map(partial(_accepted, folder, graph), chunks, parallel=len(chunks) > 100)
        mask = list(logged_progress(chain.from_iterable(parts), "Checking frames", rows))
        np.save(into / "mask.npy", mask)

    found = cached_folder("has_graph", [folder.name, vars(graph)], build)
    return np.asarray(np.load(found / "mask.npy"))


def _accepted(folder: Path, graph: GraphSettings, rows: np.ndarray) -> list[bool]:
    if atom_graphs(CrystalTable.open(folder), graph, rows) is not None:
        return [True] * len(rows)
    if len(rows) == 1:
        return [False]
    return [one for half in np.array_split(rows, 2) for one in _accepted(folder, graph, half)]
