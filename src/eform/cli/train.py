"""`eform train`."""

import math
import signal
import sys
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from eform.cli.hydra_app import run_hydra, typed
from eform.cli.wandb_run import tracking
from eform.errors import DivergedError, InputError

if TYPE_CHECKING:
    from eform.training.config.settings import RunSettings


def main(arguments: list[str]) -> int:
    return run_hydra("train", train, arguments)


def train(config: DictConfig) -> float | None:
    """Train one fold, and return the validation MAE, which sweeps minimise."""
    from eform.cli.stored_recipe import keep_stored_recipe
    from eform.training.config.settings import RunSettings

    keys = [str(key) for key in config if key not in ("logger", "sweep_dir")]
    keep_stored_recipe(config)
    OmegaConf.resolve(config)
    settings = typed(RunSettings, OmegaConf.masked_copy(config, keys))
    searching = "sweep_dir" in config or "optuna" in HydraConfig.get().sweeper._target_
    if searching and (settings.test or settings.refit or not settings.validation_rows):
        raise InputError("a sweep chooses by validation rows: it needs test=false and refit=false")

    _check_ranks(settings, searching)

    from lightning.pytorch.utilities.exceptions import SIGTERMException

    from eform.training.run.fold import train_fold
    from eform.training.run.ranks import other_ranks

    try:
        with tracking(config.logger) as make_logger, other_ranks(settings):
            metrics = train_fold(settings, make_logger)
    except DivergedError:
        if not searching:
            raise
        return math.inf  # a bad trial does not end the sweep
    except SIGTERMException:
        sys.exit(128 + signal.SIGTERM)  # Lightning's own status would say that all went well
    if metrics is None:
        return None
    print(_summary(metrics))
    mae: float | None = (metrics["validation"] or {}).get("mae")
    return mae


def _check_ranks(settings: "RunSettings", searching: bool) -> None:
    """Ranks that we do not start run the whole command, and each would draw trials of its own."""
    from eform.training.run.trainer import started_by_others, under_submitit

    trainer = settings.trainer
    apart = trainer.num_nodes > 1 or (trainer.devices > 1 and started_by_others())
    if searching and apart and not under_submitit():
        raise InputError(
            "a sweep on several nodes, or under srun or torchrun, needs launcher=slurm: "
            "otherwise each process would try other settings"
        )
    if trainer.num_nodes > 1 and under_submitit() and not started_by_others():
        raise InputError("launcher=local has one node: use launcher=slurm, or trainer.num_nodes=1")


def _summary(metrics: dict[str, Any]) -> str:
    from eform.potential.target import FORMATION_ENERGY, Target

    target = Target(**metrics["target"]) if metrics.get("target") else FORMATION_ENERGY
    parts = [f"fold {metrics['fold']} of {metrics['data']['name']}"]
    for name in ("validation", "test"):
        if scores := metrics[name]:
            if scores["mae"] is not None:
                parts.append(f"{name} MAE {target.show(scores['mae'])}")
            if scores.get("force_mae") is not None:
                parts.append(f"{name} force MAE {scores['force_mae']:.3f} eV/Å")
            if scores["unsupported"]:
                parts.append(f"{len(scores['unsupported'])} {name} rows unsupported")
    return ", ".join(parts)
