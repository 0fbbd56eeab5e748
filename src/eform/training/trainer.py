"""Lightning's trainer, set up for one machine or a cluster."""

import logging
import warnings
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment

from eform.training.folder import RunFolder
from eform.training.monitor import AtomicCheckpoints
from eform.training.settings import RunSettings


def make_trainer(settings: RunSettings, accelerator: str, folder: RunFolder) -> Trainer:
    logging.getLogger("lightning.pytorch.utilities.rank_zero").setLevel(logging.WARNING)
    for harmless in (
        "does not have many workers",
        "resuming from a checkpoint that ended",
        "LeafSpec",
    ):
        warnings.filterwarnings("ignore", f".*{harmless}")
    options = settings.trainer
    distributed = options.devices * options.num_nodes > 1
    plugins: list[Any] = [AtomicCheckpoints()]
    if not distributed:
        plugins.append(LightningEnvironment())
    elif SLURMEnvironment.detect():
        # Submitit requeues a pre-empted job; Lightning must not take its signal.
        plugins.append(SLURMEnvironment(auto_requeue=False))
    return Trainer(
        accelerator=accelerator,
        devices=options.devices,
        num_nodes=options.num_nodes,
        strategy="ddp" if distributed else "auto",
        plugins=plugins,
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
