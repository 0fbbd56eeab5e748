"""The model's part of each row: computed in shards, here or on a cluster, and kept in a folder."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from ase import Atoms

from eform.errors import InputError, one_line, require
from eform.jobs import slurm
from eform.jobs.pool import MAX_WORKERS, Pool, WorkerDied, chunks, core_count
from eform.jobs.resume import only_writer
from eform.migrations import Record
from eform.potential.model_source import ModelSource
from eform.potential.predictor import Outcome, Predictor
from eform.progress import progress, say
from eform.relax.batches import relax_all
from eform.relax.constraints import content_key
from eform.relax.options import RelaxOptions
from eform.screening.folder import PROGRESS, Folder
from eform.screening.output import check_output
from eform.screening.row import Row
from eform.screening.settings import ScreenSettings
from eform.screening.symmetry import space_group, without_rattle
from eform.structure.record import Crystal, as_crystal

SHARD_ATOMS = 400  # a few seconds of relaxing, which is all that a kill loses
SINGLE_POINTS_PER_RELAXATION = 25
FEWEST_SHARDS, FEWEST_SHARD_ATOMS = 8, 60  # so that a small job's workers end together
SHARDS_WORTH_WORKERS = 3
Shard = dict[str, Atoms]


@contextmanager
def open_job(
    source: ModelSource, settings: ScreenSettings, output: Path | None = None, force: bool = False
) -> Iterator["Job"]:
    """Hold `output` against other processes, and mark it finished if the block succeeds."""
    if settings.slurm is not None:
        if output is None:
            raise InputError("slurm needs an output folder, which the nodes can reach")
        slurm.check_cluster(settings.slurm, output / PROGRESS / "slurm")
    with Pool(settings.workers or min(core_count(), MAX_WORKERS)) as pool:
        if output is None:
            yield Job(source, settings, pool, None)
            return
        if not (output / PROGRESS).exists():  # a wrong model leaves no folder behind
            source.predictor.target.require_energy("screening")
        check_output(output, replace=True)
        with only_writer(output):
            folder = Folder(output, force)
            check_output(output, replace=force or folder.unfinished)
            yield Job(source, settings, pool, folder)
            folder.finish()


class Job:
    """A model on its workers. Call `begin` once all that can be refused has been checked."""

    def __init__(
        self, source: ModelSource, settings: ScreenSettings, pool: Pool, folder: Folder | None
    ) -> None:
        self.settings, self.folder, self._pool = settings, folder, pool
        scale = settings.scale
        self.source, scale = folder.model_and_scale(source, scale) if folder else (source, scale)
        self.predictor = self.source.predictor
        self.predictor.target.require_energy("screening")
        if settings.relax:
            self.predictor.require_forces("relaxation")
        require(
            not self.predictor.dispersion,
            "a hull's energies have no dispersion term: load the model without one",
        )
        self.scale = self.predictor.scale_for(scale)
        self._stored: dict[str, Record] = defaultdict(dict)

    def begin(self, search: Record | None = None) -> None:
        if self.folder:
            settings = {"relax": _as_record(self.settings.relax), "search": search}
            self.source = self.folder.begin(self.source, self.scale, settings)
            for shard in self.folder.stored():
                self._stored[_kind(shard)] |= shard["outcomes"]

    def evaluate(
        self,
        structures: Sequence[Atoms],
        options: RelaxOptions | None,
        title: str,
        rough: bool = False,
    ) -> list[Row | InputError]:
        """Each structure's row. A `rough` one has no symmetry."""
        header = {"relax": _as_record(options), "rough": rough}
        keys = [content_key(atoms) for atoms in structures]
        distinct = dict(zip(keys, structures, strict=True))
        stored = self._stored[_kind(header)]
        outcomes = {key: stored[key] for key in distinct if key in stored}
        if outcomes and not rough:
            done = sum(key in outcomes for key in keys)
            say(f"Going on: {done:,} of {len(structures):,} structures were done before")
        # The shards depend on the set of structures alone, so even rounding errors repeat.
        order = sorted(distinct, key=lambda key: (np.unique(distinct[key].numbers).tolist(), key))
        size = SHARD_ATOMS if self.source.device == "cpu" else 4 * self.predictor.batch_atoms
        if not options:
            size *= SINGLE_POINTS_PER_RELAXATION
        elif self.source.device == "cpu":
            even = sum(map(len, distinct.values())) // FEWEST_SHARDS
            size = min(size, max(even, FEWEST_SHARD_ATOMS))
        groups = list(chunks(order, size, lambda key: len(distinct[key])))
        shards = [{key: distinct[key] for key in group if key not in outcomes} for group in groups]
        ended = self._run(header, list(filter(None, shards)), len(groups))
        fresh = (pair for shard in ended for pair in shard.items())
        outcomes.update(progress(fresh, title, len(distinct), len(outcomes)))
        return [
            self._row(atoms, outcomes[k], rough) for k, atoms in zip(keys, structures, strict=True)
        ]

    def relax_known(self, structures: Sequence[Atoms]) -> list[Row | InputError]:
        return self.evaluate(structures, self.settings.relax, "Relaxing known crystals")

    def _run(self, header: Record, shards: list[Shard], total: int) -> Iterator[Record]:
        settings, folder = self.settings, self.folder
        work = partial(run_shard, self.source, header, folder)
        worth = settings.workers is not None or total >= SHARDS_WORTH_WORKERS
        if settings.slurm and folder and shards:
            logs, gpu, lost = folder.path / "slurm", self.source.device != "cpu", 0
            where = settings.slurm, settings.slurm_minutes, settings.workers, gpu
            for index in slurm.run_array(work, shards, logs, *where):
                yield (outcomes := folder.load(header, shards[index]))
                lost += not outcomes
            require(
                not lost,
                f"{lost} of {len(shards)} shards did not finish: see the logs in {logs}, then run "
                "the same command to go on",
            )
        elif worth and self.source.suits_workers and self._pool.workers > 1:
            for _, result in self._pool.as_done(work, shards):
                if isinstance(result, WorkerDied):
                    raise WorkerDied(f"{result}: run again with fewer --workers")
                yield result
        else:
            yield from map(work, shards)

    def _row(self, given: Atoms, outcome: Record, rough: bool) -> Row | InputError:
        if "refused" in outcome:
            return InputError(outcome["refused"])
        found: Record = outcome | {"notes": tuple(outcome["notes"])}
        crystal = as_crystal(given)
        if "cell" in found:
            geometry = (np.array(found.pop(name)) for name in ("positions", "cell"))
            crystal = Crystal(crystal.numbers, *geometry)
        row = Row(given, crystal, scale=self.scale, **found)
        try:
            row.e_form = self.predictor.on_scale(row.e_form, crystal, self.scale)
        except InputError as error:
            return error
        if row.relaxed and row.std and not rough:
            row.std = math.hypot(row.std, self.predictor.correction_std(crystal, self.scale))
        return row


def run_shard(source: ModelSource, header: Record, folder: Folder | None, shard: Shard) -> Record:
    """Each structure's outcome, as it is stored: JSON gives every number back exactly."""
    if folder and (outcomes := folder.load(header, shard)):
        return outcomes
    predictor, structures = source.predictor, list(shard.values())
    if header["relax"]:
        ends = dict(relax_all(predictor, structures, RelaxOptions(**header["relax"]), "own"))
    else:
        ends = dict(enumerate(predictor.assess([*map(as_crystal, structures)], "own")))
    outcomes = {
        key: _outcome(predictor, as_crystal(given), ends[index], header["rough"])
        for index, (key, given) in enumerate(shard.items())
    }
    if folder:
        folder.save(header, outcomes)
    return outcomes


def _outcome(predictor: Predictor, given: Crystal, end: Outcome, rough: bool) -> Record:
    """`e_form` is on the model's own scale, so that a screen on another can use it again."""
    if isinstance(end, InputError):
        return {"refused": one_line(end)}
    std = None if math.isnan(end.std) else end.std
    outcome: Record = {"e_form": end.value, "std": std, "seen": end.seen, "notes": [*end.notes]}
    crystal = given if end.atoms is None else as_crystal(end.atoms)
    if end.atoms is not None:
        outcome |= {"positions": crystal.positions.tolist(), "cell": crystal.cell.tolist()}
        outcome |= {"converged": end.converged, "steps": end.steps, "energy_drop": end.energy_drop}
    if rough:
        return outcome
    outcome["space_group"] = space_group(given)
    if end.atoms is not None:
        ideal = without_rattle(predictor, crystal)
        outcome |= {"relaxed_space_group": space_group(ideal), "seen": predictor.seen(ideal)}
    return outcome


def _as_record(options: RelaxOptions | None) -> Record | None:
    if options is None:
        return None
    # A setting may be one of NumPy's numbers, which JSON does not take.
    return {name: np.asarray(value).item() for name, value in vars(options).items()}


def _kind(shard: Record) -> str:
    return json.dumps([shard["relax"], shard["rough"]], sort_keys=True)
