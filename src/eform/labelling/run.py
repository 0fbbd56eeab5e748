"""Disturb parents, and write the teacher's labels shard by shard."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from ase.data import atomic_numbers
from filelock import FileLock, Timeout
from pydantic import Field, NonNegativeInt, PositiveInt
from tqdm import tqdm

from eform.data.folds import FOLDS, split_rows
from eform.data.sources import DataSet
from eform.data.table import CrystalTable
from eform.errors import InputError, require
from eform.jobs.pool import Pool, WorkerDied, WorkerHung
from eform.jobs.resume import require_same
from eform.labelling import worker
from eform.labelling.chemistry import Chemistry, formula_key
from eform.labelling.disturb import DRAWN_KINDS
from eform.labelling.family import STUDENT_KINDS, Family
from eform.labelling.invented import LATTICES
from eform.labelling.parents import ParentSettings, eligible_rows, plan_shards
from eform.labelling.shard_file import PATTERN, DamagedShard, Shard, shard_path, write_shard
from eform.potential.ase_potential import Potential

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelSettings:
    """What decides the frames; conf/label.yaml explains each."""

    fold: int | str
    validation_rows: NonNegativeInt
    frames: PositiveInt
    shard_frames: PositiveInt
    max_atoms: Annotated[int, Field(le=1000)]
    seed: NonNegativeInt
    mix: dict[str, float]
    parents: ParentSettings
    settled: Annotated[float, Field(ge=0, lt=1)] = 0.5
    student_starts: list[str] = field(default_factory=lambda: ["small"])
    extra_elements: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        require(self.fold in (*range(FOLDS), "all"), f"fold must be 0 to 4 or all, not {self.fold}")
        kinds, shares = (*DRAWN_KINDS, *STUDENT_KINDS), self.mix.values()
        require(set(self.mix) <= set(kinds), f"mix has the kinds {', '.join(kinds)}")
        require(
            0 < sum(shares) < np.inf and min(shares) >= 0,
            "mix needs shares of 0 or more, not all 0",
        )
        require(
            bool(self.student_starts) and set(self.student_starts) <= set(DRAWN_KINDS),
            f"student_starts lists some of {', '.join(DRAWN_KINDS)}",
        )
        for symbol in self.extra_elements:
            require(bool(atomic_numbers.get(symbol)), f"extra_elements: {symbol} is no element")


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
    mix = {kind: share for kind, share in settings.mix.items() if share}
    for kind in STUDENT_KINDS:
        require(bool(student) or kind not in mix, f"mix.{kind} needs student=<model>")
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
    extra = [atomic_numbers[symbol] for symbol in settings.extra_elements]
    chemistry = Chemistry.learn(table, rows, barred, extra)
    out_dir.mkdir(parents=True, exist_ok=True)

    setup = partial(
        worker.load, teacher, student, chemistry, mix, settings.settled, settings.student_starts
    )
    most_frames = 1 + max(count for parents in plan for _, count in parents)
    with Pool(1, setup, timeout * most_frames, one_thread=False) as pool:
        (weights,) = pool.map(worker.weights_hash, [None])
        if isinstance(weights, WorkerDied):
            raise weights
        record = {
            "labels": "model-labelled",
            "teacher": {"weights_sha256": weights, **teacher.record},
            "student": student and student.record,
            "data": data.provenance,
            "settings": asdict(settings) | {"mix": mix},
            "barred_formulas": {
                "count": len(barred),
                "sha256": hashlib.sha256(b"".join(sorted(barred))).hexdigest(),
            },
        }
        job = partial(_job, table, chemistry, settings)
        left = dict(enumerate(plan))
        # The second pass waits for other processes, as they may end with a shard unwritten.
        for patience in (0, -1):
            for number in list(left):
                path = shard_path(out_dir, number)
                try:
                    with FileLock(path.with_name(f".{path.stem}.lock"), timeout=patience):
                        _finish_shard(pool, table, left[number], job, path, record)
                    del left[number]
                except Timeout:
                    log.info("Another process is labelling %s", path)
    return sorted(out_dir.glob(PATTERN))


def stored_record(folder: Path) -> dict[str, Any]:
    """The record of the folder's first shard that can be read, if there is one."""
    for path in sorted(folder.glob(PATTERN)):
        with suppress(DamagedShard):
            return Shard.read(path).record
    return {}


def _job(
    table: CrystalTable, chemistry: Chemistry, settings: LabelSettings, row: int, count: int
) -> tuple[Any, ...]:
    """The arguments of `Labeller.family`."""
    parent: Any = None
    if settings.parents.source == "data":
        parent = table.crystal(row)
    elif settings.parents.source == "elements":
        lattices = settings.parents.lattices or list(LATTICES)
        turn, element = divmod(row, len(chemistry.elements))
        parent = int(chemistry.elements[element]), lattices[turn % len(lattices)]
    return parent, count, (settings.seed, row)


def _finish_shard(
    pool: Pool,
    table: CrystalTable,
    parents: Sequence[tuple[int, int]],
    job: Callable[[int, int], tuple[Any, ...]],
    path: Path,
    record: Mapping[str, Any],
) -> None:
    if path.exists() and _is_whole(path, record):
        return
    _check_folder(path.parent, record)
    families, dropped, error = {}, Counter[str](), ""
    results = pool.map(worker.label_family, (job(*parent) for parent in parents))
    progress = tqdm(results, path.name, len(parents), unit="parent", disable=None)
    for (row, count), family in zip(parents, progress, strict=True):
        if isinstance(family, WorkerDied):
            reason = "teacher hung" if isinstance(family, WorkerHung) else "teacher died"
            family = Family(dropped=Counter({reason: 1 + count}), error=str(family))
        dropped += family.dropped
        error = family.error or error
        if family.frames:
            families[row] = family
    if not families:
        raise InputError(f"the teacher labelled nothing for {path.name}: {error or dict(dropped)}")
    # Of two different runs that began on an empty folder, the first to write here keeps it.
    with FileLock(path.with_name(".write.lock")):
        _check_folder(path.parent, record)
        write_shard(path, {**record, "dropped": dict(dropped)}, table, families)
    frames = [frame for family in families.values() for frame in family.frames]
    atoms = sum(len(frame.forces) for frame in frames)
    lost = "".join(f"; dropped {count} ({reason})" for reason, count in dropped.items())
    last = f"; the teacher's last error: {error}" if error else ""
    log.info("%s: %d frames, %d atoms%s%s", path, len(frames), atoms, lost, last)


def _check_folder(folder: Path, record: Mapping[str, Any]) -> None:
    """Compare with the first shard that can be read."""
    any(_is_whole(path, record) for path in sorted(folder.glob(PATTERN)))


def _is_whole(path: Path, record: Mapping[str, Any]) -> bool:
    """A whole shard of another run is refused."""
    try:
        earlier = Shard.read(path).record
    except DamagedShard:
        return False
    earlier["data"]["name"] = record["data"]["name"]  # the hash tells whether it is the same file
    require_same(path.parent, earlier, record, "choose another out_dir")
    return True
