import json
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import EntryPoint
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from support import FIXTURES, read_csv, salt, toy_rows, toy_settings, write_parquet

import eform
from eform import InputError
from eform.cli.main import run
from eform.data.matbench import TASKS
from eform.data.sources import DataSettings
from eform.network import kinds
from eform.potential.file import read_model
from eform.training.config.settings import ScheduleSettings, SpringSettings
from eform.training.run.fold import train_fold
from eform.training.run.monitor import Monitor

CODE = '''
import torch
from torch import nn


class Net(nn.Module):
    """Messages of one hop.

    Not for the submission.
    """

    cutoff = 4.0

    def __init__(self, width=8):
        super().__init__()
        self.atoms, self.radial = nn.Embedding(30, width), nn.Linear(1, width)
        self.unused = nn.Linear(2, 2)
        self.head = nn.Sequential(nn.BatchNorm1d(width), nn.Dropout(0.1), nn.Linear(width, 1))

    def forward(self, graph):
        assert graph.num_graphs == graph.batch.max() + 1
        source, target = graph.edge_index
        length, atoms = graph.edge_vector.norm(dim=1, keepdim=True), self.atoms(graph.z)
        messages = atoms[source] * self.radial(length).tanh() * (1 - length / 4) ** 2
        return self.head(atoms.index_add(0, target, messages))[:, 0]
'''
RANDOM_HEAD = "noise = torch.rand(width); self.atoms.register_forward_hook(lambda *x: x[2] * noise)"
FILE = ["data=file", "data.path=toy.parquet", "data.check_labels=false"]
OWN = ["network=custom", "network._target_=outside.Net"]


@pytest.fixture(autouse=True)
def a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write_parquet(Path("toy.parquet"), toy_rows(120))
    write_code(CODE)
    yield
    sys.modules.pop("outside", None)


def write_code(code):
    Path("outside.py").write_text(code)
    sys.modules.pop("outside", None)


def settings(run_dir="a", kind="outside.Net", **changes):
    data = DataSettings("file", "toy.parquet", check_labels=False)
    changes = {"network": {"_target_": kind}, "springs": SpringSettings(), **changes}
    return replace(toy_settings(run_dir, "toy.parquet"), data=data, **changes)


def train(chosen):
    return train_fold(chosen, asked=())


@pytest.mark.parametrize("kind", ["outside.Net", "cgcnn", "schnet"])
def test_forces_and_stress_are_the_energys_derivatives(kind):
    train(settings(kind=kind, schedule=ScheduleSettings(2, "steps", 0)))
    network = kinds.find_class(kind) if "." in kind else None
    atoms = salt()[:2]
    atoms.set_cell([[0.1, 2.7, 2.8], [2.9, 0, 2.6], [2.8, 2.75, 0.2]])
    atoms.rattle(0.1, seed=1)
    atoms.calc = eform.Calculator("a/fold_0", dtype="float64", network=network)
    forces, stress = atoms.get_forces(), atoms.get_stress()
    assert np.abs(forces).max() > 1e-5
    assert forces == pytest.approx(calculate_numerical_forces(atoms, 1e-5), abs=1e-7)
    assert stress == pytest.approx(calculate_numerical_stress(atoms, 1e-6), abs=1e-7)
    model = eform.load("a", network=network)
    one, eight = model.predict([atoms, atoms.repeat(2)])
    assert one == pytest.approx(eight, abs=1e-5)
    with pytest.raises(InputError, match="embed needs eform's own network"):
        model.embed([atoms])


def test_it_learns_by_the_default_recipe_and_is_ranked_and_tuned():
    sized = [row | {"e_form": -row["atoms"].get_volume() / 40} for row in toy_rows(120)]
    write_parquet(Path("toy.parquet"), sized)
    short = ["+network.width=16", "schedule.length=30", "optimizer.lr=0.02"]
    assert run("train", [*OWN, *FILE, *short, "run_dir=a"]) == 0
    rows = pd.read_csv("a/fold_0/predictions.csv")
    # The elements say nothing of this label, so it must come from the edges.
    assert (rows.prediction - rows.target).abs().mean() < rows.target.std() / 2
    assert (rows["std"] > 0).all()
    tune = ["init_from=a", "springs.enabled=true", "schedule.length=1", "run_dir=b"]
    assert run("train", [*OWN, *FILE, *tune]) == 0
    tuned = read_model("b")
    assert (tuned.network.settings, tuned.provenance["relaxes"]) == ({"width": 16}, True)
    cells = [salt()[:1] for _ in range(3)]
    for index, atoms in enumerate(cells):
        atoms.set_cell(np.eye(3) * (3.1 + index / 4))
    rows = [{"atoms": atoms, "e_form": 0.1 * index} for index, atoms in enumerate(cells)]
    corpus = ["corpus=file", f"corpus.path={write_parquet(Path('sodium.parquet'), rows)}"]
    ranking = ["task=ordering", "model=b", *corpus, "workers=1", "relax.steps=2"]
    with pytest.raises(SystemExit, match="name that class again"):
        run("evaluate", ranking)
    assert run("evaluate", [*ranking, "network._target_=outside.Net"]) == 0
    found = read_csv("results/ordering/rows.csv")
    assert [(row["potential"], row["status"]) for row in found] == [("Net", "done")] * 9


def test_a_model_file_imports_nothing_and_knows_its_class(monkeypatch):
    train(settings())
    value = eform.load("a", network="outside.Net").predict([salt()])
    write_code(CODE + "\nopen('imported', 'w').close()")
    with pytest.raises(InputError, match=r"'outside\.Net', and a model file imports no code"):
        eform.load("a")
    assert not Path("imported").exists()
    offered = [EntryPoint("mine", "outside:Net", kinds.ENTRY_POINTS)]
    with monkeypatch.context() as patch:
        patch.setattr(kinds, "entry_points", lambda group: offered)
        assert eform.load("a").predict([salt()]) == value
        assert kinds.find_class("mine").cutoff == 4
    write_code(CODE.replace("tanh", "sin"))
    with pytest.raises(InputError, match="does not compute what"):
        eform.load("a", network="outside.Net")
    with pytest.raises(InputError, match="another network_sha256"):
        train(settings())
    write_code(CODE + "# A comment changes nothing.\n")
    assert train(settings())["training"]["network"] == "Messages of one hop."


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cutoff = 4.0", "", "needs a `cutoff`"),
        ("[:, 0]", "", r"one number for each atom.* not \[18, 1\]"),
        ("[:, 0]", "[:, 0] * torch.nan", "returns NaN"),
        ("[:, 0]", "[:, 0] + (0 * atoms[:, 0]).sqrt()", "gradients of outside.Net are NaN"),
        ("[:, 0]", "[:, 0].detach()", "depends on no parameter"),
        ("[:, 0]", "[:, 0] + len(atoms)", "other values in a batch than alone"),
        ("Embedding(30", "Embedding(18", "failed at line 23 of outside.py: IndexError"),
        ("self.unused = nn.Linear(2, 2)", RANDOM_HEAD, "other values once it is saved"),
        ("width=8", "width", "cannot be built"),
        ("import torch\n", "import no_such_thing\n", "cannot be imported .*no_such_thing"),
    ],
)
def test_a_broken_contract_stops_the_run_before_it_trains(old, new, message):
    write_code(CODE.replace(old, new))
    with pytest.raises(InputError, match=message):
        train(settings())
    assert not list(Path().glob("a/fold_0/history.csv"))


def test_a_network_may_change_its_batch_and_return_doubles():
    train(settings("plain"))
    changed = "[:, 0].double() + 0 * graph.z.sub_(1).sum()"
    write_code(
        CODE.replace("self.atoms(graph.z)", "self.atoms(graph.z + 0)").replace("[:, 0]", changed)
    )
    train(settings())
    plain, found = (pd.read_csv(f"{name}/fold_0/predictions.csv") for name in ("plain", "a"))
    pd.testing.assert_frame_equal(plain, found, atol=1e-4)


def test_forces_are_zero_only_if_the_network_ignores_the_geometry():
    def forces(name, vector):
        write_code(CODE.replace("graph.edge_vector", vector))
        train(settings(name, schedule=ScheduleSettings(2, "steps", 0)))
        return eform.Calculator(name, network="outside.Net").get_forces(salt())

    assert not forces("blind", "torch.ones(len(source), 3)").any()
    with pytest.raises(InputError, match="gives no forces"):
        forces("detached", "graph.edge_vector.detach()")


def test_fine_tuning_takes_the_recipe_of_the_starting_models_network():
    train(settings(kind="schnet", schedule=ScheduleSettings(1, "steps", 0)))
    short = ["schedule.length=1", "schedule.unit=steps"]
    assert run("train", [*FILE, *short, "init_from=a", "run_dir=b"]) == 0
    assert "name: adamw" in Path("b/fold_0/config.yaml").read_text()


@pytest.mark.parametrize("setting", ["model.width=8", "priors=true", "trainer.engine=native"])
def test_what_needs_eforms_network_says_so(setting):
    with pytest.raises(SystemExit, match="needs eform's own network, and this is schnet"):
        run("train", ["network=schnet", *FILE, setting])


def test_a_stopped_run_with_dropout_resumes_to_the_same_result(monkeypatch):
    whole = settings("whole")
    whole = replace(whole, trainer=replace(whole.trainer, checkpoint_minutes=0))
    train(whole)

    def stop(self, trainer, *rest):
        if trainer.global_step == 5:
            raise RuntimeError("stopped")

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="stopped"):
        patch.setattr(Monitor, "on_train_batch_start", stop)
        train(replace(whole, run_dir="a"))
    train(replace(whole, run_dir="a"))
    assert read_csv("a/fold_0/predictions.csv") == read_csv("whole/fold_0/predictions.csv")


@pytest.mark.parametrize(
    ("fixture", "command"),
    [
        ("format_2/task_run", "model.blocks=1 model.width=8 model.edge_width=8"),
        ("format_3/cgcnn_run", "network=cgcnn network.width=4 network.layers=1"),
    ],
)
def test_a_stored_run_of_a_task_goes_on_with_its_own_recipe(fixture, command):
    """The first began when every task had the default recipe."""
    before = pd.read_csv(shutil.copytree(FIXTURES / fixture, "a") + "/fold_0/predictions.csv")
    data = [f"data.path={FIXTURES}/format_1/toy.parquet", "data=file", "data.task=phonons"]
    steps = ["schedule.length=4", "schedule.unit=steps"]
    assert run("train", [*data, *steps, *command.split(), "run_dir=a"]) == 0
    pd.testing.assert_frame_equal(pd.read_csv("a/fold_0/predictions.csv"), before, atol=1e-4)


def test_two_ranks_train_it_though_it_has_unused_weights():
    ranks = ["trainer.devices=2", "trainer.accelerator=cpu", "trainer.threads=1"]
    assert run("train", [*OWN, *FILE, *ranks, "schedule.length=2", "run_dir=a"]) == 0
    # 87 training rows make five batches an epoch, and each step takes two.
    assert read_csv("a/fold_0/history.csv")[-1]["steps"] == "5"


def test_its_submission_describes_it_and_repeats_it(monkeypatch):
    task, rows = TASKS["jdft2d"], toy_rows(636)
    for index, row in enumerate(rows):
        row["id"] = task.id(index)
        del row["test_fold"]
    write_parquet(Path("toy.parquet"), rows)
    short = ["data.task=jdft2d", "schedule.length=1", "schedule.unit=steps", "+network.width=4"]
    assert run("train", ["-m", "fold=0,1,2,3,4", *OWN, *FILE, *short, "run_dir=a"]) == 0
    assert run("evaluate", ["run_dir=a"]) == 0
    folder = Path("a/submission/matbench_v0.1_Net")
    info = json.loads((folder / "info.json").read_text())
    assert info["algorithm_long"].startswith("Messages of one hop. Each fold's model is trained")
    assert "AdamW" in info["algorithm_long"]
    assert (folder / "outside.py").read_text() == CODE
    commands = []
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "run", lambda command, check: commands.append(command[4:]))
        runpy.run_path(str(folder / "reproduce.py"))
    assert run("train", [*commands[0], *FILE]) == 0
    again = read_csv("runs/submission/fold_0/predictions.csv")
    assert again == read_csv("a/fold_0/predictions.csv")
