"""`eform evaluate`."""

from omegaconf import DictConfig

from eform.cli.evaluate_forces import score_forces
from eform.cli.evaluate_matbench import score_folds
from eform.cli.evaluate_ordering import rank_polymorphs
from eform.cli.hydra_app import run_hydra


def main(arguments: list[str]) -> int:
    return run_hydra("evaluate", evaluate, arguments)


def evaluate(config: DictConfig) -> None:
    tasks = {"matbench": score_folds, "ordering": rank_polymorphs, "forces": score_forces}
    tasks[config.task_name](config)
