"""`eform train`."""

import hashlib
import math
import os
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from eform.cli.hydra_app import run_hydra, typed
from eform.errors import DivergedError, InputError

if TYPE_CHECKING:
    from lightning.pytorch.loggers import Logger

    from eform.training.folder import RunFolder
    from eform.training.settings import RunSettings

EARLIER_CPU_BATCH = 1024


def main(arguments: list[str]) -> int:
    return run_hydra("train", train, arguments)


def train(config: DictConfig) -> float | None:
    """Train one fold, and return the validation MAE, which sweeps minimise."""
    from eform.training.settings import RunSettings

    keys = [str(key) for key in config if key not in ("logger", "sweep_dir")]
    OmegaConf.resolve(config)
    settings = typed(RunSettings, OmegaConf.masked_copy(config, keys))
    searching = "sweep_dir" in config or "optuna" in HydraConfig.get().sweeper._target_
    if searching and (settings.test or settings.refit or not settings.validation_rows):
        raise InputError("a sweep chooses by validation rows: it needs test=false and refit=false")

    from eform.training.run import train_fold

    with_wandb = config.logger.name == "wandb"
    try:
        metrics = train_fold(
            _with_stored_batch(settings),
            partial(_wandb_logger, config.logger) if with_wandb else None,
        )
    except DivergedError:
        if not searching:
            raise
        return math.inf  # a bad trial does not end the sweep
    finally:
        if with_wandb:
            import wandb

            wandb.finish()  # or the next fold would join this run
    if metrics is None:
        return None
    print(_summary(metrics))
    mae: float | None = (metrics["validation"] or {}).get("mae")
    return mae


def _with_stored_batch(settings: "RunSettings") -> "RunSettings":
    """A run that began with the earlier batch size of `experiment=cpu` keeps it."""
    from eform.training.run import folder_of

    if not HydraConfig.initialized():
        return settings
    hydra, key = HydraConfig.get(), "optimizer.batch_nodes"
    if (
        hydra.runtime.choices.get("experiment") == "cpu"
        and not any(override.lstrip("+").startswith(key) for override in hydra.overrides.task)
        and folder_of(settings).stored_value(key) == EARLIER_CPU_BATCH
    ):
        optimizer = replace(settings.optimizer, batch_nodes=EARLIER_CPU_BATCH)
        return replace(settings, optimizer=optimizer)
    return settings


def _summary(metrics: dict[str, Any]) -> str:
    parts = [f"fold {metrics['fold']} of {metrics['data']['name']}"]
    for name in ("validation", "test"):
        if scores := metrics[name]:
            if scores["mae"] is not None:
                parts.append(f"{name} MAE {1000 * scores['mae']:.2f} meV/atom")
            if scores["unsupported"]:
                parts.append(f"{len(scores['unsupported'])} {name} rows unsupported")
    return ", ".join(parts)


def _wandb_logger(config: DictConfig, folder: "RunFolder") -> "Logger":
    import wandb
    from lightning.pytorch.loggers import WandbLogger

    # A resumed fold joins its own run; a sweep's agent brings the id.
    identity = f"{folder.path.resolve()}{folder.config.read_text(encoding='utf-8')}"
    run_id = os.environ.get("WANDB_RUN_ID") or hashlib.sha256(identity.encode()).hexdigest()[:16]
    logger = WandbLogger(
        name=f"{folder.path.parent.name}/{folder.path.name}",
        save_dir=folder.path,
        id=run_id,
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
