"""What a release stored must open in every later one. Never write these fixtures again."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pooch
import pytest
from support import FIXTURES, FROZEN_MODEL, read_csv, toy_settings

import eform
from eform.cli.main import run
from eform.data.parquet import read_parquet
from eform.data.sources import DataSettings
from eform.evaluation.matbench.scores import read_folds
from eform.potential.named import NAMED, file_hash, find_named
from eform.reports.matbench import write_report
from eform.training.run.fold import train_fold
from eform.training.run.folder import RunFolder

FORMAT_2 = FIXTURES / "format_2"
PEAKS = FORMAT_2 / "peaks.parquet"
COPPER = [
    "task=ordering",
    "corpus=file",
    "corpus.path=copper.parquet",
    "out_dir=copper",
    "workers=1",
]


@pytest.fixture(autouse=True)
def in_a_copy_of_format_1(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "format_1", tmp_path / "format_1"))


def predictions(run_dir):
    return [float(row["prediction"]) for row in read_csv(f"{run_dir}/fold_0/predictions.csv")]


def test_the_model_gives_its_stored_predictions():
    crystals = [row.crystal for row in read_parquet(Path("toy.parquet")) if row.test_fold == 0]
    assert eform.load("run").predict(crystals) == pytest.approx(predictions("run"), abs=1e-5)


def test_the_finished_run_is_recognised_and_scored_again():
    stored = json.loads(Path("run/fold_0/metrics.json").read_text())
    assert train_fold(toy_settings("run", "toy.parquet")) == stored
    summary = json.loads(Path("run/metrics.json").read_text())
    Path("run/metrics.json").unlink()
    assert run("evaluate", ["task=matbench", "run_dir=run"]) == 0
    again = json.loads(Path("run/metrics.json").read_text())
    assert again["mean"] == pytest.approx(summary["mean"])


def test_the_stopped_run_resumes():
    before = read_csv("stopped/fold_0/history.csv")
    train_fold(toy_settings("stopped", "toy.parquet"))
    after = read_csv("stopped/fold_0/history.csv")
    assert [row["seconds"] for row in after[:6]] == [row["seconds"] for row in before]
    assert predictions("stopped") == pytest.approx(predictions("run"), abs=1e-3)


def test_the_ordering_results_give_their_stored_leaderboard():
    task = ["task=ordering", "corpus=file", "corpus.path=copper.parquet", "modes=[]"]
    assert run("evaluate", [*task, "merge=[ordering]", "out_dir=again"]) == 0
    stored = pd.read_csv("ordering/leaderboard.csv")
    pd.testing.assert_frame_equal(pd.read_csv("again/leaderboard.csv")[stored.columns], stored)


def test_the_stored_summary_gives_a_report():
    summary = json.loads(Path("run/metrics.json").read_text())
    write_report(read_folds(Path("run")), summary, Path("report.html"))
    assert f"{1000 * summary['mean']['mae']:.2f}" in Path("report.html").read_text()


def test_every_earlier_shipped_model_is_unchanged(oldest_models):
    assert [pooch.file_hash(str(path)) for path in (*oldest_models, FROZEN_MODEL)] == [
        "b0354512c0b04830f2a9765187c4224a66009e5739505e058c742938907be55d",
        "f9e88986c530708a07b6709827f7130202fdfc4521e0027e7dcd8789607d7752",
        "9ff888dce37ce713a92cd1a78c1eb808519fdac9223261c24163b9d13e732538",
    ]


def test_stored_work_finds_each_earlier_model_and_only_the_oldest_are_unpacked(
    oldest_models, tmp_path, monkeypatch
):
    monkeypatch.setenv("EFORM_CACHE", str(cache := tmp_path / "new cache"))
    for path in (FROZEN_MODEL, NAMED["universal"].path):
        assert find_named(None, file_hash(path)) == path
    assert find_named("matbench", file_hash(FROZEN_MODEL)) == FROZEN_MODEL
    assert not cache.exists()
    for name, path in zip((None, "matbench"), oldest_models, strict=True):
        found = find_named(name, file_hash(path))
        assert found.is_relative_to(cache) and found.read_bytes() == path.read_bytes()


def test_ordering_results_go_on_with_their_shipped_model(oldest_models):
    assert run("evaluate", [*COPPER, "modes=[sp]", f"model={oldest_models[0]}"]) == 0
    saved = Path("copper/potentials/eform/rows.jsonl")
    energies = [row["energy"] for row in read_csv("copper/rows.csv")]
    saved.write_text(saved.read_text().splitlines(keepends=True)[0])
    assert run("evaluate", [*COPPER, "modes=[sp]"]) == 0
    assert [row["energy"] for row in read_csv("copper/rows.csv")] == energies


def test_a_fine_tuning_run_keeps_its_shipped_model(oldest_models):
    settings = toy_settings("tuned", "toy.parquet", steps=2, init_from=str(oldest_models[0]))
    stored = train_fold(settings)
    assert train_fold(replace(settings, init_from="shipped")) == stored


def test_a_new_fold_starts_from_the_model_that_the_other_folds_began_with(oldest_models):
    settings = toy_settings("tuned", "toy.parquet", steps=1, init_from=str(oldest_models[0]))
    train_fold(settings)
    train_fold(replace(settings, init_from="shipped", fold=1))
    first, second = (RunFolder(Path(f"tuned/fold_{fold}")).read_config() for fold in (0, 1))
    assert first["init_from_sha256"] == second["init_from_sha256"]


def test_a_calibrated_ensemble_of_a_property_gives_its_stored_predictions():
    run_dir = FORMAT_2 / "run"
    crystals = [row.crystal for row in read_parquet(PEAKS) if row.test_fold == 0]
    stored, predictor = pd.read_csv(run_dir / "fold_0/predictions.csv"), eform.load(run_dir)
    assert (str(predictor.target), len(predictor.model.networks)) == ("e_form (J)", 2)
    assert predictor.predict(crystals) == pytest.approx(stored.prediction, abs=1e-5)
    assert [one.std for one in predictor.results(crystals)] == pytest.approx(stored["std"], 1e-3)


def test_a_stopped_ensemble_with_priors_resumes():
    shutil.copytree(stopped := FORMAT_2 / "stopped", "ensemble")
    settings = toy_settings("ensemble", str(PEAKS), members=2, priors=True)
    data = DataSettings("file", str(PEAKS), unit="J")
    train_fold(replace(settings, data=data, springs=replace(settings.springs, enabled=False)))
    before, after = (read_csv(f"{run}/fold_0/history.csv") for run in (stopped, "ensemble"))
    assert after[: len(before)] == before
    assert predictions("ensemble") == pytest.approx(predictions(FORMAT_2 / "run"), abs=1e-3)
