import re
from dataclasses import replace
from itertools import count
from unittest.mock import Mock

import pytest
import torch
from ase.build import bulk
from support import read_csv, toy_rows, toy_settings, write_parquet

import eform
from eform.data.graph_cache import GraphCache
from eform.data.table import CrystalTable
from eform.errors import DivergedError
from eform.jobs.resume import only_writer
from eform.training.config.settings import OptimizerSettings, ScheduleSettings, SpringSettings
from eform.training.run import fold as run
from eform.training.run.fold import train_fold
from eform.training.run.folder import RunFolder
from eform.training.run.monitor import Monitor


@pytest.fixture
def data(tmp_path):
    return write_parquet(tmp_path / "toy.parquet", toy_rows())


def predictions(run_dir):
    return [row["prediction"] for row in read_csv(run_dir / "fold_0" / "predictions.csv")]


def test_training_learns_and_the_saved_model_gives_the_reported_numbers(tmp_path):
    rows = toy_rows(300)
    data = write_parquet(tmp_path / "toy.parquet", rows)
    brief = train_fold(toy_settings(tmp_path / "brief", data, 1))
    longer = train_fold(toy_settings(tmp_path / "run", data, 150, springs=SpringSettings()))
    assert longer["test"]["mae"] < brief["test"]["mae"] / 3
    assert longer["data"]["official"] is False
    again = eform.load(tmp_path / "run").predict(row["atoms"] for row in rows[::5])
    assert again == pytest.approx(list(map(float, predictions(tmp_path / "run"))), abs=1e-6)


def test_the_caller_does_not_inherit_deterministic_mode(tmp_path, data):
    torch.use_deterministic_algorithms(False)
    train_fold(toy_settings(tmp_path / "run", data, 1))
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize(("changed_fold", "same"), [(0, True), (1, False)])
def test_only_training_labels_bear_on_predictions(tmp_path, data, changed_fold, same):
    rows = [r | {"e_form": 9.0} if r["test_fold"] == changed_fold else r for r in toy_rows()]
    train_fold(toy_settings(tmp_path / "a", data))
    train_fold(toy_settings(tmp_path / "b", write_parquet(tmp_path / "changed.parquet", rows)))
    assert (predictions(tmp_path / "a") == predictions(tmp_path / "b")) is same


@pytest.mark.parametrize("test", [False, True])
def test_a_trial_does_not_touch_test_rows(tmp_path, data, monkeypatch, test):
    train_fold(toy_settings(tmp_path / "fills the graph cache", data, 1))
    touched = set()

    def watch(owner, name):
        method = getattr(owner, name)

        def watched(self, rows):
            touched.update(map(int, rows.flat if hasattr(rows, "flat") else [rows]))
            return method(self, rows)

        monkeypatch.setattr(owner, name, watched)

    watch(CrystalTable, "crystal")
    watch(CrystalTable, "compositions")
    watch(GraphCache, "arrays")
    train_fold(toy_settings(tmp_path / "run", data, test=test))
    assert bool(touched & set(range(0, 60, 5))) is test
    assert (tmp_path / "run/fold_0/predictions.csv").exists() is test


def test_a_test_row_with_an_unseen_element_is_unsupported(tmp_path):
    rows = toy_rows()
    rows[5]["atoms"] = bulk("Ar")
    metrics = train_fold(toy_settings(tmp_path, write_parquet(tmp_path / "a.parquet", rows)))
    assert metrics["test"]["unsupported"] == ["toy-5"]
    assert [bool(value) for value in predictions(tmp_path)[:3]] == [True, False, True]


@pytest.mark.parametrize("unit", ["steps", "epochs"])
@pytest.mark.parametrize("last_step", [5, None])
def test_a_stopped_run_resumes_to_the_same_result(tmp_path, data, monkeypatch, unit, last_step):
    whole = toy_settings(tmp_path / "whole", data, schedule=ScheduleSettings(8, unit, 2))
    train_fold(whole)
    trainer = replace(whole.trainer, checkpoint_minutes=0)
    stopped = replace(whole, run_dir=str(tmp_path / "stopped"), trainer=trainer)

    def stop(self=None, trainer=None, *rest):
        if last_step is None or trainer.global_step == last_step:
            raise RuntimeError("stopped")

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="stopped"):
        patch.setattr(
            *((Monitor, "on_train_batch_start") if last_step else (run, "save_model")), stop
        )
        train_fold(stopped)
    assert (tmp_path / "stopped/fold_0/checkpoint.ckpt").exists()
    train_fold(stopped)
    assert predictions(tmp_path / "stopped") == predictions(tmp_path / "whole")
    histories = (read_csv(tmp_path / name / "fold_0/history.csv") for name in ("whole", "stopped"))
    first, second = ([(row["steps"], row["train_mae"]) for row in rows] for rows in histories)
    assert first == second


def test_a_run_that_diverges_keeps_its_last_sound_checkpoint(tmp_path, data, monkeypatch):
    def spoil(self, trainer, module, optimizer):
        if trainer.global_step == 2:
            module.network.offsets.grad.fill_(torch.nan)

    monkeypatch.setattr(Monitor, "on_before_optimizer_step", spoil)
    settings = toy_settings(tmp_path, data, steps=1000)
    with pytest.raises(DivergedError, match="by step 3"):
        train_fold(replace(settings, trainer=replace(settings.trainer, checkpoint_minutes=0)))
    saved = RunFolder(tmp_path / "fold_0").read_checkpoint()
    assert saved["global_step"] == 2
    assert all(weights.isfinite().all() for weights in saved["state_dict"].values())


def test_a_wall_time_schedule_decays_to_zero(tmp_path, data, monkeypatch):
    monkeypatch.setattr(
        "eform.training.optim.schedule.time", Mock(monotonic=count(0, 0.1).__next__)
    )
    settings = toy_settings(tmp_path, data, schedule=ScheduleSettings(0.05, "minutes", 0))
    assert train_fold(settings)["training"]["seconds"] >= 3
    rates = [float(row["lr"]) for row in read_csv(tmp_path / "fold_0/history.csv")]
    assert rates == sorted(rates, reverse=True)
    assert rates[-1] < rates[0] / 3


def test_a_finished_run_is_kept_and_a_changed_config_is_refused(tmp_path, data):
    settings = toy_settings(tmp_path, data)
    metrics, model = train_fold(settings), tmp_path / "fold_0/model.safetensors"
    written = model.stat().st_mtime_ns
    assert train_fold(settings) == metrics
    with pytest.raises(eform.InputError, match=r"began with seed=0, optimizer.lr=0.02"):
        train_fold(replace(settings, seed=1, optimizer=OptimizerSettings(0.5, batch_nodes=32)))
    write_parquet(data, toy_rows(seed=1))
    with pytest.raises(eform.InputError, match="data_sha256"):
        train_fold(settings)
    assert model.stat().st_mtime_ns == written


def test_a_second_writer_is_refused_and_changes_nothing(tmp_path, data):
    with only_writer(tmp_path / "fold_0"), pytest.raises(eform.InputError, match="another process"):
        train_fold(toy_settings(tmp_path, data))
    assert not (tmp_path / "fold_0/config.yaml").exists()


def test_a_long_wait_between_validations_gets_a_line_too(tmp_path, data, monkeypatch, caplog):
    monkeypatch.setattr("eform.training.run.monitor.LINE_SECONDS", 0)
    with caplog.at_level("INFO", "eform"):
        train_fold(toy_settings(tmp_path, data, steps=4))
    assert re.findall(r"fold_0: (\d+)% done", caplog.text) == ["25", "50", "75", "100"]
    assert re.search(r"Training .* on the CPU \(\d+ threads?\), with the \w+ engine", caplog.text)


def test_a_production_model_trains_on_every_row(tmp_path, data):
    metrics = train_fold(toy_settings(tmp_path, data, fold="all", refit=True))
    assert (metrics["training"]["rows"], metrics["validation"], metrics["test"]) == (60, None, None)


@pytest.mark.parametrize("terminal", [True, False])
def test_a_log_gets_a_line_for_each_validation_and_no_bar(
    tmp_path, data, monkeypatch, capsys, caplog, terminal
):
    monkeypatch.setattr("eform.training.run.monitor.shows_bars", lambda: terminal)
    with caplog.at_level("INFO", "eform"):
        train_fold(toy_settings(tmp_path, data, steps=4))
    shares = re.findall(r"fold_0: (\d+)% done, validation MAE [\d.]+ meV/atom", caplog.text)
    assert shares == ([] if terminal else ["50", "100"])
    err = capsys.readouterr().err
    assert ("\r" in err, "validation MAE" in err) == (terminal, terminal)
