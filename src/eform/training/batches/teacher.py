"""A teacher's shards as frames to learn from, anchored to the data set's labels."""

import hashlib
from pathlib import Path

import numpy as np

from eform.data.cache import cached_folder
from eform.data.folds import Split, group_numbers, whole_groups
from eform.data.graph_cache import GraphCache
from eform.data.sources import DataSet, DataSettings
from eform.data.table import CrystalTable
from eform.errors import InputError
from eform.labelling.shards import anchored_rows, is_shard_folder, shard_paths
from eform.potential.named import file_hash
from eform.training.batches.frames import Frames
from eform.training.config.settings import RunSettings

MOST_HELD_OUT = 1000  # frames; more would only slow each validation


def refuse_shards_as_data(data: DataSettings) -> None:
    if data.path and is_shard_folder(Path(data.path).expanduser()):
        raise InputError(
            f"{data.path} holds a teacher's shards, which need their parents: name those with "
            f"data.path, and add teacher.shards={data.path}"
        )


def shards_digest(folders: list[Path]) -> str | None:
    """A hash of the shards' content, wherever they lie."""
    if not folders:
        return None
    hashes = [file_hash(path) for path in shard_paths(folders)]
    return hashlib.sha256("".join(hashes).encode()).hexdigest()


def teacher_frames(settings: RunSettings, data: DataSet, split: Split, digest: str) -> Frames:
    """Refuses shards with a parent that is not a training row: its label would leak."""

    # Training rows come first, so that a parent with an exact twin elsewhere is found among them.
    order = np.concatenate([split.train, np.setdiff1d(np.arange(len(data.table)), split.train)])

    def build(into: Path) -> None:
        rows = anchored_rows(settings.teacher.folders, data.table, order)
        CrystalTable.from_rows(rows).save(into)

    key = ["teacher", digest, data.folder.name, hashlib.sha256(order.tobytes()).hexdigest()]
    folder = cached_folder("tables", key, build)
    table = CrystalTable.open(folder)
    assert table.groups is not None
    if len(leaks := np.setdiff1d(table.groups, data.table.ids[split.train])):
        raise InputError(
            f"{len(leaks)} parents of the teacher's frames, such as {leaks[0]}, are validation or "
            f"test rows of fold {settings.fold}: train with the fold and the validation_rows that "
            "they were labelled with"
        )
    most = min(int(settings.teacher.held_out * len(table)), MOST_HELD_OUT)
    held = whole_groups(group_numbers(table.groups), most, most)
    graphs = GraphCache(folder, settings.graph, 0.0, forces=True)
    return Frames(table, graphs, np.flatnonzero(~held), np.flatnonzero(held))
