"""`evaluate.py task=forces`."""

import json

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from support import FIXTURES

import eform
from eform.cli.main import run
from eform.evaluation.forces import FORMAT
from eform.potential.scales import convert
from eform.storage import read_record
from eform.structure.record import as_crystal
from eform.training.run.folder import flatten

EMT_POTENTIAL = [
    "potential=custom",
    "potential.name=EMT",
    "potential.calculator._target_=ase.calculators.emt.EMT",
]


def frame(metal, group, energy=0.0, forces=0.0, stress=0.0):
    """EMT's labels, off by these amounts; None leaves one out."""
    atoms = bulk(metal, "fcc", 3.7, cubic=True)
    atoms.rattle(0.05)
    exact = EMT() if metal != "Fe" else None
    labels = {"energy": 4 * energy, "forces": forces, "stress": stress}
    results = {
        name: exact.get_property(name, atoms) + error if exact else None
        for name, error in labels.items()
        if error is not None
    }
    atoms.calc = SinglePointCalculator(atoms, **(results if exact else {"energy": 0.0}))
    atoms.info["group"] = group
    return atoms


def evaluate(folder, frames, *overrides):
    ase.io.write(folder / "frames.extxyz", frames)
    paths = [f"data.path={folder / 'frames.extxyz'}", f"out_dir={folder / 'out'}"]
    assert run("evaluate", ["task=forces", *paths, *overrides]) == 0
    return json.loads((folder / "out" / "metrics.json").read_text())


def test_known_errors_by_group_with_missing_labels_and_a_failure(tmp_path, capsys):
    frames = [
        frame("Cu", "cold", energy=1.0, forces=0.1, stress=0.01),
        frame("Cu", "cold", energy=1.02, forces=-0.1, stress=None),
        frame("Ni", "<b>hot</b>", energy=-2.0, forces=0.7, stress=None),
        frame("Ni", "<b>hot</b>", energy=-2.0, forces=None, stress=None),
        frame("Fe", "cold"),
    ]
    metrics = evaluate(tmp_path, frames, *EMT_POTENTIAL)
    scores = metrics["all"]
    assert (scores["frames"], scores["failed"]) == (5, 1)
    assert scores["energy"]["mae"] == pytest.approx(6.02 / 4)
    assert scores["shifted_energy"]["mae"] == pytest.approx(0.005)
    forces = {"frames": 3, "mae": 0.3, "rmse": 0.17**0.5, "max_error": 0.7, "median_mae": 0.1}
    assert scores["forces"] == pytest.approx(forces, abs=1e-6)
    assert scores["stress"]["mae"] == pytest.approx(0.01, abs=1e-6)
    assert metrics["groups"]["cold"]["forces"]["mae"] == pytest.approx(0.1, abs=1e-6)
    assert metrics["groups"]["<b>hot</b>"]["stress"] is None
    assert [failure["id"] for failure in metrics["failures"]] == ["5"]
    assert "1 frames failed" in capsys.readouterr().out
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;hot" in page and "<b>hot" not in page


def test_a_models_energies_are_put_on_the_files_scale(tmp_path):
    atoms = bulk("Cu")
    formation = eform.load("matbench").predict([atoms])[0]
    total = convert(formation, as_crystal(atoms), "mp2019", "total")
    atoms.calc = SinglePointCalculator(atoms, energy=total + 0.01)
    scores = evaluate(tmp_path, [atoms], "model=matbench")["all"]
    assert total < -3 and scores["energy"]["mae"] == pytest.approx(0.01, abs=1e-5)
    assert scores["shifted_energy"] is None and scores["forces"] is None


def test_a_formation_energy_is_per_atom_as_in_training(tmp_path):
    atoms = bulk("NaCl", "rocksalt", 5.69)
    atoms.info["e_form"] = eform.load("matbench").predict([atoms])[0] + 0.01
    scores = evaluate(tmp_path, [atoms], "model=matbench", "data.label=e_form")["all"]
    assert scores["energy"]["mae"] == pytest.approx(0.01, abs=1e-5)


def test_the_stored_metrics_of_format_1_keep_their_keys_and_meanings(tmp_path):
    folder = FIXTURES / "format_1" / "forces"
    stored = flatten(read_record(folder / "metrics.json", FORMAT))
    again = flatten(evaluate(tmp_path, ase.io.read(folder / "frames.extxyz", ":"), *EMT_POTENTIAL))
    assert [one["id"] for one in stored.pop("failures")] == [one["id"] for one in again["failures"]]
    assert {key: again[key] for key in stored} == pytest.approx(stored, abs=1e-6)


def test_stress_in_kbar_is_never_scored_as_if_it_were_in_ev(tmp_path):
    frames = [bulk("Cu", "fcc", 3.5, cubic=True) for _ in range(6)]
    for seed, atoms in enumerate(frames):
        strain = np.random.default_rng(seed).normal(0, 0.02, (3, 3))
        atoms.set_cell(atoms.cell @ (np.eye(3) + strain + strain.T), scale_atoms=True)
        atoms.calc = SinglePointCalculator(atoms, stress=EMT().get_stress(atoms) * 1602.177)
    with pytest.raises(SystemExit, match="stress_unit"):
        evaluate(tmp_path, frames, *EMT_POTENTIAL)
    scores = evaluate(tmp_path, frames, *EMT_POTENTIAL, "data.stress_unit=kbar")["all"]
    assert scores["stress"]["mae"] < 1e-6


@pytest.mark.parametrize(
    ("metal", "override", "message"),
    [
        ("Fe", "device=cpu", "failed on every frame"),
        ("Cu", "data.forces=dft_forces", "no frame has 'dft_forces'"),
        ("Cu", "data.path=absent.extxyz", "does not exist"),
        ("Cu", "model=matbench", "model= is for potential=eform"),
    ],
)
def test_bad_input(tmp_path, metal, override, message):
    with pytest.raises(SystemExit, match=message):
        evaluate(tmp_path, [frame(metal, "a")], *EMT_POTENTIAL, override)


def test_a_runs_own_scores_are_not_overwritten(tmp_path):
    (tmp_path / "out" / "fold_0").mkdir(parents=True)
    with pytest.raises(SystemExit, match="holds a training run"):
        evaluate(tmp_path, [frame("Cu", "a")], *EMT_POTENTIAL)
