"""Learning forces from DFT frames, from a teacher, and from the base model itself."""

import json
import pickle
from dataclasses import replace

import ase.io
import numpy as np
import pytest
import torch
from ase.build import bulk
from ase.calculators.emt import EMT
from support import read_csv, toy_settings, write_parquet

import eform
from eform.cli.main import run
from eform.data.graph_cache import GraphCache
from eform.data.sources import DataSettings, open_data
from eform.data.table import CrystalTable
from eform.labelling.parents import ParentSettings
from eform.labelling.run import LabelSettings, Potential, label
from eform.network.eform import energy_per_atom, network_inputs
from eform.network.forces import EnergyForcesVirial
from eform.network.graph import CrystalGraph, build_graph
from eform.potential.file import load_model
from eform.potential.predictor import Member
from eform.structure.record import as_crystal
from eform.training.batches.frames import Frames
from eform.training.batches.morse import MorseBatches
from eform.training.batches.stream import FoldData
from eform.training.config.settings import ReplaySettings, SpringSettings, TeacherSettings
from eform.training.eform_network.local import without_cell_mean
from eform.training.losses.errors import frame_errors
from eform.training.run.fold import train_fold
from eform.training.run.monitor import Monitor
from eform.training.run.plan import plan_run

AUTO = SpringSettings(enabled=None, batch_atoms=8, max_atoms=4)


def copper_frames(count):
    rng, frames = np.random.default_rng(0), []
    for seed in range(count):
        atoms = bulk("Cu", a=rng.uniform(3.5, 3.7), cubic=True)
        atoms.rattle(0.08, seed)
        atoms.calc = EMT()
        atoms.get_stress()
        atoms.calc.results["energy"] = atoms.calc.results.pop("free_energy") - 4 * 3.5
        frames.append(atoms)
    return frames


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    path, frames = tmp_path_factory.mktemp("frames") / "copper.extxyz", copper_frames(60)
    for atoms, missing in zip(frames, ["energy", "forces", "stress"] * 4, strict=False):
        del atoms.calc.results[missing]
    ase.io.write(path, frames)
    return path


def force_settings(run_dir, frames, steps, **changes):
    data = DataSettings("file", str(frames), None, frames=True)
    return replace(toy_settings(run_dir, frames, steps, springs=AUTO, **changes), data=data)


def test_frames_with_gaps_teach_forces_and_total_energies(tmp_path, frames):
    metrics = train_fold(force_settings(tmp_path, frames, 80))
    typical = np.nanmean(np.abs(open_data(force_settings("", frames, 1).data).table.forces))
    assert metrics["test"]["force_mae"] < typical / 3
    assert metrics["target"]["scale"] == "total"
    assert read_csv(tmp_path / "fold_0/history.csv")[-1]["val_force_mae"]
    atoms = copper_frames(61)[-1]
    energy, atoms.calc = atoms.get_potential_energy(), eform.Calculator(tmp_path)
    assert atoms.get_potential_energy() == pytest.approx(energy, abs=0.2)


def test_frames_that_share_only_an_energy_are_not_taken_for_learnt(tmp_path):
    """Among thousands of frames of one system, energies recur to the last digit."""
    frames = copper_frames(40)
    old, new = frames[:20], frames[20:]
    for first, second in zip(old, new, strict=True):
        second.calc.results["energy"] = first.calc.results["energy"]
    for name, some in {"old": old, "new": new, "both": frames}.items():
        for index, atoms in enumerate(some):
            atoms.info["group"] = index
        ase.io.write(tmp_path / f"{name}.extxyz", some)
    train_fold(force_settings(tmp_path / "base", tmp_path / "old.extxyz", 1))
    tuning = force_settings(
        tmp_path / "on", tmp_path / "new.extxyz", 1, init_from=f"{tmp_path}/base"
    )
    metrics = train_fold(replace(tuning, data=replace(tuning.data, check_labels=False)))
    assert metrics["test"]["seen_by_init"] == 0 and metrics["validation"]

    learnt = load_model(tmp_path / "base").provenance["training_rows"]
    settings = [f"model={tmp_path}/base", "data.check_labels=false", f"out_dir={tmp_path}/out"]
    assert run("evaluate", ["task=forces", f"data.path={tmp_path}/both.extxyz", *settings]) == 0
    scores = json.loads((tmp_path / "out/metrics.json").read_text())
    assert (scores["learnt"]["frames"], scores["all"]["frames"]) == (learnt, 40 - learnt)
    assert f"has learnt {learnt} of" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_frames_with_forces_alone_are_known_again_in_fine_tuning(tmp_path, frames):
    data = DataSettings("file", str(frames), "none", frames=True, check_labels=False)
    first = replace(force_settings(tmp_path / "a", frames, 1), data=data)
    train_fold(first)
    other_fold = replace(first, run_dir=str(tmp_path / "b"), fold=1, init_from=str(tmp_path / "a"))
    test = train_fold(other_fold)["test"]
    assert test["seen_by_init"] == test["rows"] and "force_mae" not in test


def test_another_network_learns_from_frames_and_lone_pairs(tmp_path, frames):
    settings = force_settings(tmp_path, frames, 100)
    schnet = {"_target_": "schnet", "layers": 1, "width": 16}
    settings = replace(settings, network=schnet, walls=replace(settings.walls, pairs=2, weight=0))
    found = train_fold(settings, asked=())["test"]["force_mae"]
    assert found < np.abs([one.get_forces() for one in copper_frames(10)]).mean() / 2


def test_missing_labels_and_padding_do_not_count_and_hot_frames_count_less():
    nan = np.nan
    arrays = {
        "numbers": np.ones(3, int),
        "weight": np.array([1.0, 1, 0]),
        "batch": np.array([0, 1, 0]),
        "nodes": np.array([1, 1, 0]),
        "label": np.array([nan, 2, 0]),
        "forces": np.array([[100.0] * 3, [0.1] * 3, [0] * 3]),
        "virial": np.full((3, 3, 3), nan),
    }
    graph = CrystalGraph.from_arrays(arrays, torch.float32)
    zeros = [torch.zeros(shape, requires_grad=True) for shape in (3, (3, 3), (3, 3, 3))]
    terms = frame_errors(EnergyForcesVirial(*zeros), graph, hot_force=1.0)
    assert [term.error.item() for term in terms.values()] == pytest.approx(
        [2, 50.05, 0, 0.98], abs=0.01
    )
    assert terms["force"].weighted.item() == pytest.approx((1 + 0.1) / 2, rel=0.01)
    sum(term.weighted for term in terms.values()).backward()
    assert all(one.grad.isfinite().all() for one in zeros)


def test_the_relative_term_sees_a_soft_frame_as_well_as_a_stiff_one():
    arrays = {"numbers": np.ones(2, int), "weight": np.ones(2), "batch": np.arange(2)}
    arrays |= {"nodes": np.ones(2, int), "label": np.zeros(2), "virial": np.zeros((2, 3, 3))}
    graph = CrystalGraph.from_arrays(
        arrays | {"forces": np.outer([0.1, 5], [1] * 3)}, torch.float32
    )
    soft, stiff = (
        frame_errors(EnergyForcesVirial(graph.label, graph.forces * share, graph.virial), graph)
        for share in (torch.tensor([[0.6], [1]]), torch.tensor([[1], [0.6]]))
    )
    assert soft["force"].weighted < stiff["force"].weighted / 40
    assert 0.95 < soft["relative"].weighted / stiff["relative"].weighted < 1


def test_rows_whose_own_forces_are_large_are_not_taught_as_minima(tmp_path):
    frames = copper_frames(10)
    for index, atoms in enumerate(frames):
        atoms.info["e_form"] = 0.0
        atoms.calc.results["forces"] *= index < 7
        atoms.calc.results["stress"] *= 0
    ase.io.write(path := tmp_path / "a.extxyz", frames)
    settings = toy_settings(tmp_path, path, 1, springs=AUTO, fold="all", refit=True)
    morse = MorseBatches(open_data(settings.data).table, np.arange(10), settings.graph, AUTO)
    assert morse.rows.tolist() == [7, 8, 9]


@pytest.mark.parametrize(("rattle", "strain"), [(0, 1), (0.2, 1), (0, 0.92)])
def test_rows_without_forces_are_taken_for_minima_only_if_they_are(tmp_path, rattle, strain):
    rows = []
    for seed, (name, a) in enumerate({"MgO": 4.25, "LiF": 4.07, "NaCl": 5.69, "TiN": 4.25}.items()):
        atoms = bulk(name, "rocksalt", strain * a, cubic=True)
        atoms.rattle(rattle, seed)
        rows.append({"id": name, "atoms": atoms, "e_form": -2.0})
    data = write_parquet(tmp_path / "a.parquet", rows)
    plan = plan_run(toy_settings(tmp_path, data, springs=AUTO, fold="all"))
    assert plan.settings.springs.enabled == ((rattle, strain) == (0, 1))


def test_a_local_network_starts_near_its_base():
    base = load_model("matbench")
    crystals = [
        as_crystal(bulk(metal + anion, "rocksalt", a))
        for metal in ("Li", "Na", "Mg", "Ti")
        for anion, a in (("O", 4.3), ("Cl", 5.4), ("S", 5.2))
    ]
    graph = build_graph(crystals, base.graph)
    local = without_cell_mean(base.network, [graph])
    before, after = (
        energy_per_atom(network(*network_inputs(graph), len(crystals)), graph)
        for network in (base.network, local)
    )
    assert not local.settings.cell_mean
    assert (after - before).abs().mean() < 0.01


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_distant_fragments_add_up_once_the_network_is_local(
    tmp_path, frames, random_model_path, engine
):
    settings = force_settings(tmp_path, frames, 3, init_from=str(random_model_path))
    train_fold(replace(settings, model=replace(settings.model, cell_mean=False)))
    first, second = (bulk(name, "rocksalt", 5.0, cubic=True) for name in ("NaCl", "MgO"))
    second.translate([20, 20, 20])
    for atoms in (first, second):
        atoms.cell = [40, 40, 40]

    def gaps(model):
        crystals = [as_crystal(atoms) for atoms in (first, second, first + second)]
        anything = replace(load_model(model), elements=list(range(1, 95)))
        one, other, both = eform.Predictor(anything, engine=engine).results(crystals, forces=True)
        forces = np.concatenate([one.forces, other.forces])
        return abs((one.value + other.value) / 2 - both.value), np.abs(forces - both.forces).max()

    assert max(gaps(tmp_path)) < 1e-5
    assert min(gaps(random_model_path)) > 1e-3


def test_a_rare_element_gets_its_own_total_energy(tmp_path):
    frames = [bulk("Cu", cubic=True).repeat(2) for _ in range(6)]
    frames[0].symbols[0] = "Ni"
    for atoms in frames:
        atoms.info["REF_energy"] = -100.0 * atoms.numbers.sum()
        atoms.arrays["REF_forces"] = np.zeros((len(atoms), 3))
    ase.io.write(path := tmp_path / "a.extxyz", frames)
    train_fold(force_settings(tmp_path, path, 1, fold="all"))
    assert load_model(tmp_path).reference_energies[28] == pytest.approx(-2800, abs=1e-3)


def test_all_electron_energies_lose_no_digits(tmp_path):
    found = []
    for zero in (0.0, -518_000.0):  # there, float32 moves in steps of 0.03 eV
        frames = copper_frames(30)
        for atoms in frames:
            atoms.calc.results["energy"] += zero * len(atoms)
        ase.io.write(path := tmp_path / f"{-zero:.0f}.extxyz", frames)
        train_fold(force_settings(folder := tmp_path / path.stem, path, 3))
        values = [
            float(row["prediction"]) - zero for row in read_csv(folder / "fold_0/predictions.csv")
        ]
        found.append(
            [*values, *(float(row["train_mae"]) for row in read_csv(folder / "fold_0/history.csv"))]
        )
    assert found[1] == pytest.approx(found[0], abs=1e-3)


def test_a_stress_in_kbar_stops_the_run_before_anything_is_written(tmp_path):
    frames = copper_frames(20)
    for atoms in frames:
        atoms.calc.results["stress"] *= -1602.2
    ase.io.write(path := tmp_path / "kbar.extxyz", frames)
    with pytest.raises(eform.InputError, match=r"data\.stress_unit=kbar.* data\.stress_sign=-1"):
        train_fold(force_settings(tmp_path, path, 1))
    assert not (tmp_path / "fold_0").exists()


def test_scoring_never_uses_tf32(tmp_path, frames, monkeypatch):
    seen, evaluate = set(), Member.evaluate

    def spy(*arguments, **options):
        seen.add(torch.get_float32_matmul_precision())
        return evaluate(*arguments, **options)

    monkeypatch.setattr(Member, "evaluate", spy)
    torch.set_float32_matmul_precision("high")  # as training on a GPU leaves it
    train_fold(force_settings(tmp_path, frames, 1))
    assert seen == {"highest"}


def test_replay_makes_up_crystals_of_the_bases_elements(tmp_path, frames, random_model_path):
    replay = ReplaySettings(True, frames=12, batch_atoms=16)
    train_fold(force_settings(tmp_path, frames, 2, init_from=str(random_model_path), replay=replay))
    assert float(read_csv(tmp_path / "fold_0/history.csv")[0]["replay_force_mae"]) < 1e-3


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """The settings of a run on metals and EMT's frames of fold 0's training rows."""
    folder, rng = tmp_path_factory.mktemp("teacher"), np.random.default_rng(0)
    rows = []
    for index in range(30):
        atoms = bulk(rng.choice(["Cu", "Ni"]), a=rng.uniform(3.5, 3.6), orthorhombic=True)
        atoms.calc = EMT()
        energy = atoms.get_potential_energy() / len(atoms)
        rows.append({"id": f"m{index}", "atoms": atoms, "e_form": energy, "test_fold": index % 5})
    teacher = TeacherSettings(str(folder / "shards"), batch_atoms=16, held_out=0.3)
    data = write_parquet(folder / "metals.parquet", rows)
    settings = toy_settings(folder / "run", data, 8, springs=AUTO, teacher=teacher)
    plan = LabelSettings(0, 3000, 60, 60, 8, 0, {"small": 1.0}, ParentSettings(3, 5, 0.35))
    label(open_data(settings.data), plan, Potential(EMT, {"name": "EMT"}), folder / "shards")
    train_fold(settings)
    return settings


def test_a_teacher_is_validated_and_never_forgotten(taught, tmp_path):
    last = read_csv(f"{taught.run_dir}/fold_0/history.csv")[-1]
    assert float(last["val_mae"]) > 0 and float(last["val_teacher_force_mae"]) > 0
    assert "spring_force_mae" not in last
    base = taught.run_dir
    for name in ("child", "grandchild"):
        metrics = train_fold(toy_settings(tmp_path / name, taught.data.path, 1, init_from=base))
        assert [teacher["name"] for teacher in metrics["training"]["teachers"]] == ["EMT"]
        base = str(tmp_path / name)


def test_shards_of_another_folds_rows_are_refused(taught, tmp_path):
    with pytest.raises(eform.InputError, match="are validation or test rows of fold 1"):
        train_fold(replace(taught, run_dir=str(tmp_path), fold=1))


def test_a_run_with_a_teacher_resumes_exactly(taught, tmp_path, monkeypatch):
    def stop(self, trainer, *rest):
        if trainer.global_step == 5:
            raise RuntimeError("stopped")

    trainer = replace(taught.trainer, checkpoint_minutes=0)
    stopped = replace(taught, run_dir=str(tmp_path), trainer=trainer)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="stopped"):
        patch.setattr(Monitor, "on_train_batch_start", stop)
        train_fold(stopped)
    train_fold(stopped)
    whole, resumed = (f"{one.run_dir}/fold_0/predictions.csv" for one in (taught, stopped))
    assert read_csv(resumed) == read_csv(whole)


def test_a_spawned_loader_gets_the_same_batches_without_the_trainer(taught):
    data = open_data(taught.data)
    graphs = GraphCache(data.folder, taught.graph, taught.symmetry)
    own = Frames(data.table, np.arange(12), np.arange(0), taught.graph, graphs)
    batches = FoldData(own, replace(taught, teacher=TeacherSettings()))
    batches.trainer = lambda: "which cannot be pickled"
    copy = pickle.loads(pickle.dumps(batches))
    assert isinstance(copy.own.table, CrystalTable)
    ours, theirs = (one.batch(3, np.array([1, 4]))["energies"] for one in (batches, copy))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
