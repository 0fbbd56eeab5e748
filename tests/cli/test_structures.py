import csv
import shutil

import ase.io
import pytest
from ase.build import bulk
from ase.constraints import FixAtoms
from support import random_crystal, read_csv, salt, write_parquet

import eform
from eform.cli import predict
from eform.cli.main import run
from eform.crystal.files.reader import read_file, read_one


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(name, *arguments):
        return run(name, list(map(str, arguments))), *capsys.readouterr()

    return command


def test_predict_goes_on_past_bad_files_and_keeps_names_as_text(command, tmp_path):
    ase.io.write("=salt,1.cif", salt())
    ase.io.write("argon.vasp", bulk("Ar"))
    ase.io.write("twice.extxyz", salt() + salt()[:1])
    (tmp_path / "empty.cif").touch()
    status, out, err = command("predict", "argon.vasp", "empty.cif", "twice.extxyz", "=salt,1.cif")
    (row,) = csv.DictReader(out.splitlines())
    assert (status, row["source"], row["formula"]) == (1, "'=salt,1.cif", "NaCl")
    assert float(row["e_form"]) == pytest.approx(eform.load().predict(salt())[0], abs=1e-5)
    causes = [
        "argon.vasp: the model never saw Ar",
        "empty.cif: the file is",
        "twice.extxyz: atoms 1",
    ]
    for cause, refusal in zip(causes, err.splitlines(), strict=True):
        assert refusal.startswith(f"error: {cause}")


def test_workers_give_the_same_rows_in_the_same_order(command, monkeypatch):
    structures = [random_crystal(seed) for seed in range(20)]
    ase.io.write("many.extxyz", structures)
    monkeypatch.setattr(predict, "CHUNK_ATOMS", 4)
    status, out, _ = command("predict", ".")
    energies = [float(row["e_form"]) for row in csv.DictReader(out.splitlines())]
    assert status == 0
    assert energies == pytest.approx(eform.load().predict(structures), abs=1e-4)


def test_relax_writes_the_result_and_replaces_nothing_unasked(command):
    start = bulk("Cu", a=3.8, cubic=True)
    start.rattle(0.05)
    start.set_constraint(FixAtoms([0, 1]))
    ase.io.write("POSCAR", start)
    status, out, _ = command("relax", "POSCAR")
    end = ase.io.read("relaxed_POSCAR")
    assert (status, ": converged" in out) == (0, True)
    assert f"volume {end.get_volume() / start.get_volume() - 1:+.1%}" in out
    moves = abs(end.get_scaled_positions(False) - start.get_scaled_positions(False)).max(axis=1)
    assert moves[:2].max() < 1e-9 < 1e-3 < moves[2:].min()
    assert "exists" in command("relax", "POSCAR")[2]
    status, out, _ = command("relax", "POSCAR", "--force", "--steps", 1)
    assert (status, "did not converge" in out) == (3, True)


@pytest.mark.parametrize("relax", [[], ["--relax"]])
def test_screen_ranks_by_hull_distance(command, tmp_path, relax):
    reference = write_parquet(tmp_path / "reference.parquet", [{"atoms": salt(), "e_form": -2.5}])
    (tmp_path / "in").mkdir()
    ase.io.write("in/<b>salt.cif", salt())
    ase.io.write("in/MgO.cif", bulk("MgO", "rocksalt", 4.4))
    mixed = salt()
    mixed.symbols[0] = "K"
    ase.io.write("in/mixed.cif", mixed)
    shutil.copy(reference, "in/bad.cif")
    arguments = ["in", "--reference", reference, "--output", "out", *relax]
    assert command("screen", *arguments)[0] == 1
    oxide, _, chloride = read_csv("out/screen.csv")
    assert oxide["hull_distance"] == oxide["e_form"]
    assert oxide["note"] == "the reference has no Mg-O compound"
    assert float(chloride["hull_distance"]) == pytest.approx(float(chloride["e_form"]) + 2.5)
    assert (chloride["decomposition"], chloride["note"]) == ("1.000 NaCl", "")
    page = (tmp_path / "out/report.html").read_text()
    assert page.count("data:image/png") == 3
    assert "&lt;b&gt;salt" in page
    assert "bad.cif" in page
    if relax:
        best = next(read_file(tmp_path / "out/relaxed.extxyz")).atoms
        assert best.get_volume() < 0.95 * read_one(tmp_path / "in/MgO.cif").get_volume()
    assert "exists" in command("screen", *arguments)[2]


def test_ordering_takes_any_model_and_any_calculator(command, tmp_path, random_model_path):
    forms = {"fcc": (3.62, 0.0), "bcc": (2.88, 0.04), "sc": (2.4, 0.45)}
    rows = [{"id": k, "atoms": bulk("Cu", k, a), "e_form": e} for k, (a, e) in forms.items()]
    task = [
        "task=ordering",
        "corpus=file",
        f"corpus.path={write_parquet(tmp_path / 'cu.parquet', rows)}",
    ]
    emt = [
        "potential=custom",
        "potential.name=EMT",
        "potential.calculator._target_=ase.calculators.emt.EMT",
    ]
    assert command("evaluate", *task, *emt, "out_dir=emt", "workers=1")[0] == 0
    assert command("evaluate", *task, "out_dir=both", "merge=[emt]", "workers=1")[0] == 0
    board = read_csv("both/leaderboard.csv")
    assert {(line["potential"], line["mode"]) for line in board} == {
        (name, mode) for name in ("eform", "EMT") for mode in ("sp", "hydro", "full")
    }
    assert all(float(line["mean_spearman"]) >= 0.5 for line in board)

    mine = [f"model={random_model_path}", "modes=[sp]", "out_dir=mine", "workers=1"]
    assert command("evaluate", *task, *mine)[0] == 0
    energies = [float(line["energy"]) for line in read_csv("mine/rows.csv")]
    expected = eform.load(random_model_path).predict([row["atoms"] for row in rows])
    assert sorted(energies) == pytest.approx(sorted(expected), abs=1e-4)
