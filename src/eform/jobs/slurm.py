"""Work as a SLURM job array, through submitit."""

import os
import re
import subprocess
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
QUEUE_SECONDS = 60.0  # the longest pause between two questions to the cluster's controller
# A job inherits these from one that submits it, and `srun` then refuses to start.
FORGET_SUBMITTER = "unset SLURM_MEM_PER_CPU SLURM_MEM_PER_GPU $(compgen -v SLURM_CPU_BIND)"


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
        ntasks_per_node=1,
        cpus_per_task=1,
        mem=f"{JOB_GIGABYTES}G",
        setup=[FORGET_SUBMITTER, *(f"export {name}={value}" for name, value in ONE_THREAD.items())],
        **({"gpus_per_node": 1} if gpu else {}),
    )
    count = min(jobs or min(MAX_JOBS, -(-len(items) // ITEMS_WORTH_A_JOB)), len(items))
    try:
        submitted = executor.map_array(_Task(work), [items[i::count] for i in range(count)])
    except (FailedJobError, FailedSubmissionError) as error:
        raise InputError(f"SLURM refused the jobs: {one_line(error)}") from error
    say(f"Submitted {count} jobs to {partition}; their logs are in {logs}")
    waiting = dict(enumerate(submitted))
    try:
        for number in _as_ended(waiting):
            list(logs.parent.iterdir())  # a network file system shows new files once it is listed
            yield from range(number, len(items), count)
    finally:
        for job in waiting.values():
            job.cancel(check=False)


def _as_ended(waiting: dict[int, Any]) -> Iterator[int]:
    """Take out each job that has left a result, or has left the queue without one.

    submitit's `done` needs `sacct`, which not every cluster has, and takes SUSPENDED for an end.
    """
    pause, asked = POLL_SECONDS, time.monotonic()
    while waiting:
        time.sleep(POLL_SECONDS)
        queued = None
        if time.monotonic() - asked >= pause:
            queued = _queued()
            pause, asked = min(2 * pause, QUEUE_SECONDS), time.monotonic()
        for number, job in list(waiting.items()):
            gone = queued is not None and job.job_id not in queued
            if gone or job.paths.result_pickle.exists():
                del waiting[number]
                yield number


def _queued() -> list[str] | None:
    """The ids of this user's jobs that have not ended, or None if the controller is silent."""
    command = ["squeue", "--all", "--array", "--noheader", "--format=%i", f"--user={os.getuid()}"]
    unfiltered = {name: value for name, value in os.environ.items() if "SQUEUE_" not in name}
    answer = subprocess.run(command, env=unfiltered, capture_output=True, text=True)
    return None if answer.returncode else answer.stdout.split()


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
