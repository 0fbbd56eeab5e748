"""What becomes of each row, in worker processes: its energy, or the cause of its failure."""

import os
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from ase import Atoms

from eform.errors import InputError, UnsupportedElementError, one_line
from eform.jobs.pool import Pool, WorkerDied, WorkerHung, chunks
from eform.potential.calculator import Calculator
from eform.potential.domain import OutOfDomainWarning
from eform.relax.ase_optimizers import relax
from eform.relax.batches import relax_all
from eform.relax.options import RelaxOptions
from eform.structure.record import Prediction, as_crystal

Job = tuple[Atoms, str]
Outcome = dict[str, Any]
DEATHS_PER_JOB = 2
_calculator: Any  # in a worker


def run_jobs(
    jobs: Sequence[Job],
    make_calculator: Callable[[], object],
    settings: RelaxOptions,
    workers: int,
    timeout: float,
    batch_rows: int = 1,
) -> Iterator[tuple[int, Outcome]]:
    """Yield each (atoms, mode) job's index and outcome; `timeout` is in seconds.

    An eform calculator can relax `batch_rows` jobs at once. If such a batch dies or outlasts the
    timeout, its jobs run again one by one, so that only the culprit is an error.
    """
    batches = list(_batches(jobs, batch_rows if settings.optimizer == "BFGS" else 1))
    deaths: Counter[int] = Counter()
    with Pool(workers, partial(_load, make_calculator), timeout) as pool:
        while batches:
            sent, batches = [{job: jobs[job] for job in batch} for batch in batches], []
            for index, result in pool.as_done(partial(_evaluate, settings), sent):
                job, *others = sent[index]
                if not isinstance(result, WorkerDied):
                    yield from result.items()
                elif others:
                    batches += [[one] for one in sent[index]]
                elif isinstance(result, WorkerHung):
                    yield job, _failure(one_line(result))
                elif deaths[job] + 1 == DEATHS_PER_JOB:
                    yield job, _failure("the worker died twice on this row")
                else:
                    deaths[job] += 1
                    batches.append([job])


def _batches(jobs: Sequence[Job], size: int) -> Iterator[list[int]]:
    for mode, indices in groupby(range(len(jobs)), lambda index: jobs[index][1]):
        yield from chunks(indices, 1 if mode == "sp" else size, lambda _: 1)


def _load(make_calculator: Callable[[], object]) -> None:
    global _calculator
    try:
        _calculator = make_calculator()
    except Exception as error:
        raise InputError(f"the potential could not be loaded: {one_line(error)}") from None
    warnings.simplefilter("ignore", OutOfDomainWarning)  # each row has its note instead


def _evaluate(settings: RelaxOptions, jobs: Mapping[int, Job]) -> dict[int, Outcome]:
    """A row's seconds are those since the one before it ended."""
    outcomes, started = {}, time.perf_counter()
    for key, end in _ends(jobs, settings):
        outcomes[key] = _outcome(end, time.perf_counter() - started)
        started = time.perf_counter()
    return outcomes


def _ends(
    jobs: Mapping[int, Job], settings: RelaxOptions
) -> Iterator[tuple[int, Prediction | Exception]]:
    """Several jobs must have one mode and an eform calculator."""
    keys, unfinished = list(jobs), dict(jobs)
    atoms, mode = jobs[keys[0]]
    try:
        if len(jobs) == 1:
            yield keys[0], relax(atoms, _calculator, mode, settings)
            return
        for index, end in relax_all(
            _calculator.predictor,
            (jobs[key][0] for key in keys),
            settings,
            _calculator.scale,
            volume_only=mode == "hydro",
            untrained_forces=True,
        ):
            del unfinished[keys[index]]
            yield keys[index], end
    except Exception as error:
        if "CUDA error" in str(error) or "device-side assert" in str(error):
            os._exit(1)  # every later CUDA call in this process would fail too
        if len(jobs) == 1:
            yield keys[0], error
            return
        for key, job in unfinished.items():
            yield from _ends({key: job}, settings)


def _failure(reason: str) -> Outcome:
    return {"status": "error", "error": reason}


def _outcome(end: Prediction | Exception, seconds: float) -> Outcome:
    if isinstance(end, UnsupportedElementError):
        return {"status": "unsupported", "error": one_line(end)}
    if isinstance(end, Exception):
        return _failure(one_line(end))
    is_eform = isinstance(_calculator, Calculator)
    notes = _calculator.predictor.notes(as_crystal(end.atoms)) if is_eform else []
    return {
        "status": "done",
        "energy": end.value,
        "converged": end.converged,
        "steps": end.steps,
        "volume_change": end.volume_change,
        "displacement": end.displacement,
        "seconds": round(seconds, 4),
        **({"note": "; ".join(notes)} if notes else {}),
    }
