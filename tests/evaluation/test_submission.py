import gzip
import json
import runpy
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import FIXTURES, SHARED

from eform import InputError
from eform.cli.main import run
from eform.data.folds import OFFICIAL_ROWS, official_test_folds
from eform.data.matbench import find_task
from eform.evaluation.matbench.scores import matbench_scores, read_folds
from eform.evaluation.matbench.submission import SubmissionSettings, write_submission

ALIGNN = SHARED / "data" / "alignn_results.json.gz"


@pytest.fixture(scope="module")
def folds():
    """Made-up predictions for the official ids, under a real run's config."""
    rng, template = np.random.default_rng(0), read_folds(FIXTURES / "format_1" / "run")[0]
    target = rng.normal(size=OFFICIAL_ROWS).round(2)
    prediction = target + rng.normal(scale=0.02, size=OFFICIAL_ROWS)
    ids = list(map(find_task().id, range(OFFICIAL_ROWS)))
    rows = pd.DataFrame({"id": ids, "prediction": prediction, "target": target, "seen": False})
    return [replace(template, number=k, rows=rows[official_test_folds() == k]) for k in range(5)]


def test_matbench_accepts_the_submission_and_agrees_on_its_scores(folds, tmp_path):
    from matbench.bench import MatbenchBenchmark
    from matbench.data_ops import score_array

    folder = write_submission(folds, tmp_path, SubmissionSettings("toy", "A. Author"))
    assert folder.name == "matbench_v0.1_toy"
    content = json.loads(gzip.decompress((folder / "results.json.gz").read_bytes()))
    assert "not the official" in content["user_metadata"]["warning"]
    with pytest.raises(ValueError, match="Hash"):
        MatbenchBenchmark.from_dict({**content, "datestamp": "changed"})
    benchmark = MatbenchBenchmark.from_dict(content)
    assert not benchmark.validate()
    assert benchmark.is_recorded
    rows = folds[3].rows
    theirs = score_array(rows.target.to_numpy(), rows.prediction.to_numpy(), "regression")
    assert dict(benchmark.matbench_mp_e_form.results["fold_3"]["scores"]) == pytest.approx(theirs)
    info = json.loads((folder / "info.json").read_text())
    assert "matbench==0.6" in info["requirements"]["python"]
    assert set(info) == {
        *("authors", "algorithm", "algorithm_long", "bibtex_refs", "notes", "requirements")
    }


def test_the_script_gives_settings_that_training_takes(folds, tmp_path, monkeypatch, capsys):
    commands = []
    folder = write_submission(folds, tmp_path, SubmissionSettings())
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "run", lambda command, check: commands.append(command))
        runpy.run_path(str(folder / "reproduce.py"))
    assert [command[3] for command in commands] == ["train"] * 5 + ["evaluate"]
    assert all("graph.neighbors=8" in command for command in commands[:5])
    assert (folder / "reproduce.py").read_text().count("graph.neighbors=") == 1
    assert run("train", [*commands[0][4:], "--cfg", "job"]) == 0
    assert "  neighbors: 8\n" in capsys.readouterr().out


@pytest.mark.parametrize(("network", "file"), [("a.b.Net", "a/b.py"), ("a:Net", "a.py")])
def test_an_own_network_lies_where_its_name_finds_it(folds, tmp_path, network, file):
    (source := tmp_path / "network.py").write_text("class Net: ...\n")
    config = folds[0].config | {"network": {"_target_": network}, "network_sha256": "0"}
    metrics = folds[0].metrics | {"training": {"network": None}}
    own = [replace(fold, config=config, metrics=metrics, source=source) for fold in folds]
    folder = write_submission(own, tmp_path, SubmissionSettings())
    assert folder.name == "matbench_v0.1_Net"
    assert (folder / file).read_text() == source.read_text()


def test_an_ensemble_says_so_and_its_script_trains_every_member(folds, tmp_path, monkeypatch):
    from matbench.bench import MatbenchBenchmark

    def member(fold, seed):
        return replace(fold, config=fold.config | {"seed": seed, "fold": fold.number})

    commands = []
    ensemble = [replace(fold, members=(member(fold, 7), member(fold, 8))) for fold in folds]
    folder = write_submission(ensemble, tmp_path, SubmissionSettings())
    assert "mean of 2 models" in json.loads((folder / "info.json").read_text())["notes"]
    content = json.loads(gzip.decompress((folder / "results.json.gz").read_bytes()))
    assert not MatbenchBenchmark.from_dict(content).validate()
    monkeypatch.setattr(subprocess, "run", lambda command, check: commands.append(command))
    runpy.run_path(str(folder / "reproduce.py"))
    assert len(commands) == 11
    assert {"run_dir=runs/submission_1", "seed=8", "fold=4"} <= set(commands[-2])
    assert "members=[runs/submission_0,runs/submission_1]" in commands[-1]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda fold: [], "fold 4"),
        (lambda fold: [replace(fold, rows=fold.rows[1:])], "not Matbench's"),
        (lambda fold: [replace(fold, rows=fold.rows.assign(prediction=np.nan))], "unsupported"),
        (lambda fold: [replace(fold, metrics={"test": {"seen_by_init": 3}})], "saw 3"),
    ],
)
def test_no_submission_from_incomplete_or_leaky_folds(folds, tmp_path, spoil, cause):
    with pytest.raises(InputError, match=cause):
        write_submission(folds[:4] + spoil(folds[4]), tmp_path, SubmissionSettings())
    assert not list(tmp_path.iterdir())


def test_scores_worked_out_on_paper():
    scores = matbench_scores(np.array([0.0, 2, -4]), np.array([1.0, 2, -2]))
    assert scores == pytest.approx({"mae": 1, "rmse": (5 / 3) ** 0.5, "mape": 0.25, "max_error": 2})


@pytest.mark.skipif(not ALIGNN.exists(), reason="needs ALIGNN's submission and the labels")
def test_the_scorer_reproduces_an_accepted_submission():
    labels = pd.read_parquet(ALIGNN.with_name("mp_e_form_labels.parquet")).set_index("mbid").e_form
    task = json.loads(gzip.decompress(ALIGNN.read_bytes()))["tasks"]["matbench_mp_e_form"]
    assert len(task["results"]) == 5
    for fold in task["results"].values():
        predicted = pd.Series(fold["data"])
        ours = matbench_scores(labels[predicted.index].to_numpy(), predicted.to_numpy())
        assert ours == pytest.approx(fold["scores"], rel=1e-6)
