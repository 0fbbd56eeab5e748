"""Worker processes that may die or hang without ending the run."""

import multiprocessing
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

import torch
from ase import Atoms

from eform.errors import InputError, UnsupportedElementError, one_line
from eform.inference.relaxation import RelaxSettings, relax

Job = tuple[Atoms, str]
Outcome = dict[str, Any]
DEATHS_PER_JOB = 2
GRACE = 5.0  # seconds


def run_jobs(
    jobs: Sequence[Job],
    make_calculator: Callable[[], object],
    settings: RelaxSettings,
    workers: int,
    timeout: float,
) -> Iterator[tuple[int, Outcome]]:
    """Yield each (atoms, mode) job's index and outcome as it ends; `timeout` is in seconds."""
    queue = deque(range(len(jobs)))
    deaths: Counter[int] = Counter()
    pool: list[_Worker] = []
    try:
        while queue or any(worker.job is not None for worker in pool):
            while queue and len(pool) < min(workers, len(jobs)):
                pool.append(_Worker(make_calculator, settings))
            ready = wait([worker.pipe for worker in pool], timeout=min(timeout, 1.0))
            for worker in list(pool):
                job = worker.job
                if worker.pipe in ready:
                    outcome = worker.receive()
                elif job is not None and time.monotonic() - worker.started > timeout:
                    worker.stop()
                    outcome = _failure(f"timed out after {timeout:g} s")
                else:
                    outcome = None
                if worker.pipe.closed:
                    pool.remove(worker)
                    if job is not None and outcome is None:
                        deaths[job] += 1
                        if deaths[job] < DEATHS_PER_JOB:
                            queue.append(job)
                        else:
                            outcome = _failure("the worker died twice on this row")
                elif worker.loaded and worker.job is None and queue:
                    worker.assign(queue[0], jobs[queue.popleft()])
                if job is not None and outcome is not None:
                    yield job, outcome
    finally:
        for worker in pool:
            worker.stop()


class _Worker:
    def __init__(self, make_calculator: Callable[[], object], settings: RelaxSettings) -> None:
        # A forked process cannot use CUDA.
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end, make_calculator, settings))
        self.process.start()
        far_end.close()
        self.loaded = False
        self.job: int | None = None
        self.started = 0.0

    def assign(self, index: int, job: Job) -> None:
        self.job, self.started = index, time.monotonic()
        try:
            self.pipe.send(job)
        except OSError:
            self.process.kill()  # the next `receive` reports the death

    def receive(self) -> Outcome | None:
        """The outcome of the worker's job; None if it has just loaded, or has died."""
        try:
            message: Outcome = self.pipe.recv()
        except (EOFError, OSError):
            self.stop()
            if self.loaded:
                return None
            message = _failure("its process ended")
        if self.loaded:
            self.job = None
            return message
        if message["status"] == "error":
            raise InputError(f"the potential could not be loaded: {message['error']}")
        self.loaded = True
        return None

    def stop(self) -> None:
        self.pipe.close()
        if self.loaded and self.job is None:
            self.process.join(GRACE)  # an idle worker leaves by itself, and frees what it holds
        self.process.kill()
        self.process.join()


def _serve(
    pipe: Connection, make_calculator: Callable[[], object], settings: RelaxSettings
) -> None:
    torch.set_num_threads(1)
    try:
        calculator = make_calculator()
    except Exception as error:
        pipe.send(_failure(one_line(error)))
        return
    pipe.send({"status": "loaded"})
    try:
        while True:
            atoms, mode = pipe.recv()
            pipe.send(_evaluate(atoms, calculator, mode, settings))
    except (EOFError, BrokenPipeError, KeyboardInterrupt):
        return  # the run has ended


def _evaluate(atoms: Atoms, calculator: object, mode: str, settings: RelaxSettings) -> Outcome:
    started = time.perf_counter()
    try:
        end = relax(atoms, calculator, mode, settings)
    except UnsupportedElementError as error:
        return {"status": "unsupported", "error": one_line(error)}
    except Exception as error:
        if "CUDA error" in str(error) or "device-side assert" in str(error):
            # Every later CUDA call in this process would fail too.
            raise SystemExit(1) from error
        return _failure(one_line(error))
    return {
        "status": "done",
        "energy": end.energy,
        "converged": end.converged,
        "steps": end.steps,
        "volume_change": end.volume_change,
        "displacement": end.displacement,
        "seconds": round(time.perf_counter() - started, 4),
    }


def _failure(reason: str) -> Outcome:
    return {"status": "error", "error": reason}
