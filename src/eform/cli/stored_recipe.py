"""The command that began a run resumes it, though its recipe has changed since."""

import yaml
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from eform.defaults import CONF, default
from eform.training.run.folder import RunFolder, flatten

EARLIER_CPU_BATCH = 1024


def keep_stored_recipe(config: DictConfig) -> None:
    """Give the keys that the command leaves alone the values that they had for the stored run."""
    if not HydraConfig.initialized():
        return
    hydra = HydraConfig.get()
    named = {override.lstrip("+").partition("=")[0] for override in hydra.overrides.task}
    folder = RunFolder.of_fold(str(config.run_dir), config.fold)
    for key, value in _earlier_values(hydra.runtime.choices.get("experiment"), folder).items():
        if not {key, key.partition(".")[0]} & named:
            OmegaConf.update(config, key, value)


def _earlier_values(experiment: str | None, folder: RunFolder) -> dict[str, object]:
    key = "optimizer.batch_nodes"
    if experiment == "cpu" and folder.stored_value(key) == EARLIER_CPU_BATCH:
        return {key: EARLIER_CPU_BATCH}
    if experiment == "default" and _began_plain(folder):
        recipe = yaml.safe_load((CONF / "experiment/default.yaml").read_bytes())
        return {key: default(key) for key in flatten(recipe)}
    return {}


def _began_plain(folder: RunFolder) -> bool:
    """Whether the run is from before `experiment=default`. A new fold follows the others."""
    folds = [folder] if folder.holds_work else map(RunFolder, folder.path.parent.glob("fold_*"))
    return any(
        fold.stored_value("format") and fold.stored_value("loss.smooth") is None for fold in folds
    )
