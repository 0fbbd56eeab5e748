"""What a release stored must open in every later one. Never write these fixtures again."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support import FIXTURES, read_csv, toy_settings

import eform
from eform.cli.main import run
from eform.data.parquet import read_parquet
from eform.training.run import train_fold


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
