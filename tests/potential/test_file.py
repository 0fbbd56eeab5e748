import hashlib
import json
import pickle
import shutil
import subprocess
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import FIXTURES, random_model, salt

import eform
from eform.cli.main import run
from eform.potential import named
from eform.potential.file import FILE_NAME, find_model, load_model, read_model, save_model
from eform.potential.model_source import ModelSource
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


def test_the_checksum_is_as_other_programs_are_told(random_model_path):
    content = bytearray(random_model_path.read_bytes())
    digits = slice(start := content.index(b"crc32:") + 6, start + 8)
    stored, content[digits] = int(content[digits], 16), b"00000000"
    assert stored == zlib.crc32(content)


def test_any_changed_byte_is_refused(random_model_path, tmp_path):
    content, path = random_model_path.read_bytes(), tmp_path / "damaged"
    places = [*range(0, 900, 7), *np.random.default_rng(0).integers(len(content), size=60)]
    for place in [*places, content.index(b'format\\": 3') + 10]:
        path.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        with pytest.raises(eform.InputError):
            read_model(path)


def test_the_packages_own_files_are_verified_too(tmp_path, monkeypatch):
    for model in NAMED.values():
        assert all(read_model(path).elements for path in (model.path, *model.earlier))
    content = NAMED["matbench"].earlier[0].read_bytes()
    (tmp_path / "model").write_bytes(content[:-4000] + bytes(4000))
    monkeypatch.setattr(named, "FOLDER", tmp_path)
    with pytest.raises(eform.InputError, match=r"damaged.*install eform again"):
        read_model(tmp_path / "model")


def test_a_frozen_file_of_format_3_keeps_its_meaning():
    predictor = eform.load(FIXTURES / "format_3/model.safetensors")
    assert (len(predictor.members), predictor.model.default_scale) == (2, "mp2020")
    assert predictor.predict(salt(), "own") == pytest.approx([-0.25316], abs=1e-4)


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_an_unknown_kind_or_weights_that_do_not_fit_are_named(random_model_path, tmp_path, engine):
    model = read_model(random_model_path)
    for change, cause in (
        ({"kind": "os.system"}, r"network is 'os\.system', and a model file imports no code"),
        ({"settings": model.network.settings | {"blocks": 3}}, r"blocks\.2\.receive\.weight"),
    ):
        save_model(replace(model, network=model.network._replace(**change)), tmp_path / "model")
        with pytest.raises(eform.InputError, match=cause):
            eform.load(tmp_path / "model", engine=engine)


def test_a_loaded_model_has_the_hash_that_stored_screens_hold():
    model = load_model(path := NAMED["matbench"].earlier[0])
    arrays = [one.numpy() for one in model.network.state_dict().values()]
    content = b"".join(array.tobytes() for array in [*arrays, *model.calibration.values()])
    assert ModelSource(eform.load(path)).hash() == hashlib.sha256(content).hexdigest()


def test_reference_energies_keep_their_digits(tmp_path):
    references, atoms = -(np.arange(119) ** 2.4) * 14.001, salt()
    save_model(replace(random_model(), reference_energies=references), tmp_path / "model")
    (plain,) = eform.Predictor(random_model()).predict(atoms)
    expected = plain + references[atoms.numbers].mean()
    assert eform.load(tmp_path / "model").predict(atoms) == pytest.approx([expected], abs=1e-9)
    energy = eform.Calculator(tmp_path / "model").get_potential_energy(atoms)
    assert energy == pytest.approx(8 * expected, abs=1e-8)


def test_the_function_relax_outlives_the_import_of_its_folder():
    from eform.relax import batches

    assert batches.relax_all and eform.relax.__module__ == "eform.api"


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
        ("eform; eform.Calculator", {"torch", "lightning", "hydra", "wandb"}),
        ("eform.training.run.fold", {"pymatgen", "hydra"}),
    ],
)
def test_imports_stay_light(imports, absent):
    script = f"import sys, {imports}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "numpy" in loaded
    assert not absent & loaded


def test_a_name_that_is_also_a_run_folder_is_refused(random_model_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("matbench").mkdir()
    assert find_model("matbench") == find_model("shipped") == NAMED["matbench"].path
    shutil.copy(random_model_path, "matbench")
    with pytest.raises(eform.InputError, match=r"write \./matbench for the folder, or .*matbench"):
        find_model("matbench")
    assert find_model("./matbench") == find_model(Path("matbench")) == Path("matbench", FILE_NAME)


def test_the_models_command_describes_names_and_files(random_model_path, capsys):
    assert run("models", []) == 0
    listed = capsys.readouterr().out
    assert all(part in listed for part in ("also named shipped", "rebuilt Matbench", "mp2019"))
    assert run("models", [str(random_model_path)]) == 0
    assert "e_form (eV/atom)" in capsys.readouterr().out
