import gzip
import hashlib
import json
import runpy
import shutil
import subprocess
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hydra import compose, initialize_config_dir
from pymatgen.io.ase import AseAtomsAdaptor
from support import (
    FIXTURES,
    local_server,
    random_model,
    salt,
    toy_rows,
    toy_settings,
    write_parquet,
)

from eform import InputError
from eform.cli.hydra_app import CONF
from eform.cli.main import run
from eform.data.matbench import TASKS
from eform.data.sources import DataSettings
from eform.evaluation.matbench.ensemble import read_ensemble
from eform.evaluation.matbench.scores import read_folds
from eform.evaluation.matbench.submission import SubmissionSettings, obstacle, write_submission
from eform.potential.file import read_model
from eform.potential.target import Target
from eform.training.calibration.leaks import row_hashes, seen_test_rows
from eform.training.config.settings import SpringSettings
from eform.training.run.fold import train_fold
from eform.training.run.plan import plan_run


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_run(run_dir, name, error=20.0, **training):
    """Five finished folds of a task, whose every prediction is `error` too high."""
    task = TASKS[name]
    for fold in range(5):
        folder = Path(shutil.copytree(FIXTURES / "format_1/run/fold_0", f"{run_dir}/fold_{fold}"))
        rows = pd.DataFrame({"id": task.test_ids(fold)})
        rows.assign(formula="NaCl").to_csv(folder / "formulas.csv", index=False)
        target = 100.0 + rows.index
        rows = rows.assign(prediction=target + error, target=target, std=1 + rows.index / 8)
        if task.rows > 2000:
            del rows["std"]  # matbench is slow to read so many intervals
        rows.to_csv(folder / "predictions.csv", index=False)
        metrics = json.loads((folder / "metrics.json").read_text())
        metrics |= {"fold": fold, "task": name, "target": asdict(Target(task.label, task.unit))}
        metrics["data"] = {"name": f"Matbench {name}", "sha256": task.sha256, "official": True}
        metrics["test"]["rows"] = len(rows)
        metrics["training"] |= training
        (folder / "metrics.json").write_text(json.dumps(metrics))
    return Path(run_dir)


def results(folder):
    return json.loads(gzip.decompress((folder / "results.json.gz").read_bytes()))


def test_a_task_is_scored_and_reported_in_its_own_unit(capsys):
    write_run("a", "phonons")
    url = "https://example.org/eform"
    settings = ["run_dir=a", "submission.notes=Mine.", f"submission.source_url={url}"]
    assert run("evaluate", settings) == 0
    summary = json.loads(Path("a/metrics.json").read_text())
    assert (summary["task"], summary["unit"], summary["mean"]["mae"]) == ("phonons", "cm^-1", 20)
    for text in (capsys.readouterr().out, Path("a/report.html").read_text()):
        assert all(part in text for part in ("last_phonon_peak", "cm^-1", "20.00", "MEGNet 28.76"))
        assert "eV/atom" not in text
        assert "iComFormer" not in text
    info = json.loads(Path("a/submission/matbench_v0.1_eform/info.json").read_text())
    assert info["notes"] == f"Mine. Source: {url}"


def test_matbench_accepts_all_other_tasks_in_one_submission():
    from matbench.bench import MatbenchBenchmark

    names = [name for name in TASKS if name != "mp_e_form" and not TASKS[name].is_class]
    first, *others = (read_folds(write_run(name, name)) for name in names)
    folder = write_submission(first, Path(), SubmissionSettings(), others)
    benchmark = MatbenchBenchmark.from_dict(results(folder))
    assert not benchmark.validate()
    maes = {name: scores["mae"]["mean"] for name, scores in benchmark.scores.items()}
    assert maes == {f"matbench_{name}": 20 for name in names}


def test_a_task_goes_from_its_server_to_a_submission_that_repeats_it(empty_cache, monkeypatch):
    from matbench.bench import MatbenchBenchmark

    task, atoms = TASKS["jdft2d"], salt()
    atoms.numbers[0] = 19
    kinds = [AseAtomsAdaptor.get_structure(one).as_dict() for one in (salt(), atoms)]
    # Only one row holds potassium, so one fold must guess it.
    rows = [[kinds[row == 7], 50.0 + row % 3] for row in range(task.rows)]
    file = gzip.compress(json.dumps({"data": rows}).encode())
    train = ["-m", "fold=0,1,2,3,4", "data.task=jdft2d", "experiment=smoke", "schedule.length=2"]
    with local_server(lambda request: (200, file)) as (url, requests):
        served = replace(task, sha256=hashlib.sha256(file).hexdigest(), urls=(url,))
        monkeypatch.setitem(TASKS, task.name, served)
        assert run("train", [*train, "run_dir=runs/submission"]) == 0
    assert len(requests) == 1
    assert run("evaluate", ["run_dir=runs/submission"]) == 0
    folder = Path("runs/submission/submission/matbench_v0.1_eform")
    benchmark = MatbenchBenchmark.from_dict(first := results(folder))
    assert not benchmark.validate()
    summary = json.loads(Path("runs/submission/metrics.json").read_text())
    assert summary["data"]["official"]
    assert benchmark.scores[task.dataset]["mae"]["mean"] == pytest.approx(summary["mean"]["mae"])

    # The script's commands find their own runs finished, and would refuse any other config.
    def in_this_process(command, check):
        assert run(command[3], command[4:]) == 0

    (folder / "results.json.gz").unlink()
    monkeypatch.setattr(subprocess, "run", in_this_process)
    runpy.run_path(str(folder / "reproduce.py"))
    assert results(folder)["tasks"] == first["tasks"]


def test_the_uncertainty_is_what_matbench_itself_records():
    from matbench.task import MatbenchTask

    folds = read_folds(write_run("a", "jdft2d"))
    task, rows = MatbenchTask("matbench_jdft2d", autoload=False), folds[2].rows
    task.df = rows.set_index("id").assign(structure=None, exfoliation_en=rows.target.to_numpy())
    task.record(2, rows.prediction.to_numpy(), std=rows["std"].to_numpy())
    content = results(write_submission(folds, Path(), SubmissionSettings()))
    ours = content["tasks"]["matbench_jdft2d"]["results"]["fold_2"]["uncertainty"]
    theirs = task.results["fold_2"]["uncertainty"]
    pd.testing.assert_frame_equal(pd.DataFrame(ours), pd.DataFrame(json.loads(json.dumps(theirs))))
    folds[4] = replace(folds[4], rows=folds[4].rows.assign(std=np.nan))
    content = results(write_submission(folds, Path(), SubmissionSettings()))
    assert content["tasks"]["matbench_jdft2d"]["results"]["fold_2"]["uncertainty"] is None


def test_an_ensemble_adds_its_spread():
    fold = read_ensemble([write_run("a", "jdft2d", 3), write_run("b", "jdft2d", -1)])[0]
    assert (fold.scores["mae"], fold.task.name) == (1, "jdft2d")
    assert fold.rows["std"][0] == pytest.approx((1 + 8) ** 0.5)


def test_merged_tasks_and_the_script_that_repeats_them(monkeypatch):
    for run_dir, name in (("a", "phonons"), ("b", "jdft2d"), ("c", "jdft2d")):
        write_run(run_dir, name)
    assert run("evaluate", ["run_dir=a", "merge=[[b,c]]"]) == 0
    folder, commands = Path("a/submission/matbench_v0.1_eform"), []
    assert list(results(folder)["tasks"]) == ["matbench_phonons", "matbench_jdft2d"]
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "run", lambda command, check: commands.append(command[3:]))
        runpy.run_path(str(folder / "reproduce.py"))
    assert len(commands) == 16
    with initialize_config_dir(str(CONF), version_base="1.3"):
        last, scoring = (compose(command[0], command[1:]) for command in commands[-2:])
    assert (last.data.task, last.run_dir) == ("jdft2d", "runs/task_1_1")
    assert scoring.merge == [["runs/task_1_0", "runs/task_1_1"]]
    with pytest.raises(SystemExit, match="two of its runs are of matbench_jdft2d"):
        run("evaluate", ["run_dir=b", "merge=c"])
    assert json.loads(Path("b/metrics.json").read_text())["mean"]["mae"] == 20


TAUGHT = {"teachers": [{"name": "Nequix"}]}


@pytest.mark.parametrize("training", [TAUGHT, {"init_from": {"init_from": TAUGHT}}])
def test_nothing_that_a_teacher_touched_is_submitted(training):
    clean, taught = write_run("clean", "jdft2d"), write_run("taught", "jdft2d", **training)
    assert obstacle(read_folds(clean)) is None
    other = read_folds(write_run("other", "phonons"))
    for folds, merged in (
        (read_folds(taught), []),
        (read_ensemble([clean, taught]), []),
        (other, [read_folds(taught)]),
    ):
        with pytest.raises(InputError, match=r"teacher \(Nequix\)"):
            write_submission(folds, Path("submission"), SubmissionSettings(), merged)
    assert not Path("submission").exists()


def test_a_users_property_is_no_task():
    folds = read_folds(write_run("a", "jdft2d"))
    own = [replace(fold, metrics=fold.metrics | {"task": None}) for fold in folds]
    assert "not a Matbench task" in obstacle(own)


def task_settings(folder, task, labels, ids_of=None, **changes):
    rows = [
        row | {"id": TASKS[ids_of or task].id(index), "e_form": label}
        for index, (row, label) in enumerate(zip(toy_rows(len(labels)), labels, strict=True))
    ]
    path = write_parquet(folder / f"{task}.parquet", rows)
    data = DataSettings("file", str(path), task=task)
    return replace(
        toy_settings(folder / task, path, **changes), data=data, springs=SpringSettings()
    )


def test_a_band_gap_is_never_negative_and_no_start_for_the_metals(tmp_path):
    gaps = [0.0, 0.0, 0.0, 3.0] * 20
    train_fold(task_settings(tmp_path, "mp_gap", gaps))
    assert read_model(tmp_path / "mp_gap").target.pool(np.array([-50.0])) == 0
    metals = [gap == 0 for gap in gaps]
    with pytest.raises(InputError, match="has learnt mp_gap"):
        train_fold(
            task_settings(tmp_path, "mp_is_metal", metals, init_from=str(tmp_path / "mp_gap"))
        )


def test_a_gap_of_zero_is_not_taken_for_an_energy_that_was_learnt(tmp_path):
    plan = plan_run(task_settings(tmp_path, "mp_gap", [0.0, 1.0, 1.0, 1.0, 1.0] * 8))
    base = replace(random_model(), trained_rows=row_hashes(plan.data.table, plan.split.test))
    assert not seen_test_rows(base, plan.data, plan.split).any()
    assert seen_test_rows(replace(base, target=plan.data.target), plan.data, plan.split).any()


def test_the_file_of_another_task_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"set data\.task=log_kvrh"):
        train_fold(task_settings(tmp_path, "log_gvrh", [1.0, 2.0] * 20, ids_of="log_kvrh"))
