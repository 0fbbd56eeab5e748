"""Work spread over this machine's cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_WORKERS = 16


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
    work: Callable[[Item], Result], items: Iterable[Item], parallel: bool = True
) -> Iterator[Result]:
    """Like `map`, in worker processes that run only a little ahead, so that memory stays flat."""
    workers = min(cpu_count(), MAX_WORKERS)
    if not parallel or workers == 1:
        yield from map(work, items)
        return
    pending: deque[Future[Result]] = deque()
    with ProcessPoolExecutor(workers, env={"OMP_NUM_THREADS": "1"}) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
