"""Disturb a data set's training rows, and write the teacher's labels shard by shard."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from tqdm import tqdm

from eform.data.folds import FOLDS, split_rows
from eform.data.sources import DataSet
from eform.data.table import CrystalTable
from eform.errors import InputError, require
from eform.labelling.chemistry import Chemistry, formula_key
from eform.labelling.disturb import DRAWN_KINDS
from eform.labelling.family import Labeller
from eform.labelling.parents import ParentSettings, eligible_rows, plan_shards
from eform.labelling.shard_file import PATTERN, Shard, shard_path, write_shard
from eform.labelling.worker import Worker

log = logging.getLogger(__name__)
MAX_PARENT_ATOMS = 1000


@dataclass(frozen=True)
class LabelSettings:
    """What decides the frames; conf/label.yaml explains each."""

    fold: int | str
    validation_rows: int
    frames: int
    shard_frames: int
    max_atoms: int
    seed: int
    mix: dict[str, float]
    parents: ParentSettings

    def __post_init__(self) -> None:
        require(self.fold in (*range(FOLDS), "all"), f"fold must be 0 to 4 or all, not {self.fold}")
        require(min(self.frames, self.shard_frames) > 0, "frames and shard_frames must be positive")
        require(min(self.seed, self.validation_rows) >= 0, "seed and validation_rows are 0 or more")
        require(self.max_atoms <= MAX_PARENT_ATOMS, f"max_atoms is at most {MAX_PARENT_ATOMS}")
        kinds, shares = (*DRAWN_KINDS, "student"), self.mix.values()
        require(set(self.mix) <= set(kinds), f"mix has the kinds {', '.join(kinds)}")
        require(
            0 < sum(shares) < np.inf and min(shares) >= 0,
            "mix needs shares of 0 or more, not all 0",
        )


@dataclass(frozen=True)
class Potential:
    """`make` builds an ASE calculator, and must be picklable. `record` describes it."""

    make: Callable[[], Any]
    record: Mapping[str, Any]


def label(
    data: DataSet,
    settings: LabelSettings,
    teacher: Potential,
    out_dir: Path,
    *,
    student: Potential | None = None,
    excluded: Iterable[np.ndarray] = (),
    timeout: float = 600,
) -> list[Path]:
    """Write the shards that `out_dir` lacks, and return all that it holds.

    No new formula is that of a held-out row, or of the atomic numbers in `excluded`.
    Several processes can share a folder: each takes the next shard that is free.
    """
    require(bool(student) or not settings.mix.get("student"), "mix.student needs student=<model>")
    require(data.target.is_energy, f"a teacher's frames need energies, not {data.target}")
    require(timeout > 0, "timeout must be positive")
    table = data.table
    split = split_rows(table.test_fold, settings.fold, settings.validation_rows, table.groups)
    held_out = table.compositions(np.concatenate([split.validation, split.test]))
    barred = frozenset(map(formula_key, [*held_out, *map(np.bincount, excluded)]))
    rows = eligible_rows(table, split, settings.max_atoms)
    plan = plan_shards(
        table, rows, settings.frames, settings.shard_frames, settings.seed, settings.parents
    )
    chemistry = Chemistry.learn(table, rows, barred)
    out_dir.mkdir(parents=True, exist_ok=True)

    worker = Worker(partial(_labeller, teacher, student, chemistry, settings.mix), timeout)
    try:
        record = {
            "labels": "model-labelled",
            "teacher": {"weights_sha256": worker.weights_sha256, **teacher.record},
            "student": student and student.record,
            "data": data.provenance,
            "settings": asdict(settings),
            "barred_formulas": {
                "count": len(barred),
                "sha256": hashlib.sha256(b"".join(sorted(barred))).hexdigest(),
            },
        }
        for number, parents in enumerate(plan):
            path = shard_path(out_dir, number)
            lock = FileLock(path.with_name(f".{path.stem}.lock"), timeout=0)
            try:
                with lock:
                    _check_same_run(out_dir, record)
                    if not path.exists():
                        _label_shard(worker, table, parents, settings.seed, path, record)
            except Timeout:
                log.info("Another process is labelling %s", path)
    finally:
        worker.stop()
    return sorted(out_dir.glob(PATTERN))


def _labeller(
    teacher: Potential, student: Potential | None, chemistry: Chemistry, mix: dict[str, float]
) -> Labeller:
    return Labeller(teacher.make(), student and student.make(), chemistry, mix)


def _check_same_run(out_dir: Path, record: Mapping[str, Any]) -> None:
    if first := min(out_dir.glob(PATTERN), default=None):
        earlier, wanted = Shard.read(first).record, json.loads(json.dumps(record))
        for either in (earlier, wanted):
            del either["data"]["name"]  # the hash tells whether it is the same file
        if changed := [key for key in wanted if wanted[key] != earlier[key]]:
            raise InputError(
                f"{out_dir} holds shards that differ in {' and '.join(changed)}: "
                "choose another out_dir"
            )


def _label_shard(
    worker: Worker,
    table: CrystalTable,
    parents: Sequence[tuple[int, int]],
    seed: int,
    path: Path,
    record: Mapping[str, Any],
) -> None:
    jobs = [(table.crystal(row), count, (seed, row)) for row, count in parents]
    families, dropped, error = {}, Counter[str](), ""
    progress = tqdm(worker.families(jobs), path.name, len(jobs), unit="parent", disable=None)
    for (row, _), family in zip(parents, progress, strict=True):
        dropped += family.dropped
        error = family.error or error
        if family.frames:
            families[row] = family.frames
    if not families:
        raise InputError(f"the teacher labelled nothing for {path.name}: {error or dict(dropped)}")
    write_shard(path, {**record, "dropped": dict(dropped)}, table, families)
    frames = [frame for family in families.values() for frame in family]
    atoms = sum(len(frame.forces) for frame in frames)
    lost = "".join(f"; dropped {count} ({reason})" for reason, count in dropped.items())
    log.info("%s: %d frames, %d atoms%s", path, len(frames), atoms, lost)
    if error:
        log.warning("The teacher's last error: %s", error)
