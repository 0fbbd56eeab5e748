"""A screen's shards as a SLURM job array, through submitit."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from eform.errors import InputError, one_line
from eform.jobs.pool import ONE_THREAD
from eform.progress import say
from eform.screening.assessment import Outcome
from eform.screening.store import ScreenStore

if TYPE_CHECKING:
    from eform.screening.shards import Resources, Shard

MAX_JOBS = 100
SHARDS_WORTH_A_JOB = 10
JOB_GIGABYTES = 3
POLL_SECONDS = 2.0


class _Task:
    """One job's shards. Queued again after a pre-emption, it skips those that it has saved."""

    def __init__(self, work: Callable[["Shard"], object], store: ScreenStore) -> None:
        self.work, self.store = work, store

    def __call__(self, shards: Sequence["Shard"]) -> None:
        for shard in shards:
            if not self.store.read(self.store.path(shard)):
                self.work(shard)

    def checkpoint(self, shards: Sequence["Shard"]) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, shards)


def check_available() -> None:
    try:
        from submitit import SlurmExecutor
    except ImportError as error:
        raise InputError("--slurm needs submitit: install eform with its slurm extra") from error
    if SlurmExecutor.affinity() <= 0:
        raise InputError("--slurm needs a SLURM cluster, and srun is not on the PATH")


def run_array(
    work: Callable[["Shard"], object],
    shards: Sequence["Shard"],
    store: ScreenStore,
    resources: "Resources",
    gpu: bool = False,
) -> Iterator[dict[str, Outcome]]:
    """Submit the shards, and yield each one's outcomes once its job has ended."""
    from submitit import SlurmExecutor
    from submitit.core.utils import FailedJobError, FailedSubmissionError

    logs = store.folder / "slurm"
    executor = SlurmExecutor(logs)
    executor.update_parameters(
        job_name="eform-screen",
        partition=resources.slurm,
        time=resources.slurm_minutes,
        cpus_per_task=1,
        mem=f"{JOB_GIGABYTES}G",
        setup=[f"export {name}={value}" for name, value in ONE_THREAD.items()],
        **({"gpus_per_node": 1} if gpu else {}),
    )
    worth = min(MAX_JOBS, -(-len(shards) // SHARDS_WORTH_A_JOB))
    count = min(resources.workers or worth, len(shards))
    shares = [shards[start::count] for start in range(count)]
    try:
        waiting = list(zip(executor.map_array(_Task(work, store), shares), shares, strict=True))
    except (FailedJobError, FailedSubmissionError) as error:
        raise InputError(f"SLURM refused the jobs: {one_line(error)}") from error
    say(f"Submitted {count} jobs to {resources.slurm}; their logs are in {logs}")
    lost = 0
    try:
        while waiting:
            ended = [index for index, (job, _) in enumerate(waiting) if job.done()]
            if not ended:
                time.sleep(POLL_SECONDS)
                continue
            list(store.folder.iterdir())  # a network file system shows new files once it is listed
            for index in reversed(ended):
                for shard in waiting.pop(index)[1]:
                    outcomes = store.read(store.path(shard))
                    lost += not outcomes
                    yield outcomes
    except KeyboardInterrupt:
        for job, _ in waiting:
            job.cancel(check=False)
        raise
    if lost:
        raise InputError(
            f"{lost} of {len(shards)} shards did not finish: see the logs in {logs}, then run the "
            "same command to go on"
        )
