"""One Weights & Biases run for each fold."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from omegaconf import DictConfig

from eform.errors import InputError

if TYPE_CHECKING:
    from lightning.pytorch.loggers import Logger

    from eform.training.run.fold import MakeLogger
    from eform.training.run.folder import RunFolder


@contextmanager
def tracking(config: DictConfig) -> Iterator["MakeLogger | None"]:
    """Yield what makes the logger that `config` names, and end its run as the block ends."""
    if config.name != "wandb":
        yield None
        return
    import wandb

    exit_code = 1
    try:
        yield partial(_logger, config)
        exit_code = 0
    finally:
        wandb.finish(exit_code=exit_code)  # or the next fold would join this run


def run_id(folder: "RunFolder") -> str:
    """A resumed fold joins its own run; a sweep's agent brings the id."""
    chosen = os.environ.get("WANDB_RUN_ID") or folder.read_id() or _earlier_id(folder)
    folder.write_id(chosen)
    return chosen


def _earlier_id(folder: "RunFolder") -> str:
    """Earlier releases hashed the path, so W&B's own files know best if the folder has moved."""
    logs = list(folder.path.glob("wandb/*run-*/run-*.wandb"))
    if logs:
        newest = max(logs, key=lambda log: log.parent.name.removeprefix("offline-"))
        return newest.stem.removeprefix("run-")
    identity = f"{folder.path.resolve()}{folder.config.read_text(encoding='utf-8')}"
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def _logger(config: DictConfig, folder: "RunFolder") -> "Logger":
    import wandb
    from lightning.pytorch.loggers import WandbLogger

    logger = WandbLogger(
        name=f"{folder.path.parent.name}/{folder.path.name}",
        save_dir=folder.path,
        id=run_id(folder),
        group=folder.path.parent.name,
        project=config.project,
        entity=config.entity,
        offline=config.offline,
    )
    try:
        _ = logger.experiment
    except wandb.errors.Error as error:
        raise InputError(f"W&B could not start ({error}); try logger.offline=true") from error
    return logger
