import gzip
import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FIXTURES, toy_rows, write_parquet

import eform
from eform.cli.main import run
from eform.evaluation.matbench.scores import read_folds
from eform.evaluation.matbench.submission import obstacle
from eform.potential.target import Target
from eform.training.class_scores import class_scores

PROBABILITIES = st.sampled_from([0.0, 0.1, 0.5, 0.51, 0.8, 1.0])


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@given(st.lists(st.tuples(st.booleans(), PROBABILITIES), max_size=12))
def test_the_scores_are_matbenchs(rows):
    from matbench.data_ops import score_array
    from sklearn.metrics import roc_auc_score

    labels, found = map(list, zip((True, 0.8), (False, 0.1), *rows, strict=True))
    theirs = score_array(labels, found, "classification")
    theirs["ranking_auc"] = roc_auc_score(labels, found)
    assert class_scores(np.array(labels, float), np.array(found)) == pytest.approx(theirs)


@pytest.mark.parametrize("network", ["eform", "cgcnn"])
def test_a_boolean_label_trains_a_classifier(network, capsys):
    rows = [row | {"is_wide": bool(row["atoms"].get_volume() > 35)} for row in toy_rows(150)]
    data = ["data=file", f"data.path={write_parquet(Path('toy.parquet'), rows)}"]
    settings = ["data.label=is_wide", "experiment=smoke", f"network={network}", "run_dir=a"]
    assert run("train", [*data, *settings, "schedule.length=100"]) == 0
    assert "test ROC-AUC" in capsys.readouterr().out
    test = json.loads(Path("a/fold_0/metrics.json").read_text())["test"]
    assert test["accuracy"] > 0.8 and test["log_loss"] < 0.45
    model = eform.load("a")
    values = model.predict([row["atoms"] for row in rows])
    assert 0 < values.min() < 0.3 and 0.7 < values.max() < 1
    assert "probability" in model.why_no_std
    assert run("evaluate", ["run_dir=a"]) == 0
    for text in (capsys.readouterr().out, Path("a/report.html").read_text()):
        assert "ROC-AUC" in text and f"{test['accuracy']:.4f}" in text and "RMSE" not in text


def test_matbench_accepts_a_submission_of_mp_is_metal():
    from matbench.bench import MatbenchBenchmark
    from matbench.data_ops import score_array
    from matbench.metadata import mbv01_validation

    rng, target = np.random.default_rng(0), asdict(Target("is_metal", "", is_class=True))
    for fold in range(5):
        folder = Path(shutil.copytree(FIXTURES / "format_1/run/fold_0", f"a/fold_{fold}"))
        ids = mbv01_validation.splits.matbench_mp_is_metal[f"fold_{fold}"].test
        rows = pd.DataFrame({"id": ids, "prediction": rng.random(len(ids)).round(3)})
        rows["target"] = 1.0 * (rng.random(len(ids)) < rows.prediction)
        rows.to_csv(folder / "predictions.csv", index=False)
        rows[["id"]].assign(formula="Cu").to_csv(folder / "formulas.csv", index=False)
        metrics = json.loads((folder / "metrics.json").read_text())
        metrics |= {"fold": fold, "task": "mp_is_metal", "target": target}
        metrics["test"]["rows"] = len(rows)
        (folder / "metrics.json").write_text(json.dumps(metrics))
    assert run("evaluate", ["run_dir=a"]) == 0
    content = Path("a/submission/matbench_v0.1_eform/results.json.gz").read_bytes()
    benchmark = MatbenchBenchmark.from_dict(json.loads(gzip.decompress(content)))
    assert not benchmark.validate()
    theirs = score_array((rows.target > 0).tolist(), rows.prediction.tolist(), "classification")
    assert dict(benchmark.matbench_mp_is_metal.results["fold_4"]["scores"]) == pytest.approx(theirs)
    first, second, *others = read_folds(Path("a"))
    assert "not Matbench's" in obstacle([replace(first, rows=second.rows), second, *others])
