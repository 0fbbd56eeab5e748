"""A run that a release stopped goes on with the settings and the model that it began with."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from support import FIXTURES, read_csv, toy_settings

from eform import InputError
from eform.cli.main import run
from eform.training.run.fold import train_fold
from eform.training.run.folder import RunFolder

# Release 0.1.0 stopped each of these after 6 of 10 steps; `last_step` is from its unbroken run.
STOPPED = FIXTURES / "release_0.1.0_runs"
RUNS = json.loads((STOPPED / "runs.json").read_bytes())


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STOPPED, tmp_path / "runs"))


def train(name, *more):
    return run("train", [*RUNS[name]["command"].split(), f"run_dir={name}", *more])


@pytest.mark.parametrize("name", RUNS)
def test_the_command_that_began_a_run_takes_it_to_the_same_end(name):
    folder = RunFolder(Path(name, "fold_0"))
    config, before = folder.config.read_bytes(), read_csv(folder.history)
    assert train(name) == 0
    history, expected = read_csv(folder.history), RUNS[name]["last_step"]
    assert [row["seconds"] for row in history[:6]] == [row["seconds"] for row in before]
    assert {key: float(history[-1][key]) for key in expected} == pytest.approx(expected, rel=5e-3)
    assert folder.config.read_bytes() == config
    assert folder.start.exists() == (name != "new")


def test_a_run_goes_on_from_the_model_that_its_recipe_named():
    """The released `experiment=universal` had an `init_from`, so its commands did not need one."""
    command = [word for word in RUNS["taught"]["command"].split() if "init_from=" not in word]
    assert "experiment=universal" in command
    assert run("train", [*command, "run_dir=taught"]) == 0
    last, expected = read_csv(Path("taught/fold_0/history.csv"))[-1], RUNS["taught"]["last_step"]
    assert {key: float(last[key]) for key in expected} == pytest.approx(expected, rel=5e-3)


def test_a_setting_that_it_never_had_is_refused_even_if_its_recipe_has_changed():
    with pytest.raises(SystemExit, match=r"began with optimizer\.whiten=False"):
        train("taught", "optimizer.whiten=true")
    with pytest.raises(SystemExit, match=r"began with .*priors=True"):
        train("new", "experiment=plain")


def test_a_new_fold_keeps_what_the_stored_ones_keep_and_another_command_does_not():
    assert train("new", "fold=1") == train("new", "fold=2", "optimizer.lr=0.001") == 0
    rules = [RunFolder.of_fold("new", fold).read_config()["data"]["rules"] for fold in (0, 1, 2)]
    assert rules == [1, 1, 2]
    assert train("new", "fold=1") == 0


@pytest.fixture
def first_format():
    shutil.copytree(FIXTURES / "format_1", ".", dirs_exist_ok=True)
    return RunFolder(Path("stopped/fold_0"))


def test_a_run_from_before_the_default_recipe_keeps_its_own_in_every_fold(first_format):
    command = ["data=file", "data.path=toy.parquet", "run_dir=stopped", "graph.neighbors=8"]
    command += ["trainer.accelerator=cpu", "trainer.precision=fp32", "trainer.compile=false"]
    command += ["trainer.validations=2"]
    assert run("train", command) == run("train", [*command, "fold=1"]) == 0
    assert RunFolder(Path("stopped/fold_1")).read_config()["optimizer"]["lr"] == 0.02
    with pytest.raises(SystemExit, match=r"began with optimizer\.lr=0\.02"):
        run("train", [*command, "optimizer.lr=0.003"])
    with pytest.raises(InputError, match="began with members=1"):
        train_fold(toy_settings("stopped", "toy.parquet", members=3))


def test_the_cpu_recipes_earlier_batch_is_kept():
    folder = RunFolder(Path("new/fold_0"))
    config = yaml.safe_load(folder.config.read_bytes())
    assert "optimizer.batch_nodes" not in folder.read_config()["kept"]
    config["optimizer"]["batch_nodes"] = 1024
    folder.config.write_text(yaml.safe_dump(config, sort_keys=False))
    assert "optimizer.batch_nodes" in folder.read_config()["kept"]
