"""Lightning's trainer, set up for one machine or a cluster."""

import logging
import os
import signal
import warnings
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment

from eform.potential.model import OWN_KIND
from eform.training.config.cluster import OWN_RANKS, srun_tasks, under_submitit
from eform.training.config.settings import RunSettings
from eform.training.run.folder import RunFolder
from eform.training.run.monitor import AtomicCheckpoints


class KeepTermination(Callback):
    """Gives SIGTERM back to the handler that had it before `fit`.

    SLURM sends it ahead of a pre-emption. Submitit ignores it and queues the job again on SIGUSR2,
    but Lightning would exit at once, and the job would be lost.
    """

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        self._handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        signal.signal(signal.SIGTERM, self._handler)


def make_trainer(settings: RunSettings, accelerator: str, folder: RunFolder) -> Trainer:
    for chatty in ("utilities.rank_zero", "accelerators.cuda"):
        logging.getLogger(f"lightning.pytorch.{chatty}").setLevel(logging.WARNING)
    for harmless in (
        "does not have many workers",
        "resuming from a checkpoint that ended",
        "LeafSpec",
        "`srun` command is available",
    ):
        warnings.filterwarnings("ignore", f".*{harmless}")
    options = settings.trainer
    distributed = options.devices * options.num_nodes > 1
    plugins: list[Any] = [AtomicCheckpoints()]
    if not distributed or OWN_RANKS in os.environ:
        plugins.append(LightningEnvironment())
    elif srun_tasks() > 1:
        # Lightning refuses `srun --ntasks` without this.
        os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(options.devices))
        # Submitit requeues a pre-empted job; Lightning must not take its signal.
        plugins.append(SLURMEnvironment(auto_requeue=False))
    strategy = "ddp" if settings.kind == OWN_KIND else "ddp_find_unused_parameters_true"
    return Trainer(
        accelerator=accelerator,
        devices=options.devices,
        num_nodes=options.num_nodes,
        strategy=strategy if distributed else "auto",
        plugins=plugins,
        callbacks=[KeepTermination()] if under_submitit() else [],
        default_root_dir=folder.path,
        max_epochs=-1,
        gradient_clip_val=1.0,
        deterministic=accelerator == "cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
    )
