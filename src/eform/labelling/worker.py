"""The teacher's own process, which may die or hang without ending the run."""

import hashlib
import multiprocessing
import os
import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pooch

from eform.errors import InputError, one_line
from eform.labelling.family import Family, Labeller
from eform.structure.record import Crystal

Job = tuple[Crystal, int, tuple[int, int]]
_labeller: Labeller  # in the worker


class Worker:
    """`make_labeller` must be picklable. `timeout` is in seconds for one frame."""

    def __init__(self, make_labeller: Callable[[], Labeller], timeout: float) -> None:
        self.make_labeller, self.timeout = make_labeller, timeout
        self._start()

    def families(self, jobs: Sequence[Job]) -> Iterator[Family]:
        """Each job's family, in order. One that kills or stalls the teacher is empty."""
        done = 0
        while done < len(jobs):
            try:
                for future in [self.pool.submit(_family, job) for job in jobs[done:]]:
                    yield future.result(self.timeout * (1 + jobs[done][1]))
                    done += 1
            except (BrokenExecutor, TimeoutError) as error:
                reason = "teacher hung" if isinstance(error, TimeoutError) else "teacher died"
                yield Family(dropped=Counter({reason: 1 + jobs[done][1]}), error=reason)
                done += 1
                self.stop()
                self._start()

    def stop(self) -> None:
        for process in multiprocessing.active_children():
            if process.pid == self.pid:
                process.kill()
        self.pool.shutdown()

    def _start(self) -> None:
        # A forked process can use neither CUDA nor JAX.
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            self.pid, self.weights_sha256 = self.pool.submit(_load, self.make_labeller).result()
        except Exception as error:
            self.pool.shutdown()
            raise InputError(f"the potential could not be loaded: {one_line(error)}") from error


def weights_hash(calculator: Any) -> str | None:
    """The sha256 of a calculator's `weights_path`, or else of its PyTorch weights."""
    if path := getattr(calculator, "weights_path", None):
        return str(pooch.file_hash(str(Path(path))))
    models = getattr(calculator, "models", None) or [getattr(calculator, "model", None)]
    if not all(hasattr(model, "state_dict") for model in models):
        return None
    digest = hashlib.sha256()
    for model in models:
        for tensor in model.state_dict().values():
            digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.hexdigest()


def _load(make_labeller: Callable[[], Labeller]) -> tuple[int, str | None]:
    global _labeller
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    try:
        _labeller = make_labeller()
    except Exception as error:
        raise InputError(one_line(error)) from None  # any other kind may not pickle
    return os.getpid(), weights_hash(_labeller.teacher)


def _leave_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _family(job: Job) -> Family:
    return _labeller.family(*job)
