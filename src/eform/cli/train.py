"""`eform train`."""

import math
import os
import signal
import sys
from contextlib import suppress
from subprocess import CalledProcessError
from typing import TYPE_CHECKING, Any

from hydra import compose
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from eform.cli.hydra_app import run_hydra, typed
from eform.cli.wandb_run import tracking
from eform.errors import DivergedError, InputError, one_line

if TYPE_CHECKING:
    from eform.training.config.settings import RunSettings

# With `init_from`, these recipes stand for those.
FINE_TUNING_RECIPES = {"default": "plain", "small": "small_tuned"}
# From scratch, `default` stands for the recipe of another network, or else for the task's.
NETWORK_RECIPES = {"cgcnn": "cgcnn", "schnet": "schnet"}
TASK_RECIPES = {
    **dict.fromkeys(("phonons", "jdft2d"), "small"),
    **dict.fromkeys(("log_gvrh", "dielectric", "perovskites"), "medium"),
    "log_kvrh": "medium_deep",
    "mp_gap": "large",
    "mp_is_metal": "large_classes",
}


def main(arguments: list[str]) -> int:
    # PyTorch's idle threads would spin for milliseconds, on cores that the engine's threads need.
    # OpenMP reads this once, as PyTorch is imported.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    OmegaConf.register_new_resolver("gpus", _gpus, replace=True)
    try:
        return run_hydra("train", train, arguments)
    except RuntimeError as error:
        if isinstance(cause := error.__cause__, CalledProcessError) and cause.cmd[0] == "sbatch":
            raise InputError(f"SLURM refused the jobs: {one_line(error)}") from error
        raise


def _gpus(accelerator: str, devices: int) -> int | None:
    """For conf/launcher/slurm.yaml: a partition without GPUs refuses a job that asks for one."""
    return None if accelerator == "cpu" else devices


def train(config: DictConfig) -> float | None:
    """Train one fold, and return what sweeps minimise: the validation MAE, or else log loss."""
    settings, asked = read_settings(config)
    searching = "sweep_dir" in config or "optuna" in HydraConfig.get().sweeper._target_
    if searching and (settings.test or settings.refit or not settings.validation_rows):
        raise InputError("a sweep chooses by validation rows: it needs test=false and refit=false")

    _check_ranks(settings, searching)

    from lightning.pytorch.utilities.exceptions import SIGTERMException

    from eform.training.run.fold import train_fold
    from eform.training.run.ranks import other_ranks

    try:
        with tracking(config.logger) as make_logger, other_ranks(settings, asked):
            metrics = train_fold(settings, make_logger, asked)
    except DivergedError:
        if not searching:
            raise
        return math.inf  # a bad trial does not end the sweep
    except SIGTERMException:
        sys.exit(128 + signal.SIGTERM)  # Lightning's own status would say that all went well
    if metrics is None:
        return None
    print(summary(metrics))
    scores = metrics["validation"] or {}
    mae: float | None = scores.get("log_loss", scores.get("mae"))
    if searching and mae is None:
        raise InputError("a sweep chooses by validation rows, and this run has none to score")
    return mae


def read_settings(config: DictConfig) -> tuple["RunSettings", set[str]]:
    """The recipe's settings under the command's own, and the keys that the command names."""
    from eform.training.config.settings import RunSettings

    hydra = HydraConfig.get()
    overrides = {one.lstrip("+~").partition("=")[0]: one for one in hydra.overrides.task}
    if recipe := _recipe_meant(hydra.runtime.choices.get("experiment", ""), config):
        others = [one for one in hydra.overrides.task if one != overrides.get("experiment")]
        config = compose(hydra.job.config_name, [*others, f"experiment={recipe}"])
    OmegaConf.resolve(config)
    keys = [str(key) for key in config if key not in ("logger", "sweep_dir")]
    return typed(RunSettings, OmegaConf.masked_copy(config, keys)), set(overrides)


def _recipe_meant(chosen: str, config: DictConfig) -> str | None:
    """The recipe that takes the place of the `chosen` one, if any does."""
    from eform.potential.file import read_model

    kind = config.network._target_
    if chosen == "default" and kind == "eform" and config.init_from:
        with suppress(InputError):  # the run says what is wrong, unless it has a copy of its own
            kind = read_model(str(config.init_from)).network.kind
    if chosen == "default" and kind != "eform":
        return NETWORK_RECIPES.get(kind, "custom")
    if config.init_from:
        return FINE_TUNING_RECIPES.get(chosen)
    task = str(config.data.task).removeprefix("matbench_")
    return TASK_RECIPES.get(task) if chosen == "default" else None


def _check_ranks(settings: "RunSettings", searching: bool) -> None:
    """Ranks that we do not start run the whole command, and each would draw trials of its own."""
    from eform.training.config.cluster import srun_tasks, started_by_others, under_submitit

    trainer = settings.trainer
    apart = trainer.num_nodes > 1 or (trainer.devices > 1 and started_by_others())
    if searching and apart and not under_submitit():
        raise InputError(
            "a sweep on several nodes, or under srun or torchrun, needs launcher=slurm: "
            "otherwise each process would try other settings"
        )
    ranks, tasks = trainer.devices * trainer.num_nodes, srun_tasks()
    if min(ranks, tasks) > 1 and tasks != ranks:
        raise InputError(
            f"srun has started {tasks} tasks, but trainer.devices × trainer.num_nodes is {ranks}"
        )
    if trainer.num_nodes > 1 and not started_by_others():
        raise InputError(
            "several nodes need a process for each device: use launcher=slurm, srun or torchrun, "
            "or trainer.num_nodes=1"
        )


def summary(metrics: dict[str, Any]) -> str:
    from eform.potential.target import FORMATION_ENERGY, Target

    target = Target(**metrics["target"]) if metrics.get("target") else FORMATION_ENERGY
    parts = [f"fold {metrics['fold']} of {metrics['data']['name']}"]
    for name in ("validation", "test"):
        if not (scores := metrics[name]):
            continue
        seen, label = scores.get("seen_by_init"), name
        if seen and not scores.get("unseen_rows"):
            parts.append(f"no test score, as init_from has seen {seen} of {scores['rows']} rows")
            continue
        if seen:
            label = f"test ({scores['unseen_rows']} rows that init_from has not seen)"
        if scores.get("rocauc") is not None:
            parts.append(f"{label} ROC-AUC {scores['rocauc']:.4f}")
        if "accuracy" in scores:
            parts.append(f"{label} accuracy {scores['accuracy']:.4f}")
        elif scores["mae"] is not None:
            parts.append(f"{label} MAE {target.show(scores['mae'])}")
        if scores.get("force_mae") is not None:
            parts.append(f"{name} force MAE {scores['force_mae']:.3f} eV/Å")
        if scores["unsupported"]:
            parts.append(f"{len(scores['unsupported'])} {name} rows unsupported")
    lines = [", ".join(parts)]
    for name, scores in metrics.get("sources", {}).items():
        found = [f"MAE {target.show(scores['mae'])}"] if "mae" in scores else []
        found += [f"force MAE {scores['force_mae']:.3f} eV/Å"] if "force_mae" in scores else []
        lines.append(", ".join([f"{name}: {scores['held_out']} held-out frames", *found]))
    return "\n".join(lines)
