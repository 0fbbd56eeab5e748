import csv
import io
import os
from dataclasses import replace
from pathlib import Path

import ase.io
import pytest
from ase import Atoms
from ase.build import bulk, fcc111
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms
from support import (
    FIXTURES,
    ROOT,
    random_crystal,
    random_model,
    read_csv,
    run_eform,
    salt,
    write_parquet,
)

import eform
from eform.cli import arguments
from eform.io.reader import read_one
from eform.io.writer import write_structures
from eform.potential import domain
from eform.potential.file import save_model
from eform.potential.scales import convert
from eform.potential.target import Target
from eform.structure.record import as_crystal

EXAMPLES = ROOT / "examples"


def test_predict_goes_on_past_bad_files_and_keeps_names_as_text(command, tmp_path):
    ase.io.write("=salt,1.cif", salt())
    ase.io.write("radon.vasp", bulk("Rn", "fcc", 6.5))
    ase.io.write("twice.extxyz", salt() + salt()[:1])
    (tmp_path / "empty.cif").touch()
    status, out, err = command("predict", "radon.vasp", "empty.cif", "twice.extxyz", "=salt,1.cif")
    (row,) = csv.DictReader(out.splitlines())
    assert (status, row["source"], row["formula"]) == (1, "'=salt,1.cif", "NaCl")
    assert float(row["e_form"]) == pytest.approx(eform.load().predict(salt())[0], abs=1e-5)
    causes = [
        "radon.vasp: the model never saw Rn",
        "empty.cif: the file is",
        "twice.extxyz: atoms 1",
    ]
    for cause, refusal in zip(causes, err.splitlines()[1:], strict=True):
        assert refusal.startswith(f"error: {cause}")


def test_absurd_cells_cost_only_their_own_rows(command):
    needle = Atoms("Si5", [[0, 0, 0.11 * i] for i in range(5)], cell=[0.11, 0.11, 1e5], pbc=True)
    ase.io.write("all.extxyz", [salt(), needle, salt()])
    status, out, err = command("predict", "all.extxyz")
    sources = [row["source"] for row in csv.DictReader(out.splitlines())]
    assert (status, sources) == (1, ["all.extxyz#1", "all.extxyz#3"])
    assert err.splitlines()[-1].startswith("error: all.extxyz#2: ")


def test_a_carriage_return_in_a_name_starts_no_row(command):
    ase.io.write("salt.vasp", salt())
    Path("salt.vasp").rename("a\r=1+1.vasp")
    rows = list(csv.reader(io.StringIO(command("predict", "a\r=1+1.vasp")[1], newline="")))
    assert [row[0] for row in rows] == ["source", "a\r=1+1.vasp"]


def test_predict_adds_columns_and_changes_the_scale_only_when_asked(command):
    ase.io.write("oxide.cif", oxide := bulk("MgO", "rocksalt", 4.25))
    _, out, err = command("predict", "oxide.cif", "--model=matbench")
    assert (out.splitlines()[0], err) == ("source,formula,e_form", "")
    _, more, err = command("predict", "oxide.cif", "--model=matbench", "--std", "--scale=mp2020")
    (plain,), (row,) = (csv.DictReader(text.splitlines()) for text in (out, more))
    assert list(row) == [*plain, "std", "low", "high", "seen"]
    assert err == "e_form is in eV/atom, on the mp2020 scale\n"
    expected = convert(float(plain["e_form"]), as_crystal(oxide), "mp2019", "mp2020")
    assert float(row["e_form"]) == pytest.approx(expected, abs=2e-6)
    assert float(row["high"]) - expected == pytest.approx(1.645 * float(row["std"]), abs=1e-4)


def test_an_older_model_gives_empty_columns_and_says_why(command):
    ase.io.write("salt.cif", salt())
    model = FIXTURES / "format_1/run"
    status, out, err = command("predict", "salt.cif", "--std", "--model", model)
    assert (status, out.endswith(",,,,\n"), "no calibration" in err) == (0, True, True)


def test_doubts_go_to_stderr_with_their_files(command):
    ase.io.write("slab.vasp", fcc111("Cu", (1, 1, 3), vacuum=7, periodic=True))
    ase.io.write("dense.vasp", bulk("MgO", "rocksalt", 3.0))
    status, out, err = command("predict", "slab.vasp", "dense.vasp", "--model", "matbench")
    assert (status, len(out.splitlines())) == (0, 3)
    assert err.splitlines() == [
        f"warning: slab.vasp: {domain.NOT_BULK}",
        f"warning: dense.vasp: {domain.TOO_DENSE}",
    ]
    ase.io.write("open.vasp", bulk("MgO", "rocksalt", 5.2))
    err = command("relax", "open.vasp", "--model", "matbench")[2]
    assert "warning: open.vasp: it relaxed to another structure" in err


@pytest.mark.parametrize(
    ("arguments", "slow"),
    [
        (["predict"], {"pandas", "pymatgen", "matplotlib", "ase.io", "scipy.optimize"}),
        (["relax"], {"pandas", "pymatgen", "eform.screening.job"}),
        (["screen", "--relax", "--output=out", f"--reference={EXAMPLES}/reference.extxyz"], set()),
    ],
)
def test_a_command_starts_without_the_slow_libraries(tmp_path, arguments, slow):
    timed = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    result = run_eform(*arguments, EXAMPLES / "POSCAR", env=timed, cwd=tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert (result.returncode, "numpy" in imported) == (0, True)
    assert not imported & {*slow, "torch" if eform.load().engine == "native" else "lightning"}


def test_workers_give_the_same_rows_in_the_same_order(command, monkeypatch):
    structures = [random_crystal(seed) for seed in range(20)]
    ase.io.write("many.extxyz", structures)
    monkeypatch.setattr("eform.screening.entries.CHUNK_ATOMS", 1)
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


def test_relax_takes_many_files_and_keeps_their_layout(command, tmp_path):
    for name, a in (("in/a/POSCAR", 4.4), ("in/b/POSCAR", 4.1), ("in/b/oxide.cif", 4.3)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        ase.io.write(name, bulk("MgO", "rocksalt", a))
    (tmp_path / "in/empty.cif").touch()
    status, out, err = command("relax", "in")
    assert (status, out.count(": converged"), err.count("error: in/empty.cif")) == (1, 3, 1)
    ends = [read_one(tmp_path / "relaxed_in" / n) for n in ("a/POSCAR", "b/POSCAR", "b/oxide.cif")]
    assert [end.get_volume() for end in ends] == pytest.approx([ends[0].get_volume()] * 3, 0.01)

    assert "would both be written" in command("relax", "in/a/POSCAR", "in/b/POSCAR")[2]
    assert command("relax", "in/a/POSCAR", "in/b/POSCAR", "--output", "all.extxyz")[0] == 0
    sources = [atoms.info["source"] for atoms in ase.io.read("all.extxyz", ":")]
    assert sources == ["in/a/POSCAR", "in/b/POSCAR"]


def test_the_options_of_relax_reach_the_optimiser(command, saddle_model, tmp_path):
    ase.io.write("POSCAR", start := bulk("Cu", "sc", 2.4))

    def end(*options):
        assert command("relax", "POSCAR", "--force", f"--model={saddle_model}", *options)[0] == 0
        return read_one(tmp_path / "relaxed_POSCAR")

    cubic = end().get_volume()
    assert end("--rattle", 0.05).cell.angles() != pytest.approx([90] * 3, abs=5)
    assert end("--rattle", 0.05, "--fix-symmetry").cell.angles() == pytest.approx([90] * 3)
    assert end("--rattle", 0.05, "--fix-cell").cell.array == pytest.approx(start.cell.array)
    assert end("--pressure", 10).get_volume() < 0.99 * cubic


def test_a_relaxed_file_drops_the_results_of_its_start(command):
    start = bulk("MgO", "rocksalt", 4.4)
    start.info = {"e_form": -9.0, "material_id": "two\nlines\\"}
    start.calc = SinglePointCalculator(start, energy=-9.0, forces=start.positions)
    write_structures(Path("old.extxyz"), [start])
    assert command("relax", "old.extxyz")[0] == 0
    end = ase.io.read("relaxed_old.extxyz")
    assert end.calc is None
    assert end.info == {"material_id": "two\nlines\\", "source": "old.extxyz"}


def test_another_property_has_its_own_name_and_no_relaxation_or_hull(command, tmp_path):
    save_model(replace(random_model(), target=Target("gap", "eV")), tmp_path / "gap.safetensors")
    ase.io.write("salt.cif", salt())
    given = ["salt.cif", "--model", "gap.safetensors"]
    status, out, err = command("predict", *given)
    assert (status, out.splitlines()[0], err) == (0, "source,formula,gap", "gap is in eV\n")
    for name, *more in (["relax"], ["screen", "--output=out"], ["predict", "--scale=total"]):
        status, out, err = command(name, *given, *more)
        assert (status, out, "predicts gap (eV)" in err) == (1, "", True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["gap.safetensors", "salt.cif"]


def test_a_class_is_predicted_as_a_probability(command, tmp_path):
    target = Target("is_metal", "", is_class=True)
    save_model(replace(random_model(), target=target), tmp_path / "metal.safetensors")
    status, _, err = command("predict", str(EXAMPLES / "POSCAR"), "--model=metal.safetensors")
    assert (status, err) == (0, "is_metal is a probability\n")


def test_the_users_network_reaches_the_model():
    parser = arguments.new_parser("predict", "", "")
    assert arguments.model_source(parser.parse_args(["--network=a.Net"])).network == "a.Net"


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
