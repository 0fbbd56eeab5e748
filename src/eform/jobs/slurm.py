"""Work as a SLURM job array, through submitit."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from eform.errors import InputError, one_line, require
from eform.jobs.pool import ONE_THREAD
from eform.progress import say

MAX_JOBS = 100
ITEMS_WORTH_A_JOB = 10
JOB_GIGABYTES = 3
POLL_SECONDS = 2.0
ENDED = (
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "DEADLINE"),
    *("OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "REVOKED"),
)


def check_cluster(partition: str, logs: Path) -> None:
    """Refuse what cannot be submitted, or would not stay plain text in an sbatch script."""
    require(
        bool(re.fullmatch(r"\w[\w.,+-]*", partition)),
        f"--slurm takes a partition's name, not {partition!r}",
    )
    place = str(logs.resolve())
    require(
        place.isprintable() and not set(place) & set("%\\"),
        f"SLURM cannot write to {place!r}: choose an --output whose path has no %, backslash or "
        "line break",
    )
    try:
        from submitit import SlurmExecutor
    except ImportError as error:
        raise InputError("--slurm needs submitit: install eform with its slurm extra") from error
    if SlurmExecutor.affinity() <= 0:
        raise InputError("--slurm needs a SLURM cluster, and srun is not on the PATH")


def run_array(
    work: Callable[[Any], object],
    items: Sequence[Any],
    logs: Path,
    partition: str,
    minutes: int,
    jobs: int | None = None,
    gpu: bool = False,
) -> Iterator[int]:
    """Yield each item's index once its job has ended, well or not.

    `work` saves its own result, and skips an item that it has saved: a job may be queued again.
    """
    from submitit import SlurmExecutor
    from submitit.core.utils import FailedJobError, FailedSubmissionError

    check_cluster(partition, logs)
    executor = SlurmExecutor(logs.resolve())
    executor.update_parameters(
        job_name="eform",
        partition=partition,
        time=minutes,
        cpus_per_task=1,
        mem=f"{JOB_GIGABYTES}G",
        setup=[f"export {name}={value}" for name, value in ONE_THREAD.items()],
        **({"gpus_per_node": 1} if gpu else {}),
    )
    count = min(jobs or min(MAX_JOBS, -(-len(items) // ITEMS_WORTH_A_JOB)), len(items))
    try:
        submitted = executor.map_array(_Task(work), [items[i::count] for i in range(count)])
    except (FailedJobError, FailedSubmissionError) as error:
        raise InputError(f"SLURM refused the jobs: {one_line(error)}") from error
    say(f"Submitted {count} jobs to {partition}; their logs are in {logs}")
    waiting, watcher = dict(enumerate(submitted)), _watcher()
    for job in submitted:
        job.watcher = watcher
        watcher.register_job(job.job_id)
    try:
        while waiting:
            ended = [number for number, job in waiting.items() if job.done()]
            if not ended:
                time.sleep(POLL_SECONDS)
                continue
            list(logs.parent.iterdir())  # a network file system shows new files once it is listed
            for number in ended:
                del waiting[number]
                yield from range(number, len(items), count)
    except KeyboardInterrupt:
        for job in waiting.values():
            job.cancel(check=False)
        raise


class _Task:
    def __init__(self, work: Callable[[Any], object]) -> None:
        self.work = work

    def __call__(self, items: Sequence[Any]) -> None:
        for item in items:
            self.work(item)

    def checkpoint(self, items: Sequence[Any]) -> Any:
        """submitit queues this after a pre-emption."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, items)


def _watcher() -> Any:
    """submitit's own takes any state that it does not know, such as SUSPENDED, for an end."""
    from submitit.slurm.slurm import SlurmInfoWatcher

    class Watcher(SlurmInfoWatcher):
        def is_done(self, job_id: str, mode: str = "standard") -> bool:
            return self.get_state(job_id, mode).upper().startswith(ENDED)

    return Watcher(delay_s=600)
