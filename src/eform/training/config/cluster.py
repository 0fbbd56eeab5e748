"""Who started this process: a shell, `sbatch`, `srun`, `torchrun` or submitit."""

import os
import signal

OWN_RANKS = "EFORM_OWN_RANKS"  # set in every process of a run that `ranks.py` has started


def under_submitit() -> bool:
    return "SUBMITIT_FOLDER" in os.environ


def started_by_others() -> bool:
    """Whether `torchrun` or `srun` has started a process for each device.

    `sbatch` sets `SLURM_NTASKS` too, but starts one process. Only `srun` sets the step's count.
    """
    is_local_job = "SUBMITIT_LOCAL_JOB_ID" in os.environ
    tasks = 1 if is_local_job else int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    return "LOCAL_RANK" in os.environ or tasks > 1


def leave_signals_to_the_job(worker: int) -> None:
    """A loader's `worker_init_fn`. SLURM signals every process, and a dead worker ends the run."""
    if under_submitit():
        for number in (signal.SIGTERM, signal.SIGUSR2):
            signal.signal(number, signal.SIG_IGN)
