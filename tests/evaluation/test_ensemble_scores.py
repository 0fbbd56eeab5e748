import json
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import yaml
from support import FIXTURES

from eform import InputError
from eform.cli.main import run
from eform.evaluation.matbench.ensemble import read_ensemble
from eform.evaluation.matbench.scores import published_folds


@pytest.fixture(autouse=True)
def two_runs(tmp_path, monkeypatch):
    """`high` errs by +0.3 eV/atom on every row, and `low` by −0.1."""
    monkeypatch.chdir(tmp_path)
    for name, error in (("high", 0.3), ("low", -0.1)):
        shutil.copytree(FIXTURES / "format_1" / "run", name)
        rows = pd.read_csv(path := f"{name}/fold_0/predictions.csv")
        rows.assign(prediction=rows.target + error).to_csv(path, index=False)


def edit_metrics(path, change):
    metrics = json.loads(Path(path).read_text())
    change(metrics)
    Path(path).write_text(json.dumps(metrics))


def test_the_mean_is_scored_and_reported_apart_from_its_members():
    assert run("evaluate", ["task=matbench", "members=[high,low]", "run_dir=both"]) == 0
    summary = json.loads(Path("both/metrics.json").read_text())
    assert summary["mean"]["mae"] == pytest.approx(0.1)
    assert summary["member_maes"] == pytest.approx([0.3, 0.1])
    assert "300.00, 100.00" in Path("both/report.html").read_text()


def test_a_members_own_results_are_not_overwritten():
    before = Path("low/metrics.json").read_bytes()
    with pytest.raises(SystemExit, match="another run_dir"):
        run("evaluate", ["task=matbench", "members=[high,low]", "run_dir=low"])
    assert Path("low/metrics.json").read_bytes() == before


@pytest.mark.parametrize("names", [["low"], ["low", "high/../low"]])
def test_one_run_is_no_ensemble(names):
    with pytest.raises(InputError, match="two or more"):
        read_ensemble(list(map(Path, names)))


def test_folds_are_never_mixed():
    Path("low/fold_0").rename("low/fold_1")
    edit_metrics("low/fold_1/metrics.json", lambda metrics: metrics.update(fold=1))
    with pytest.raises(InputError, match="must not be mixed"):
        read_ensemble([Path("high"), Path("low")])


def test_folds_of_different_settings_and_a_stale_submission_are_pointed_out(capsys):
    Path("low/fold_0").rename("high/fold_1")
    edit_metrics("high/fold_1/metrics.json", lambda metrics: metrics.update(fold=1))
    config = Path("high/fold_1/config.yaml")
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | {"seed": 7, "fold": 1}))
    Path("high/submission").mkdir()
    assert run("evaluate", ["task=matbench", "run_dir=high"]) == 0
    printed = capsys.readouterr().out
    assert "trained with different settings: seed\n" in printed
    assert "submission is from an earlier scoring" in printed


def test_any_members_leak_or_other_data_counts():
    path, runs = "low/fold_0/metrics.json", [Path("high"), Path("low")]
    edit_metrics(path, lambda metrics: metrics["test"].update(seen_by_init=3))
    with pytest.raises(InputError, match="fold 0 has no score, as it started from weights"):
        read_ensemble(runs)
    rows = pd.read_csv(stored := "low/fold_0/predictions.csv")
    rows.assign(seen=rows.index < 3).to_csv(stored, index=False)
    (fold,) = read_ensemble(runs)
    assert fold.metrics["test"]["seen_by_init"] == 3
    assert fold.scores["mae"] == pytest.approx(abs(fold.rows.prediction - rows.target)[3:].mean())
    official = fold.rows.assign(id="mb-mp-e-form-" + fold.rows.id)
    compared = (official.assign(seen=False), official, fold.rows.assign(seen=False))
    assert [bool(published_folds([replace(fold, rows=one)])) for one in compared] == [1, 0, 0]
    edit_metrics(path, lambda metrics: metrics["data"].update(sha256="0"))
    with pytest.raises(InputError, match="different data"):
        read_ensemble(runs)
