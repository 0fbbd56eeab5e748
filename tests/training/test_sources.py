"""Several sources of labels in one run, and total energies from formation energies."""

from dataclasses import replace

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from support import FIXTURES, read_csv, toy_settings, write_parquet

import eform
from eform.cli.main import run
from eform.cli.train import summary
from eform.data.sources import DataSettings, open_data
from eform.data.table import CrystalTable
from eform.labelling import shards
from eform.potential.file import read_model
from eform.potential.scales import convert
from eform.potential.seen import was_seen
from eform.structure.record import as_crystal
from eform.training.batches.energies import on_scale, scale_shifts
from eform.training.batches.frames import FrameBatches
from eform.training.calibration import recalibration
from eform.training.config.settings import SourceSettings, SpringSettings, TeacherSettings
from eform.training.run.fold import train_fold
from eform.training.run.monitor import Monitor
from eform.training.run.plan import plan_run
from eform.training.run.start import prepare

LABELS = FIXTURES / "format_1/labels"


def metals(path, symbols, zeros, seed, count=60):
    """EMT frames in pairs that share an `id`, with `zeros` eV added for each atom."""
    rng, frames = np.random.default_rng(seed), []
    for index in range(count):
        atoms = bulk("Cu", a=rng.uniform(3.55, 3.7), cubic=True)
        atoms.symbols = rng.choice(symbols, 4)
        atoms.rattle(0.05, rng=rng)
        atoms.calc, atoms.info["id"] = EMT(), f"{seed}-{index // 2}"
        atoms.get_stress()
        energy = atoms.calc.results.pop("free_energy")
        atoms.calc.results["energy"] = energy + sum(zeros.get(one, 0) for one in atoms.symbols)
        frames.append(atoms)
    ase.io.write(path, frames)
    return str(path)


def with_source(folder, symbols, zeros, steps, **options):
    path = metals(folder / "own.extxyz", ["Cu", "Ni"], {}, 0)
    options = {"data": {"group": "id"}, "batch_atoms": 32, "held_out": 0.3} | options
    source = SourceSettings(metals(folder / "more.extxyz", symbols, zeros, 1), **options)
    settings = toy_settings(folder / "run", path, steps, springs=SpringSettings(), fold="all")
    data = DataSettings("file", path, None, frames=True, group="id")
    return replace(settings, data=data, sources={"more": source})


@pytest.mark.parametrize("zeros", [{"Cu": 0.3, "Ni": -0.2}, {"Cu": -45_000.0, "Ni": -41_000.0}])
def test_a_source_keeps_its_own_zero_and_is_validated_apart(tmp_path, zeros):
    metrics = train_fold(with_source(tmp_path, ["Cu", "Ni"], zeros, 100))
    found = metrics["sources"]["more"]
    assert found["zero"] == pytest.approx(zeros, abs=0.03)
    assert (found["frames"], found["held_out"]) == (42, 18)
    assert max(found["mae"], metrics["validation"]["mae"]) < 0.03
    assert "more: 18 held-out frames, MAE" in summary(metrics)
    assert [one["name"] for one in metrics["training"]["sources"]] == ["more.extxyz"]
    # The data set's own 6 validation rows would be too few for error bars.
    assert read_model(tmp_path / "run").calibration["rows"].tolist() == [6 + 18]


def test_frames_of_one_id_stay_together(tmp_path):
    frames = prepare(plan_run(with_source(tmp_path, ["Cu"], {}, 1))).sources["more"]
    assert set(frames.held_out // 2).isdisjoint(frames.train // 2) and len(frames.held_out)


def test_a_source_brings_an_element_that_the_base_and_the_data_lack(tmp_path):
    settings = with_source(tmp_path, ["Cu", "Ni", "Pd"], {"Pd": -2.0}, 60)
    train_fold(replace(settings, sources={}, run_dir=str(tmp_path / "base")))
    metrics = train_fold(replace(settings, init_from=str(tmp_path / "base")))
    assert eform.load(tmp_path / "run").elements == ["Ni", "Cu", "Pd"]
    assert metrics["sources"]["more"]["zero"]["Pd"] == 0
    assert metrics["sources"]["more"]["mae"] < 0.15  # 0.7 if its energy were taken for zero


def test_every_sources_crystals_count_as_seen_and_as_within_the_domain(tmp_path):
    settings = with_source(tmp_path, ["Pd"], {}, 1)
    roomy = [bulk("Pd", "bcc", a) for a in np.linspace(4.0, 4.1, 12)]
    for atoms in roomy:
        atoms.calc = EMT()
        atoms.get_stress()
    ase.io.write(path := tmp_path / "roomy.extxyz", roomy)
    source = SourceSettings(str(path), {"group": "none", "check_labels": False})
    train_fold(replace(settings, sources={**settings.sources, "roomy": source}))
    model = eform.load(tmp_path / "run")
    assert "Pd-229-1" in model.model.provenance["seen"]
    assert not any(model.notes(as_crystal(one)) for one in (roomy[5], bulk("Pd", a=3.65)))


def test_a_source_of_forces_alone_needs_no_zero(tmp_path):
    settings = with_source(tmp_path, ["Cu", "Ni"], {}, 2, data={"label": "none", "group": "id"})
    found = train_fold(settings)["sources"]["more"]
    assert found["zero"] == {"Ni": 0, "Cu": 0} and "mae" not in found and found["force_mae"] > 0


def test_an_element_that_only_another_code_has_is_refused(tmp_path):
    settings = with_source(tmp_path, ["Cu", "Pd"], {"Cu": -900.0, "Pd": -700.0}, 1)
    with pytest.raises(eform.InputError, match=r"another energy zero .* has no Pd"):
        train_fold(settings)


def test_a_wrong_sign_in_a_source_names_that_sources_setting(tmp_path):
    settings = with_source(tmp_path, ["Cu"], {}, 1, data={"forces_sign": -1, "group": "id"})
    with pytest.raises(eform.InputError, match=r"\+sources\.more\.data\.forces_sign=1"):
        train_fold(settings)


def test_a_run_with_a_source_resumes_exactly_and_only_on_the_same_frames(tmp_path, monkeypatch):
    def stop(self, trainer, *rest):
        if trainer.global_step == 4:
            raise RuntimeError("stopped")

    whole = with_source(tmp_path, ["Cu", "Ni"], {"Cu": 0.3}, 8, relative_weight=0.05)
    trainer = replace(whole.trainer, checkpoint_minutes=0)
    stopped = replace(whole, run_dir=str(tmp_path / "stopped"), trainer=trainer)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="stopped"):
        patch.setattr(Monitor, "on_train_batch_start", stop)
        train_fold(stopped)
    assert train_fold(stopped)["sources"] == train_fold(whole)["sources"]
    metals(tmp_path / "more.extxyz", ["Cu"], {}, 2)
    with pytest.raises(eform.InputError, match="sources_sha256"):
        train_fold(stopped)


def test_formation_energies_are_learnt_as_total_ones_and_scored_as_given(tmp_path):
    rows = [
        {"id": f"{name}{a}", "atoms": bulk(name, "rocksalt", a), "e_form": e_form}
        for name, e_form in (("MgO", -3.06), ("NiO", -0.93), ("CaO", -3.31))
        for a in np.linspace(4.3, 4.4, 10)
    ]
    path = write_parquet(tmp_path / "oxides.parquet", rows)
    settings = toy_settings(tmp_path, path, 1, learn_scale="mixed", springs=SpringSettings())
    with pytest.raises(eform.InputError, match=r"unstated scale.*set data\.scale"):
        train_fold(settings)
    settings = replace(settings, data=replace(settings.data, scale="mp2019"))
    metrics = train_fold(replace(settings, optimizer=replace(settings.optimizer, lr=1e-9)))
    assert metrics["test"]["mae"] < 0.01 and metrics["target"]["scale"] == "mp2019"
    assert {float(row["target"]) for row in read_csv(tmp_path / "fold_0/predictions.csv")} <= {
        *(-3.06, -0.93, -3.31)
    }
    oxide, model = rows[0]["atoms"], eform.load(tmp_path)
    oxide.calc = eform.Calculator(tmp_path)
    assert oxide.get_potential_energy() / 2 == pytest.approx(-5.98, abs=0.05)  # mp-1265
    expected = convert(-3.06, as_crystal(oxide), "mp2019", "mp2020")
    assert model.predict(oxide) == pytest.approx(expected, abs=0.01)


def test_a_network_learns_no_cost_of_hubbards_u(tmp_path):
    """It would have to put that into the bonds of oxygen, which then would not bind to nickel."""
    metal, oxide = bulk("Ni", cubic=True), bulk("NiO", "rocksalt", 4.2)
    between = metal + Atoms("O", [[1.76] * 3])
    for atoms, energy in ((metal, -5.78), (oxide, -5.0), (between, -3.0)):
        atoms.calc = SinglePointCalculator(
            atoms, energy=energy * len(atoms), forces=atoms.positions
        )
    ase.io.write(frames := tmp_path / "frames.extxyz", [metal, oxide, between])
    labels = ((metal, 0.0), (oxide, -1.2), (between, 1.15))
    rows = [{"id": str(one.symbols), "atoms": one, "e_form": value} for one, value in labels]
    sources = {
        scale: SourceSettings(path=str(frames), data={"scale": scale, "check_labels": False})
        for scale in ("total", "own")
    }
    path = write_parquet(tmp_path / "a.parquet", rows)
    settings = toy_settings(tmp_path, path, 1, learn_scale="mixed", fold="all", sources=sources)
    start = prepare(plan_run(replace(settings, data=replace(settings.data, scale="mp2020"))))
    expected = [-5.7801, -1.2 + (-5.7801 - 4.9480 + 0.687) / 2]
    assert start.own.table.labels[start.own.train] == pytest.approx(expected, abs=1e-4)
    with_u, without = (
        start.sources[name].table.labels[start.sources[name].train] for name in sources
    )
    zero = start.zeros["total"]
    assert np.add(with_u, [zero[28], zero[[8, 28]].mean()]) == pytest.approx(
        [-5.78, -5.0 - 2.541 / 2]
    )
    assert len(without) == 3


def test_a_run_measures_what_relaxing_adds_on_the_scale_that_it_learns(tmp_path, monkeypatch):
    monkeypatch.setattr(recalibration, "FEW_RELAXED_ROWS", 1)
    rows = [
        {"id": str(a), "atoms": bulk("MgO", "rocksalt", a), "e_form": -3.06}
        for a in np.linspace(4.245, 4.255, 100)
    ]
    path = write_parquet(tmp_path / "a.parquet", rows)
    options = {"learn_scale": "mixed", "measure_relaxing": True, "fold": "all"}
    settings = toy_settings(tmp_path, path, 1, init_from="universal", **options)
    settings = replace(settings, data=replace(settings.data, scale="mp2019"))
    train_fold(replace(settings, optimizer=replace(settings.optimizer, lr=1e-9)))
    assert read_model(tmp_path).calibration["relaxing_std"] < 0.01


def test_the_gases_that_2019_set_to_zero_have_no_total_energy(tmp_path):
    rows = [{"id": one, "atoms": bulk(one, "fcc", 4.0), "e_form": 0.0} for one in ("N", "Al")]
    data = open_data(
        DataSettings("file", str(write_parquet(tmp_path / "a.parquet", rows)), scale="mp2019")
    )
    nitrogen, aluminium = on_scale(data, scale_shifts(data, "total")).labels
    assert np.isnan(nitrogen) and aluminium == pytest.approx(-3.75, abs=0.02)


def test_repeats_set_how_often_a_teachers_frames_are_due(tmp_path):
    def epoch(repeats):
        teacher = TeacherSettings(str(LABELS), held_out=0, repeats=repeats)
        settings = toy_settings(tmp_path, LABELS / "alloys.parquet", teacher=teacher)
        frames = prepare(plan_run(settings)).sources["teacher"]
        rows = FrameBatches(frames, 10**6, [0]).rows(0)
        return [str(name).split("-")[-1] for name in frames.table.ids[rows]]

    plain, changed = epoch({}), epoch({"labels": 3, "labels/rest": 0})
    assert "rest" in plain
    assert sorted(changed) == sorted(3 * [kind for kind in plain if kind != "rest"])
    for path_or_slip in ("format_1/labels", "labels/rset", "label"):
        with pytest.raises(eform.InputError, match=rf"{path_or_slip} matches no frame.*\(labels\)"):
            epoch({path_or_slip: 3})


def test_a_teachers_relaxed_crystals_count_as_seen(tmp_path):
    teacher = TeacherSettings(str(LABELS), held_out=0)
    settings = toy_settings(tmp_path, LABELS / "alloys.parquet", teacher=teacher)
    train_fold(settings)
    table = prepare(plan_run(settings)).sources["teacher"].table
    seen = {"settled": [], "hot": []}
    for row, name in enumerate(table.ids):
        if (kind := name.split("-")[-1]) in seen:
            seen[kind].append(was_seen(table.crystal(row), [read_model(tmp_path).calibration]))
    assert seen["settled"] and all(seen["settled"])
    assert not all(seen["hot"])


def test_shards_read_by_workers_give_the_same_table(monkeypatch):
    table = open_data(DataSettings(source="file", path=str(LABELS / "alloys.parquet"))).table
    arguments = [LABELS], table, np.arange(len(table))
    expected = CrystalTable.from_rows(shards.anchored_rows(*arguments))
    monkeypatch.setattr(shards, "SHARDS_WORTH_WORKERS", 0)
    np.testing.assert_equal(vars(shards.anchored_table(*arguments, table.labels)), vars(expected))


def test_the_universal_recipe_is_one_command(tmp_path, random_model_path):
    more = metals(tmp_path / "more.extxyz", ["Cu", "Ni"], {"Cu": -4.1, "Ni": -5.8}, 1)
    command = ["experiment=universal", "data=file", f"data.path={LABELS}/alloys.parquet"]
    command += [
        "data.scale=mp2019",
        "data.check_labels=false",
        f"teacher.shards={LABELS}",
        f"sources.dft.path={more}",
    ]
    command += [f"init_from={random_model_path}", "schedule.length=3", f"run_dir={tmp_path}"]
    assert run("train", [*command, "teacher.batch_atoms=32", "trainer.validations=1"]) == 0
    model, last = read_model(tmp_path), read_csv(tmp_path / "fold_0/history.csv")[-1]
    assert (model.target.scale, model.default_scale) == ("mixed", "mp2020")
    assert model.provenance["forces_from"] == ["teacher", "sources"]
    assert float(last["teacher_energy_mae"]) < 1
    assert float(last["teacher_relative_mae"]) > 0 and float(last["val_dft_force_mae"]) > 0


def test_a_source_of_forces_alone_leaves_a_new_elements_zero_to_one_with_energies(tmp_path):
    settings = with_source(tmp_path, ["Cu", "Ni", "Pd"], {"Pd": -2.0}, 1)
    forces = replace(settings.sources["more"], data={"label": "none", "group": "id"})
    start = prepare(plan_run(replace(settings, sources={"first": forces, **settings.sources})))
    assert start.free_zeros["more"] == [28, 29]
    assert start.model.network.offsets[46].item() == pytest.approx(-2.0, abs=0.3)


def test_a_stated_zero_is_not_learnt_and_puts_a_new_element_on_the_data_sets_scale(tmp_path):
    zeros = {"Cu": -900.0, "Pd": -700.0}
    settings = with_source(tmp_path, ["Cu", "Pd"], zeros, 60, zero={"Pd": -700.0})
    found = train_fold(settings)["sources"]["more"]["zero"]
    assert found["Pd"] == -700 and found["Cu"] == pytest.approx(-900, abs=0.3)
    atoms = bulk("Pd", a=3.65, cubic=True)
    energy = eform.Calculator(tmp_path / "run").get_potential_energy(atoms)
    assert energy / 4 == pytest.approx(EMT().get_potential_energy(atoms) / 4, abs=0.15)
    with pytest.raises(eform.InputError, match="PD: no element"):
        SourceSettings(zero={"PD": 0.0})
