"""Worker processes, which may die or hang without ending the run."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from eform.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_WORKERS = 16
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
RESULTS_AHEAD = 3  # for each worker, in `map`
START_ALLOWANCE = 5  # times the first worker's start: the others start side by side
_setups_due: list[Callable[[], Any]] = []  # in a worker


class WorkerDied(InputError):
    """A job's process ended, as after a crash or for want of memory."""


class WorkerHung(WorkerDied):
    """A job outlasted the pool's timeout."""


@dataclass
class _Job:
    index: int
    worker: Any
    deadline: float


class Pool:
    """Up to `workers` fresh processes, of one thread each unless `one_thread` is false.

    Each has one job at a time, so a death is known to be that job's. `setup` runs in each new
    process, which gets extra time for it on top of its first job's `timeout`, in seconds.
    """

    def __init__(
        self,
        workers: int,
        setup: Callable[[], Any] | None = None,
        timeout: float = float("inf"),
        one_thread: bool = True,
    ) -> None:
        self.workers, self.setup, self.timeout = workers, setup, timeout
        self._environment = ONE_THREAD if one_thread else {}
        self._start_seconds = 0.0
        self._idle: list[Any] = []
        self._running: dict[Future[Any], _Job] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for job in self._running.values():
            job.worker.shutdown(kill_workers=True)
        for worker in self._idle:
            worker.shutdown()
        self._idle, self._running = [], {}

    def map(
        self, work: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result | WorkerDied]:
        """The results in order. Workers run only a little ahead, so memory stays flat."""
        ended: dict[int, Result | WorkerDied] = {}
        following = 0
        results = self._run(work, items, lambda: len(ended) < RESULTS_AHEAD * self.workers)
        for index, result in results:
            ended[index] = result
            while following in ended:
                yield ended.pop(following)
                following += 1

    def as_done(
        self, work: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[tuple[int, Result | WorkerDied]]:
        """Each item's index and result, as it ends. What `work` raises is raised here."""
        return self._run(work, items, lambda: True)

    def _run(
        self, work: Callable[[Item], Result], items: Iterable[Item], has_room: Callable[[], bool]
    ) -> Iterator[tuple[int, Result | WorkerDied]]:
        waiting = enumerate(items)

        def fill() -> None:
            while len(self._running) < self.workers and has_room() and (job := next(waiting, None)):
                self._submit(work, *job)

        fill()
        while self._running:
            ended = self._next_ended()
            fill()  # the workers go on while the caller uses the result
            yield ended
            fill()

    def _submit(self, work: Callable[[Item], Any], index: int, item: Item) -> None:
        if self.setup and not self._start_seconds:
            self._start_first()
        deadline = time.monotonic() + self.timeout
        if not self._idle:
            self._idle.append(self._start())
            deadline += START_ALLOWANCE * self._start_seconds
        worker = self._idle.pop()
        self._running[worker.submit(_set_up_and_run, work, item)] = _Job(index, worker, deadline)

    def _next_ended(self) -> tuple[int, Any]:
        oldest = min(self._running, key=lambda one: self._running[one].deadline)
        left = min(self._running[oldest].deadline - time.monotonic(), threading.TIMEOUT_MAX)
        done = wait(self._running, max(left, 0), FIRST_COMPLETED).done
        future = min(done, key=lambda one: self._running[one].index, default=oldest)
        job = self._running.pop(future)
        if done and not isinstance(future.exception(), BrokenExecutor):
            self._idle.append(job.worker)
            return job.index, future.result()
        job.worker.shutdown(kill_workers=True)
        if done:
            return job.index, WorkerDied("a worker was killed, perhaps for want of memory")
        return job.index, WorkerHung(f"timed out after {self.timeout:g} s")

    def _start(self) -> Any:
        # Unlike multiprocessing's, these neither fork CUDA's state nor run the user's script again.
        from joblib.externals.loky import ProcessPoolExecutor

        return ProcessPoolExecutor(
            1, env=self._environment, initializer=_serve, initargs=(os.getpid(), self.setup)
        )

    def _start_first(self) -> None:
        """It is set up alone, as that may download a model's weights."""
        began = time.monotonic()
        self._idle.append(worker := self._start())
        try:
            worker.submit(_set_up_and_run, bool, None).result()
        except BaseException as error:
            self._idle.pop().shutdown(kill_workers=True)
            if isinstance(error, BrokenExecutor):
                raise WorkerDied("a worker ended as it was starting") from error
            raise
        self._start_seconds = time.monotonic() - began


def ordered_map(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    parallel: bool = True,
    workers: int | None = None,
) -> Iterator[Result]:
    """Like `map`, on every core or on `workers` of them. A worker's death ends it."""
    workers = (workers or min(core_count(), MAX_WORKERS)) if parallel else 1
    if workers == 1:
        yield from map(work, items)
        return
    with Pool(workers) as pool:
        for result in pool.map(work, items):
            if isinstance(result, WorkerDied):
                raise result
            yield result


def chunks(items: Iterable[Item], total: int, size: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Runs of items, each ended by the one that brings its size to `total`."""
    chunk: list[Item] = []
    filled = 0
    for item in items:
        chunk.append(item)
        if (filled := filled + size(item)) >= total:
            yield chunk
            chunk, filled = [], 0
    if chunk:
        yield chunk


def core_count() -> int:
    """The cores that this process may use, within any quota of a container or a cluster."""
    from joblib import cpu_count

    return int(cpu_count())


def _serve(parent: int, setup: Callable[[], Any] | None) -> None:
    """Leave Ctrl-C to the parent, and end with it: a killed parent cannot stop its workers."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    if setup:
        _setups_due.append(setup)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


def _set_up_and_run(work: Callable[[Any], Any], item: Any) -> Any:
    """Any job may be a process's first: loky replaces one whose memory has grown by 300 MB.

    The setup runs within a job so that its errors reach the caller.
    """
    if _setups_due:
        _setups_due[0]()
        _setups_due.clear()
    return work(item)
