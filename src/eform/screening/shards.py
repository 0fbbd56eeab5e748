"""Assess many structures in shards: on this machine's cores, or as a SLURM job array."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from ase import Atoms

from eform.errors import InputError, require
from eform.jobs.pool import MAX_WORKERS, WorkerDied, chunks, core_count, ordered_map
from eform.potential.model_source import ModelSource
from eform.progress import progress, say
from eform.relax.constraints import content_key
from eform.relax.options import SLURM_MINUTES, RelaxOptions
from eform.screening.assessment import Outcome, assess
from eform.screening.store import ScreenStore

SHARD_ATOMS = 400  # a few seconds of relaxing, which is all that a kill loses
SINGLE_POINTS_PER_RELAXATION = 25
SHARDS_WORTH_WORKERS = 3
Shard = dict[str, Atoms]


@dataclass(frozen=True)
class Resources:
    """`workers` counts processes here, or jobs in the `slurm` partition of `slurm_minutes` each."""

    workers: int | None = None
    slurm: str | None = None
    slurm_minutes: int = SLURM_MINUTES

    def __post_init__(self) -> None:
        require(self.workers is None or self.workers > 0, "workers must be positive")
        require(self.slurm_minutes > 0, "slurm_minutes must be positive")


def assess_all(
    structures: Sequence[Atoms],
    source: ModelSource,
    options: RelaxOptions | None,
    resources: Resources,
    store: ScreenStore | None = None,
) -> Iterator[tuple[int, Outcome]]:
    """Yield each structure's index and outcome, with those of one chemical system together."""
    places: dict[str, list[int]] = defaultdict(list)
    for index, atoms in enumerate(structures):
        places[content_key(atoms)].append(index)
    # The shards depend on the set of structures alone, so even rounding errors repeat.
    keys = sorted(places, key=lambda k: (np.unique(structures[places[k][0]].numbers).tolist(), k))
    size = SHARD_ATOMS if source.device == "cpu" else 4 * source.predictor.batch_atoms
    size *= 1 if options else SINGLE_POINTS_PER_RELAXATION
    groups = list(chunks(keys, size, lambda key: len(structures[places[key][0]])))
    stored = store.outcomes() if store else {}
    shards = [{k: structures[places[k][0]] for k in group if k not in stored} for group in groups]
    shards = list(filter(None, shards))

    done = [(index, stored[key]) for key in keys if key in stored for index in places[key]]
    if done:
        say(f"Going on: {len(done):,} of {len(structures):,} structures were done before")
    yield from done
    work = partial(run_shard, source, options, store)
    if resources.slurm and shards:
        from eform.screening.slurm import run_array

        assert store is not None
        ended = run_array(work, shards, store, resources, gpu=source.device != "cpu")
    else:
        workers = resources.workers or min(core_count(), MAX_WORKERS)
        worth = resources.workers is not None or len(groups) >= SHARDS_WORTH_WORKERS
        parallel = worth and source.suits_workers and bool(shards)
        ended = ordered_map(work, shards, parallel, min(workers, max(len(shards), 2)))
    fresh = ((i, outcome) for shard in ended for key, outcome in shard.items() for i in places[key])
    try:
        yield from progress(
            fresh, "Relaxing" if options else "Screening", len(structures), len(done)
        )
    except WorkerDied as error:
        raise InputError(
            "a worker was killed, perhaps for want of memory: run again with fewer --workers"
        ) from error


def run_shard(
    source: ModelSource, options: RelaxOptions | None, store: ScreenStore | None, shard: Shard
) -> dict[str, Outcome]:
    outcomes = dict(zip(shard, assess(source.predictor, [*shard.values()], options), strict=True))
    if store:
        store.save(outcomes)
    return outcomes
