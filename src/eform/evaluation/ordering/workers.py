"""Worker processes that may die or hang without ending the run."""

import multiprocessing
import time
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from multiprocessing.connection import Connection, wait

import torch

from eform.errors import InputError, one_line
from eform.evaluation.ordering.outcomes import Job, Outcome, evaluate, failure
from eform.jobs.pool import chunks
from eform.potential.domain import OutOfDepthWarning
from eform.relax.ase_optimizers import RelaxSettings

DEATHS_PER_JOB = 2
GRACE = 5.0  # seconds


def run_jobs(
    jobs: Sequence[Job],
    make_calculator: Callable[[], object],
    settings: RelaxSettings,
    workers: int,
    timeout: float,
    batch_rows: int = 1,
) -> Iterator[tuple[int, Outcome]]:
    """Yield each (atoms, mode) job's index and outcome as it ends; `timeout` is in seconds.

    An eform calculator can relax `batch_rows` jobs at once. If such a group dies, or ends no job
    within the timeout, the rest run again one by one, so that only the culprit is an error.
    """
    queue = deque(_groups(jobs, batch_rows if settings.optimizer == "BFGS" else 1))
    deaths: Counter[int] = Counter()
    pool: list[_Worker] = []
    any_loaded = False
    try:
        while groups := len(queue) + sum(bool(worker.group) for worker in pool):
            while len(pool) < min(workers, groups):
                pool.append(_Worker(make_calculator, settings))
            # A calculator may download its weights, so the first is built alone.
            any_loaded = any_loaded or pool[0].loaded
            for worker in pool if any_loaded else pool[:1]:
                worker.load()
            ready = wait([worker.pipe for worker in pool], timeout=min(timeout, 1.0))
            for worker in list(pool):
                ended, late = None, False
                if worker.pipe in ready:
                    ended = worker.receive()
                elif late := bool(worker.group) and time.monotonic() - worker.started > timeout:
                    worker.stop()
                if worker.pipe.closed:
                    pool.remove(worker)
                    for job in worker.group:
                        deaths[job] += worker.alone
                        if worker.alone and late:
                            ended = job, failure(f"timed out after {timeout:g} s")
                        elif deaths[job] < DEATHS_PER_JOB:
                            queue.append([job])
                        else:
                            ended = job, failure("the worker died twice on this row")
                elif worker.loaded and not worker.group and queue:
                    worker.assign({job: jobs[job] for job in queue.popleft()})
                if ended:
                    yield ended
    finally:
        for worker in pool:
            worker.stop()


def _groups(jobs: Sequence[Job], size: int) -> Iterator[list[int]]:
    for mode, indices in groupby(range(len(jobs)), lambda index: jobs[index][1]):
        yield from chunks(indices, 1 if mode == "sp" else size, lambda _: 1)


class _Worker:
    def __init__(self, make_calculator: Callable[[], object], settings: RelaxSettings) -> None:
        # A forked process cannot use CUDA.
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end, make_calculator, settings))
        self.process.start()
        far_end.close()
        self.may_load = self.loaded = False
        self.group: list[int] = []  # the jobs that have not ended
        self.alone = False
        self.started = 0.0

    def load(self) -> None:
        if not self.may_load:
            self.may_load = True
            self._send("load")

    def assign(self, jobs: dict[int, Job]) -> None:
        self.group, self.alone, self.started = list(jobs), len(jobs) == 1, time.monotonic()
        self._send(jobs)

    def _send(self, message: object) -> None:
        try:
            self.pipe.send(message)
        except OSError:
            self.process.kill()  # the next `receive` reports the death

    def receive(self) -> tuple[int, Outcome] | None:
        """A job and its outcome; None if the worker has just loaded, or has died."""
        try:
            message = self.pipe.recv()
        except (EOFError, OSError):
            self.stop()
            if self.loaded:
                return None
            message = failure("its process ended")
        if self.loaded:
            job, outcome = message
            self.group.remove(job)
            self.started = time.monotonic()
            return job, outcome
        if message["status"] == "error":
            raise InputError(f"the potential could not be loaded: {message['error']}")
        self.loaded = True
        return None

    def stop(self) -> None:
        self.pipe.close()
        if self.loaded and not self.group:
            self.process.join(GRACE)  # an idle worker leaves by itself, and frees what it holds
        self.process.kill()
        self.process.join()


def _serve(
    pipe: Connection, make_calculator: Callable[[], object], settings: RelaxSettings
) -> None:
    torch.set_num_threads(1)
    try:
        pipe.recv()
        try:
            calculator = make_calculator()
        except Exception as error:
            pipe.send(failure(one_line(error)))
            return
        warnings.simplefilter("ignore", OutOfDepthWarning)  # each row has its note instead
        pipe.send({"status": "loaded"})
        while True:
            for ended in evaluate(pipe.recv(), calculator, settings):
                pipe.send(ended)
    except (EOFError, ConnectionError, KeyboardInterrupt):
        return  # the run has ended
