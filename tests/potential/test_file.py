import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import random_model, salt

import eform
from eform.cli.main import run
from eform.potential.file import FILE_NAME, find_model
from eform.potential.named import NAMED


def test_a_saved_model_predicts_the_same_from_its_file_or_folder(random_model_path):
    expected = eform.Predictor(random_model()).predict(salt())
    for path in (random_model_path, str(random_model_path.parent)):
        assert eform.load(path).predict(salt()) == expected


def test_a_later_format_is_refused(random_model_path, tmp_path):
    with safe_open(random_model_path, "pt") as file:
        header = json.loads(file.metadata()["eform"]) | {"format": 99}
    save_file(load_file(random_model_path), tmp_path / "m", {"eform": json.dumps(header)})
    with pytest.raises(eform.InputError, match="upgrade eform"):
        eform.load(tmp_path / "m")


def test_a_pickle_is_refused_and_not_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "model.pt").write_bytes(pickle.dumps(Touch()))
    with pytest.raises(eform.InputError, match="not a whole eform model"):
        eform.load(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("name", "cause"), [("absent", "no model at"), (".", "run finished")])
def test_a_missing_model_is_not_replaced_by_the_shipped_one(tmp_path, name, cause):
    with pytest.raises(eform.InputError, match=cause):
        eform.load(tmp_path / name)


@pytest.mark.parametrize(
    ("imports", "absent"),
    [
        ("eform; eform.Calculator", {"lightning", "hydra", "wandb"}),
        ("eform.training.run.fold", {"pymatgen", "hydra"}),
    ],
)
def test_imports_stay_light(imports, absent):
    script = f"import sys, {imports}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "torch" in loaded
    assert not absent & loaded


def test_a_name_outranks_a_folder_of_that_name(random_model_path, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(random_model_path.parent, "matbench")
    assert find_model("matbench") == find_model("shipped") == NAMED["matbench"].path
    assert caplog.messages == ["matbench means the named model: write ./matbench for the folder"]
    assert find_model("./matbench") == find_model(Path("matbench")) == Path("matbench", FILE_NAME)


def test_the_models_command_describes_names_and_files(random_model_path, capsys):
    assert run("models", []) == 0
    listed = capsys.readouterr().out
    assert all(part in listed for part in ("also named shipped", "rebuilt Matbench", "mp2019"))
    assert run("models", [str(random_model_path)]) == 0
    assert "e_form (eV/atom)" in capsys.readouterr().out
