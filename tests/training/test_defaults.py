from dataclasses import asdict, replace

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from eform.cli.hydra_app import typed
from eform.defaults import CONF
from eform.training.config.settings import RunSettings, SpringSettings
from eform.training.run.folder import flatten


def composed(*overrides):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = compose("train", list(overrides))
    return OmegaConf.masked_copy(config, [key for key in config if key != "logger"])


def test_the_configs_and_the_dataclasses_have_the_same_keys_and_values():
    config = composed("experiment=plain")
    expected = RunSettings(config.run_dir, springs=SpringSettings(enabled=None))
    assert flatten(OmegaConf.to_container(config)) == flatten(asdict(expected))
    assert SpringSettings().enabled is False


@pytest.mark.parametrize("experiment", sorted(path.stem for path in CONF.glob("experiment/*")))
def test_every_experiment_is_valid(experiment):
    config = composed(f"experiment={experiment}", "init_from=a", "teacher.shards=b")
    assert typed(RunSettings, config).teacher.folders[0].name == "b"


def test_the_small_recipe_is_shorter_from_a_trained_model():
    new, tuned = (composed("experiment=small", f"init_from={base}") for base in ("null", "./a.b"))
    assert typed(RunSettings, tuned).schedule.length < typed(RunSettings, new).schedule.length


def test_the_default_recipe_leaves_fine_tuning_as_the_plain_one_has_it():
    default, plain = (
        typed(RunSettings, composed(*recipe, "init_from=a"))
        for recipe in ([], ["experiment=plain"])
    )
    assert replace(default, model=plain.model) == plain  # the base model sets `model`
    assert typed(RunSettings, composed()).loss != plain.loss
