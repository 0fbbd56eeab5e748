"""Work spread over this machine's cores."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_WORKERS = 16
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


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


def ordered_map(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    parallel: bool = True,
    workers: int | None = None,
) -> Iterator[Result]:
    """Like `map`, in worker processes that run only a little ahead, so that memory stays flat."""
    if parallel and workers is None:
        workers = min(core_count(), MAX_WORKERS)
    if not parallel or workers is None or workers <= 1:
        yield from map(work, items)
        return
    from joblib.externals.loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        workers, env=ONE_THREAD, initializer=_end_with, initargs=(os.getpid(),)
    )
    pending: deque[Any] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    pool.shutdown()


def core_count() -> int:
    """The cores that this process may use, within any quota of a container or a cluster."""
    from joblib import cpu_count

    return int(cpu_count())


def _end_with(parent: int) -> None:
    """A killed parent cannot stop its workers, and they would wait for it for ever."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
