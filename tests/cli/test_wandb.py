import hashlib
import shutil
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import wandb
from lightning.pytorch import loggers
from support import FIXTURES

from eform.cli.main import run
from eform.cli.wandb_run import run_id
from eform.training.run import fold as training
from eform.training.run.folder import RunFolder

TRAIN = ["data=file", "data.path=toy.parquet", "experiment=smoke", "schedule.length=2"]
TRAIN += ["logger=wandb", "logger.offline=true", "run_dir=new"]


@pytest.fixture(autouse=True)
def in_a_copy_of_format_1(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "format_1", tmp_path / "format_1"))
    monkeypatch.delenv("WANDB_RUN_ID", raising=False)


def test_a_crash_is_marked_and_only_a_resumed_fold_keeps_its_id(monkeypatch):
    monkeypatch.setattr(wandb, "finish", finish := MagicMock())
    monkeypatch.setattr(loggers, "WandbLogger", logger := MagicMock())
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(training, "save_model", lambda *_: 1 / 0)
        run("train", TRAIN)
    assert run("train", TRAIN) == 0
    shutil.rmtree("new")
    assert run("train", TRAIN) == 0
    assert [call.kwargs.get("exit_code") for call in finish.call_args_list] == [1, 0, 0]
    crashed, resumed, new = (call.kwargs["id"] for call in logger.call_args_list)
    assert crashed == resumed != new


def test_a_fold_of_an_earlier_release_keeps_its_id_even_after_a_move():
    folder = RunFolder(Path("stopped/fold_0"))
    hashed = f"{folder.path.resolve()}{folder.config.read_text()}"
    earlier = hashlib.sha256(hashed.encode()).hexdigest()[:16]
    moved = RunFolder(Path(shutil.copytree(folder.path, "moved/fold_0")))
    assert run_id(folder) == earlier
    (logs := moved.path / f"wandb/offline-run-20260131_120000-{earlier}").mkdir(parents=True)
    (logs / f"run-{earlier}.wandb").touch()
    assert run_id(moved) == earlier


def test_a_stored_id_of_format_1_opens():
    shutil.copy(FIXTURES / "format_1" / "identity.json", "stopped/fold_0")
    assert run_id(RunFolder(Path("stopped/fold_0"))) == "0123456789abcdef"
