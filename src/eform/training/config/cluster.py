"""Who started this process: a shell, `sbatch`, `srun`, `torchrun` or submitit."""

import os
import signal

OWN_RANKS = "EFORM_OWN_RANKS"  # set in every process of a run that `ranks.py` has started


def under_submitit() -> bool:
    return "SUBMITIT_FOLDER" in os.environ


def srun_tasks() -> int:
    """How many processes `srun` has started as ranks; 1 if it has not, or if `torchrun` is between.

    `sbatch` sets `SLURM_NTASKS` too, but starts one process. Only `srun` sets the step's count.
    """
    if "SUBMITIT_LOCAL_JOB_ID" in os.environ or "TORCHELASTIC_RUN_ID" in os.environ:
        return 1
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def started_by_others() -> bool:
    """Whether `torchrun` or `srun` has started a process for each device."""
    return "LOCAL_RANK" in os.environ or srun_tasks() > 1


def leave_signals_to_the_job(worker: int) -> None:
    """A loader's `worker_init_fn`. SLURM signals every process, and a dead worker ends the run."""
    if under_submitit():
        for number in (signal.SIGTERM, signal.SIGUSR2):
            signal.signal(number, signal.SIG_IGN)
