"""A damaged run gets one line that names the file and the remedy, and loses nothing else."""

import errno
import io
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from support import FIXTURES, toy_settings

from eform import InputError, storage
from eform.cli.main import run
from eform.evaluation.matbench.scores import read_folds, summarise
from eform.evaluation.ordering.runner import read_potential
from eform.potential import named
from eform.training.run import monitor
from eform.training.run.fold import train_fold
from eform.training.run.folder import RunFolder


@pytest.fixture(autouse=True)
def in_a_copy_of_format_1(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "format_1", tmp_path / "format_1"))


@pytest.mark.parametrize("name", ["predictions.csv", "formulas.csv", "config.yaml"])
def test_a_file_that_is_cut_anywhere_is_never_scored(name):
    path = Path("run/fold_0", name)
    whole = path.read_bytes()
    line_ends = [index + 1 for index, byte in enumerate(whole[:-1]) if byte == ord("\n")]
    for length in (0, 3, len(whole) // 2, len(whole) - 3, *line_ends[::3], line_ends[-1]):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=f"{name} is .*damaged.*: (restore|delete)"):
            read_folds(Path("run"))


def test_the_remedy_for_cut_predictions_works():
    stored = train_fold(toy_settings("new", "toy.parquet", steps=2))
    path = Path("new/fold_0/predictions.csv")
    whole = path.read_text()
    path.write_text(whole[: len(whole) // 2])
    with pytest.raises(SystemExit, match=r"delete new/fold_0/metrics\.json"):
        run("evaluate", ["run_dir=new"])
    Path("new/fold_0/metrics.json").unlink()
    assert train_fold(toy_settings("new", "toy.parquet", steps=2))["test"] == stored["test"]
    assert path.read_text() == whole


def test_a_cut_history_costs_only_the_curves(capsys):
    Path("run/fold_0/history.csv").write_text("steps,epo")
    before = json.loads(Path("run/metrics.json").read_text())["mean"]
    assert run("evaluate", ["run_dir=run"]) == 0
    assert "history.csv is damaged" in capsys.readouterr().err
    assert json.loads(Path("run/metrics.json").read_text())["mean"] == pytest.approx(before)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_cut_checkpoint_is_named_and_kept(share):
    path = Path("stopped/fold_0/checkpoint.ckpt")
    path.write_bytes(part := path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=r"checkpoint\.ckpt is cut short.*delete it"):
        train_fold(toy_settings("stopped", "toy.parquet"))
    assert path.read_bytes() == part


def test_damage_inside_a_checkpoints_weights_is_found():
    path = Path("stopped/fold_0/checkpoint.ckpt")
    weights = torch.load(path)["state_dict"]["network.element_embedding"].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(weights, bytes(len(weights))))
    assert not torch.load(path)["state_dict"]["network.element_embedding"].any()
    with pytest.raises(InputError, match=r"checkpoint\.ckpt is cut short or damaged"):
        train_fold(toy_settings("stopped", "toy.parquet"))


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="needs a device that is full")
def test_a_full_disk_keeps_the_last_checkpoint(monkeypatch):
    @contextmanager
    def on_a_full_disk(path):
        with storage.atomic_path(path) as scratch:
            scratch.symlink_to("/dev/full")
            yield scratch

    monkeypatch.setattr(monitor, "atomic_path", on_a_full_disk)
    path = Path("stopped/fold_0/checkpoint.ckpt")
    before = path.read_bytes()
    with pytest.raises(OSError, match=r"checkpoint\.ckpt.*free some space") as caught:
        monitor.AtomicCheckpoints().save_checkpoint({"weights": torch.zeros(100_000)}, path)
    assert (caught.value.errno, path.read_bytes()) == (errno.ENOSPC, before)


@pytest.mark.parametrize("stop", [SystemExit, KeyboardInterrupt])
def test_a_signal_during_a_checkpoint_stays_a_signal(monkeypatch, stop):
    class Interrupted(io.FileIO):
        def write(self, content):
            if self.tell() + len(content) > 100_000:
                raise stop
            return super().write(content)

    path = Path("stopped/fold_0/checkpoint.ckpt")
    before = path.read_bytes()
    with monkeypatch.context() as patch, pytest.raises(stop):
        patch.setattr(Path, "open", lambda self, mode: Interrupted(self, mode))
        monitor.AtomicCheckpoints().save_checkpoint({"weights": torch.zeros(100_000)}, path)
    assert path.read_bytes() == before


def test_the_drafts_of_a_killed_run_are_cleared():
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as ended:
        folder = RunFolder(Path("run/fold_0"))
    (draft := folder.path / f".{ended.pid}.checkpoint.ckpt").touch()
    with folder.claim(folder.read_config()):
        assert not draft.exists()


def test_a_new_fold_starts_from_the_shipped_model_of_the_old_folds(monkeypatch, random_model_path):
    def release(path, *earlier):
        monkeypatch.setitem(named.NAMED, "matbench", named.NamedModel(path, earlier, ""))

    def start(run_dir, fold):
        train_fold(toy_settings(run_dir, "toy.parquet", steps=2, init_from="shipped", fold=fold))
        return RunFolder(Path(run_dir, f"fold_{fold}")).read_config()["init_from_sha256"]

    release(old := Path("run/fold_0/model.safetensors"))
    first = start("old", 0)
    release(random_model_path, old)
    assert start("old", 1) == first != start("new", 1)


@pytest.mark.parametrize(
    ("starts", "is_mixed"),
    [
        (("shipped", "shipped"), True),
        (("matbench", "universal"), True),
        (("null", "runs/a/fold_1"), True),
        (("runs/a/fold_0", "runs/a/fold_1"), False),
    ],
)
def test_folds_from_different_weights_are_not_averaged_silently(capsys, starts, is_mixed):
    shutil.copytree("run/fold_0", "run/fold_1")
    for fold, start in enumerate(starts):
        folder = RunFolder(Path(f"run/fold_{fold}"))
        folder.metrics.write_text(json.dumps(folder.read_metrics() | {"fold": fold}))
        config = folder.config.read_text().replace("init_from: null", f"init_from: {start}")
        folder.config.write_text(config.replace("sha256: null", f"sha256: hash{fold}"))
    assert run("evaluate", ["run_dir=run"]) == 0
    assert ("started from different weights" in capsys.readouterr().err) == is_mixed
    page = Path("run/report.html").read_text()
    assert ("different settings: init_from_sha256" in page) == is_mixed


def test_keys_that_an_older_fold_lacks_are_no_difference():
    (old,) = read_folds(Path("run"))
    new = replace(old, config=old.config | {"members": 1, "seed": 7})
    assert summarise([new, old])["settings_that_differ"] == ["seed"]


def test_a_damaged_line_of_ordering_results_is_named():
    path = next(Path("ordering").glob("potentials/*/rows.jsonl"))
    path.write_bytes(b"\0\xff" + path.read_bytes())
    with pytest.raises(InputError, match=r"line 1 of .*rows\.jsonl is damaged: delete it"):
        read_potential(path.parent)
