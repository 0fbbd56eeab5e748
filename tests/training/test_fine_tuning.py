"""What a run owes to the model that it starts from: no leak, and no silent forgetting."""

from dataclasses import replace
from unittest.mock import Mock

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from support import read_csv, salt, toy_rows, toy_settings, write_parquet

import eform
from eform.cli.train import summary
from eform.data.sources import open_data
from eform.potential.file import load_model, save_model
from eform.potential.scales import elemental_energies
from eform.potential.target import Target
from eform.structure.record import as_crystal
from eform.training.calibration.leaks import stage_split
from eform.training.calibration.recalibration import training_split
from eform.training.config.settings import ReplaySettings, SpringSettings
from eform.training.eform_network.start import shift_energies
from eform.training.run.finish import finished_model
from eform.training.run.fold import train_fold
from eform.training.run.monitor import Monitor
from eform.training.run.plan import plan_run
from eform.training.run.start import prepare

ROWS = toy_rows(150)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """The settings of a finished run on fold 0."""
    folder = tmp_path_factory.mktemp("base")
    settings = toy_settings(folder, write_parquet(folder / "toy.parquet", ROWS), 30)
    train_fold(settings)
    return settings


def ids(run_dir, name="validation.csv", fold=0):
    return {row["id"] for row in read_csv(f"{run_dir}/fold_{fold}/{name}")}


def tuned(base, folder, rows=None, steps=1, **changes):
    data = write_parquet(folder / "own.parquet", rows) if rows else base.data.path
    settings = toy_settings(folder, data, steps, **{"init_from": base.run_dir, **changes})
    return replace(settings, data=replace(settings.data, check_labels=False))  # they are made up


@pytest.mark.parametrize("has_record", [True, False])
def test_a_later_stage_of_one_fold_keeps_its_validation_rows(base, tmp_path, has_record):
    model = load_model(base.run_dir)
    if not has_record:  # as a model of the first release
        del model.calibration["held_out"]
    save_model(model, path := tmp_path / "base.safetensors")
    metrics = train_fold(tuned(base, tmp_path, init_from=str(path)))
    assert ids(tmp_path) == ids(base.run_dir)
    assert metrics["test"]["seen_by_init"] == 0
    assert eform.load(tmp_path).why_no_std is None


def test_only_rows_that_the_base_never_learnt_validate_and_calibrate(base, tmp_path):
    new = [row | {"id": f"new-{row['id']}"} for row in toy_rows(100, seed=1)]
    train_fold(tuned(base, tmp_path, ROWS[1::5] + ROWS[2::5] + new, fold="all"))
    never_learnt = {row["id"] for row in new} | ids(base.run_dir)
    assert len(ids(tmp_path, fold="all")) >= 9
    assert ids(tmp_path, fold="all") <= never_learnt


def test_with_no_such_rows_there_are_no_error_bars(base, tmp_path):
    learnt = [row for row in ROWS if row["test_fold"] and row["id"] not in ids(base.run_dir)]
    metrics = train_fold(tuned(base, tmp_path, learnt, fold="all"))
    assert (metrics["validation"], metrics["training"]["rows"]) == (None, len(learnt))
    assert eform.load(tmp_path).why_no_std


def test_calibrating_a_released_fine_tuning_passes_over_its_bases_rows(base, tmp_path, monkeypatch):
    monkeypatch.setattr("eform.training.calibration.recalibration.MIN_ROWS", 1)
    settings = tuned(base, tmp_path, fold=1)
    train_fold(settings)
    model, data = load_model(tmp_path), open_data(settings.data)
    del model.calibration["held_out"]
    # The release drew its validation rows blindly, here beyond those that the base had held out.
    model.provenance["training_rows"], model.provenance["init_from"]["training_rows"] = 108, 118
    learnt = stage_split(model.provenance["init_from"], data.table).train
    drawn = stage_split(model.provenance, data.table).validation
    assert np.isin(drawn, learnt).any()
    assert set(training_split(model, data).validation) == set(drawn) - set(learnt)


def test_a_leaked_score_is_shown_nowhere_even_after_a_step_through_other_data(base, tmp_path):
    rows = [row | {"e_form": row["e_form"] + 0.1} for row in ROWS]
    train_fold(tuned(base, tmp_path, rows, fold="all"))
    logger = Mock(save_dir=None, version=0)
    logger.name = "mock"
    leaky = tuned(base, tmp_path / "leaky", fold=1, init_from=str(tmp_path))
    metrics = train_fold(leaky, lambda _: logger)
    assert (metrics["test"]["seen_by_init"], metrics["test"]["mae"]) == (30, None)
    assert "test MAE" not in summary(metrics) and "seen 30 of 30" in summary(metrics)
    logged = {name for call in logger.log_metrics.call_args_list for name in call.args[0]}
    assert "train_mae" in logged and "test_mae" not in logged


def test_a_partly_seen_test_set_is_scored_on_the_rest(base, tmp_path):
    new = [row | {"id": f"new-{row['id']}"} for row in toy_rows(20, seed=1)]
    metrics = train_fold(tuned(base, tmp_path, ROWS + new, fold=1))
    rows = read_csv(tmp_path / "fold_1/predictions.csv")
    unseen = [row for row in rows if row["seen"] == "False"]
    assert [row["id"][:3] for row in unseen] == ["new"] * 4
    errors = [abs(float(row["prediction"]) - float(row["target"])) for row in unseen]
    assert metrics["test"]["mae"] == pytest.approx(np.mean(errors))
    assert "test (4 rows that init_from has not seen) MAE" in summary(metrics)


def test_a_leaked_score_of_an_earlier_release_is_not_printed(base):
    metrics = train_fold(base)
    assert "test MAE" in summary(metrics)
    metrics["test"]["seen_by_init"] = 30
    assert "test MAE" not in summary(metrics)


def coppers():
    return [{"id": f"Cu{a}", "atoms": bulk("Cu", a=a), "e_form": a - 3.6} for a in (3.5, 3.6, 3.7)]


@pytest.mark.parametrize(("replay", "weight"), [(False, 4.0), (True, 0.0), (True, 4.0)])
def test_absent_elements_are_kept_or_else_refused(base, tmp_path, replay, weight):
    ase.io.write(path := tmp_path / "others.extxyz", [row["atoms"] for row in ROWS[:30]])
    options = ReplaySettings(replay, str(path), 100, 32, weight, weight / 2, weight / 5)
    settings = tuned(base, tmp_path, coppers(), 60, fold="all", replay=options)
    train_fold(replace(settings, optimizer=replace(settings.optimizer, lr=0.01 if weight else 0.1)))
    model, others = eform.load(tmp_path), [row["atoms"] for row in ROWS[30:50]]
    if replay and weight:
        assert (
            np.abs(model.predict(others) - eform.load(base.run_dir).predict(others)).mean() < 0.05
        )
        assert "Cu" in model.elements
    else:
        assert model.elements == ["Cu"]
        with pytest.raises(eform.InputError, match="Cl"):
            model.predict(salt())


@pytest.mark.parametrize("scale", ["mp2020", "total"])
def test_a_model_of_totals_moves_to_labels_of_an_unstated_scale(base, tmp_path, scale):
    model, elemental = load_model(base.run_dir), np.nan_to_num(elemental_energies())
    shift_energies(model.network, elemental)
    model.target = Target("energy", scale="mixed")
    save_model(model, path := tmp_path / "totals.safetensors")
    others = [row for row in ROWS if not {"Na", "Cl"} & set(row["atoms"].symbols)][:9]
    labels = eform.load(path).predict([row["atoms"] for row in others], scale)
    rows = [row | {"e_form": label} for row, label in zip(others, labels, strict=True)]
    plan = plan_run(tuned(base, tmp_path, rows, fold="all", init_from=str(path)))
    start = prepare(plan)
    expected = eform.load(base.run_dir if scale == "mp2020" else path).predict(salt())
    assert eform.Predictor(start.model).predict(salt()) == pytest.approx(expected, abs=1e-4)
    # Those labels may hold a correction for chlorine, which replay cannot know.
    assert 17 not in finished_model(start.model, plan, start, {}, 0.0, "cpu").elements


def test_energies_alone_leave_universal_its_forces(tmp_path):
    rows = toy_rows(30)
    for row, value in zip(
        rows, eform.load("matbench").predict(r["atoms"] for r in rows), strict=True
    ):
        row["e_form"] = value
    settings = toy_settings(tmp_path, write_parquet(tmp_path / "a.parquet", rows), 12, fold="all")
    settings = replace(settings, init_from="universal", springs=SpringSettings(enabled=None))
    settings = replace(settings, replay=replace(settings.replay, frames=60))
    train_fold(replace(settings, optimizer=replace(settings.optimizer, lr=0.002)))
    rattled = bulk("MgO", "rocksalt", 4.25, cubic=True)
    rattled.rattle(0.15, seed=0)
    before, after = (
        eform.load(model).evaluate([as_crystal(rattled)], forces=True)[0].forces
        for model in ("universal", tmp_path)
    )
    assert np.abs(after - before).mean() < 0.15 * np.abs(before).mean()
    assert load_model(tmp_path).provenance["forces_from"] == ["replay"]


def test_the_morse_model_is_still_there_for_the_asking(base, tmp_path):
    settings = plan_run(tuned(base, tmp_path, init_from="universal")).settings
    assert (settings.springs.enabled, settings.replay.enabled) == (True, False)


def test_a_stopped_run_goes_on_from_its_own_copy_of_the_base(base, tmp_path, monkeypatch):
    save_model(load_model(base.run_dir), path := tmp_path / "base.safetensors")
    whole = tuned(base, tmp_path / "whole", steps=6, init_from=str(path))
    trainer = replace(whole.trainer, checkpoint_minutes=0)
    stopped = replace(whole, run_dir=str(tmp_path / "stopped"), trainer=trainer)

    def stop(self, trainer, *rest):
        if trainer.global_step == 3:
            raise RuntimeError("stopped")

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="stopped"):
        patch.setattr(Monitor, "on_train_batch_start", stop)
        train_fold(stopped)
    expected = train_fold(whole)["test"]
    path.unlink()
    with pytest.raises(eform.InputError, match="init_from_sha256"):
        train_fold(replace(stopped, init_from="matbench"))
    assert train_fold(stopped)["test"] == expected
