import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from eform import InputError
from eform.cli import train
from eform.cli.hydra_app import run_hydra, typed
from eform.defaults import CONF
from eform.training.config.settings import RunSettings


def settings_of(*arguments):
    found = []
    run_hydra("train", lambda config: found.append(train.read_settings(config)[0]), [*arguments])
    return found


def composed(*overrides):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = compose("train", list(overrides))
    return OmegaConf.masked_copy(config, [key for key in config if key != "logger"])


def test_the_plain_recipe_is_the_one_that_stored_submissions_name():
    """Their scripts say `experiment=plain`, and leave out any key that came later."""
    (plain,) = settings_of("experiment=plain")
    assert (plain.priors, plain.members, plain.learn_scale, plain.sources) == (False, 1, None, {})
    assert (plain.schedule.power, plain.loss.smooth, plain.loss.forgive) == (1, 0, None)
    assert (plain.optimizer.whiten, plain.optimizer.adam_factor, plain.springs.start) == (0, 1, 0)
    assert (plain.forces.relative_weight, plain.walls.pairs, plain.model.cell_mean) == (0, 0, True)


@pytest.mark.parametrize("experiment", sorted(path.stem for path in CONF.glob("experiment/*")))
def test_every_experiment_is_valid(experiment):
    config = composed(f"experiment={experiment}", "init_from=a", "teacher.shards=b")
    assert typed(RunSettings, config).teacher.folders[0].name == "b"


@pytest.mark.parametrize(
    "override",
    [
        *("schedule.length=inf", "schedule.unit=days", "optimizer.lr=0", "optimizer.lr=nan"),
        *("trainer.threads=0", "springs.start=1", "replay.hot_force=0", "seed=-1"),
        *("+teacher.repeats.a=-1", "+sources.a.force_weight=-1", "+sources.a.zero.Cu=nan"),
    ],
)
def test_a_value_out_of_range_is_named(override):
    with pytest.raises(InputError, match=f"^{override.lstrip('+')}: Input should be"):
        typed(RunSettings, composed(override))


def test_the_small_recipe_is_shorter_from_a_trained_model_even_in_one_multirun(tmp_path):
    command = ["experiment=small", "init_from=null,a", "members=3", f"run_dir={tmp_path}", "-m"]
    found = [(one.schedule.length, one.members, one.refit) for one in settings_of(*command)]
    assert found == [(130, 3, True), (40, 3, True)]


def test_the_default_recipe_leaves_fine_tuning_as_the_plain_one_has_it():
    assert settings_of("init_from=a") == settings_of("init_from=a", "experiment=plain")
    assert settings_of()[0].loss != settings_of("experiment=plain")[0].loss


def test_the_long_recipe_changes_three_values_of_the_default():
    changes = ("members=2", "schedule.length=120", "springs.start=0")
    assert settings_of("experiment=long") == settings_of(*changes)


def test_each_task_and_network_has_a_default_recipe_that_a_named_one_replaces():
    for command, recipe in {
        "data.task=phonons": "small",
        "data.task=log_gvrh": "medium",
        "data.task=log_kvrh": "medium_deep",
        "data.task=matbench_mp_is_metal": "large_classes",
        "data.task=phonons network=cgcnn": "cgcnn",
        "network=custom network._target_=a.B": "custom",
    }.items():
        words = command.split()
        assert settings_of(*words) == settings_of(*words, f"experiment={recipe}")
    assert settings_of("network=schnet", "experiment=plain")[0].optimizer.name == "muon"


def test_a_sweep_of_fine_tuning_keeps_each_trials_folder_and_values(tmp_path):
    found = []

    def trial(config):
        found.append(train.read_settings(config)[0])
        return 1.0

    sweep = ["sweep=optuna", "hydra.sweeper.n_trials=2", f"sweep_dir={tmp_path}", "init_from=a"]
    run_hydra("train", trial, sweep)
    assert [one.run_dir for one in found] == [f"{tmp_path}/trial_{n}" for n in (0, 1)]
    assert found[0].optimizer.lr != found[1].optimizer.lr and not found[0].priors
