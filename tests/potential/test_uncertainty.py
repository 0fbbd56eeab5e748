import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
from ase.build import bulk
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import FIXTURES, random_crystal, random_model, salt, toy_rows

import eform
from eform.cli.main import run
from eform.data.folds import Split, split_rows
from eform.data.table import CrystalTable, Row
from eform.potential.error_model import describe, fit_error_model
from eform.potential.file import load_model, save_model
from eform.potential.named import NAMED
from eform.potential.seen import structure_key
from eform.potential.target import Target
from eform.potential.uncertainty import STUDENT_SCALE, interval, probability_within
from eform.structure.record import as_crystal
from eform.training.calibration import recalibration
from eform.training.calibration.fit import calibrate


@given(st.floats(0.01, 0.999), st.floats(-1, 1), st.floats(1e-3, 1))
def test_intervals_and_probabilities_are_those_of_students_t(level, value, std):
    errors = stats.t(4, value, STUDENT_SCALE * std)
    assert interval(value, std, level) == pytest.approx(errors.interval(level), abs=1e-6)
    assert probability_within(value, std, 0.05) == pytest.approx(errors.cdf(0.05), abs=1e-9)
    assert interval(value, std)[1] == pytest.approx(value + 1.645 * std, abs=1e-3)


def test_the_error_model_finds_where_errors_are_large():
    rng = np.random.default_rng(0)
    features, numbers, energies = rng.normal(size=(2000, 4)), np.array([8]), np.zeros(1)
    sizes = 0.02 * np.exp(features[:, 0] / 2)
    described = np.array([describe(numbers, energies, one) for one in features])
    model, held_out = fit_error_model(described, rng.laplace(scale=sizes), np.arange(2000) % 5)
    assert np.corrcoef(np.log(held_out), np.log(sizes))[0, 1] > 0.95
    assert model.std(numbers, energies, np.zeros(4)) == pytest.approx(0.02, rel=0.15)


@pytest.fixture(scope="module")
def noisy():
    """Rock salts whose labels are the random model's, with ten times the noise in the oxides."""
    rng, structures = np.random.default_rng(0), [row["atoms"] for row in toy_rows(1000)]
    values = eform.Predictor(random_model()).predict(structures)
    noise = rng.laplace(scale=[0.1 if "O" in atoms.symbols else 0.01 for atoms in structures])
    rows = zip(map(str, range(1000)), map(as_crystal, structures), values + noise, strict=True)
    return CrystalTable.from_rows(Row(*row) for row in rows)


SPLIT = Split(np.arange(20), np.arange(20, 500), np.arange(500, 1000))


@pytest.fixture(scope="module")
def calibrated(noisy):
    return replace(random_model(), calibration=calibrate(random_model(), noisy, SPLIT))


def test_stored_error_bars_cover_new_rows_and_tell_sure_from_unsure(noisy, calibrated, tmp_path):
    save_model(calibrated, tmp_path / "model")
    crystals = [noisy.crystal(row) for row in SPLIT.test]
    found = eform.load(tmp_path / "model").evaluate(crystals)
    values, stds = np.transpose([(one.value, one.std) for one in found])
    low, high = interval(values, stds)
    labels, oxide = noisy.labels[SPLIT.test], np.array([8 in one.numbers for one in crystals])
    assert 0.85 < ((low <= labels) & (labels <= high)).mean() < 0.95
    assert stds[oxide].mean() > 3 * stds[~oxide].mean()


def test_metals_with_no_error_do_not_distort_the_error_bars_of_the_other_gaps(noisy):
    crystals = [noisy.crystal(row) for row in range(1000)]
    model = replace(random_model(), target=Target("gap", "eV", "mean"))
    raw = eform.Predictor(model).predict(crystals)
    model = replace(model, target=replace(model.target, shift=-float(np.median(raw)), floor=0.0))
    values = eform.Predictor(model).predict(crystals)
    noise = np.random.default_rng(0).laplace(scale=0.01, size=1000) * (values > 0)
    model.calibration = calibrate(model, replace(noisy, labels=values + noise), SPLIT)
    stds = np.array([one.std for one in eform.Predictor(model).evaluate(crystals)])
    assert stds[values > 0] == pytest.approx(0.01 * math.log(10) / 1.645, rel=0.6)


def test_calibration_reads_no_label_but_those_of_the_validation_rows(noisy, calibrated):
    labels = np.where(np.isin(np.arange(1000), SPLIT.validation), noisy.labels, 7.0)
    again = calibrate(random_model(), replace(noisy, labels=labels), SPLIT)
    assert all(
        np.array_equal(again[k], v, equal_nan=True) for k, v in calibrated.calibration.items()
    )


def test_an_ensemble_adds_its_spread(calibrated, tmp_path):
    save_model(calibrated, tmp_path / "first")
    shifted = load_model(tmp_path / "first")
    shifted.network.offsets.data += 0.2
    save_model(shifted, tmp_path / "second")
    paths, crystals = [tmp_path / "first", tmp_path / "second"], [as_crystal(salt())]
    stds = [eform.load(one).evaluate(crystals)[0].std for one in (*paths, paths)]
    assert stds[2] ** 2 == pytest.approx((stds[0] ** 2 + stds[1] ** 2) / 2 + 0.02, rel=1e-3)


def test_too_few_rows_give_no_error_bars_but_still_a_record(noisy):
    few = calibrate(random_model(), noisy, replace(SPLIT, validation=SPLIT.validation[:5]))
    predictor = eform.Predictor(replace(random_model(), calibration=few))
    assert "too few validation rows" in predictor.why_no_std
    assert math.isnan(predictor.evaluate([noisy.crystal(0)])[0].std)
    assert predictor.seen(noisy.crystal(0)) is True


def test_seen_means_formula_space_group_and_size_and_outlives_fine_tuning(calibrated):
    caesium_chloride = as_crystal(bulk("NaCl", "cesiumchloride", 3.5))
    nudged = salt().repeat((2, 1, 1))
    nudged.rattle(0.002, seed=0)
    predictor = eform.Predictor(calibrated)
    assert predictor.seen(as_crystal(nudged)) is True
    assert predictor.seen(caesium_chloride) is False
    table = CrystalTable.from_rows([Row("new", caesium_chloride, -1.9)])
    tuned = calibrate(calibrated, table, split_rows(table.test_fold, "all", 0))
    predictor = eform.Predictor(replace(calibrated, calibration=tuned))
    assert predictor.seen(caesium_chloride) and predictor.seen(as_crystal(nudged))
    assert predictor.why_no_std


@pytest.mark.parametrize("seed", range(5))
def test_neither_a_key_nor_an_error_bar_depends_on_the_cell(seed):
    atoms = random_crystal(seed)
    other = atoms.repeat((1, 2, 1))[::-1]
    other.rotate(40, (1, 2, 3), rotate_cell=True)
    crystals = [as_crystal(atoms), as_crystal(other)]
    assert structure_key(crystals[0]) == structure_key(crystals[1])
    first, second = eform.load("matbench").evaluate(crystals)
    assert first.std == pytest.approx(second.std, rel=1e-3)


def test_matbench_has_a_calibration_and_its_oldest_files_have_none(oldest_models):
    calculator = eform.Calculator("matbench")
    calculator.get_potential_energy(salt())
    assert 0.002 < calculator.results["std"] < 0.05
    assert calculator.results["energy_std"] == pytest.approx(8 * calculator.results["std"])
    assert calculator.predictor.relaxed_std(0.01) > 0.011
    assert calculator.predictor.seen(as_crystal(bulk("MgO", "rocksalt", 4.25))) is True
    assert calculator.predictor.seen(as_crystal(random_crystal(1))) is False
    older = eform.load(oldest_models[-1])
    assert older.predict(salt())[0] == pytest.approx(-2.10928, abs=1e-4)
    assert "eform calibrate" in older.why_no_std
    assert older.seen(as_crystal(salt())) is None


@pytest.mark.filterwarnings("ignore")
def test_the_command_calibrates_an_older_run_on_its_own_rows(tmp_path, monkeypatch, capsys):
    shutil.copytree(FIXTURES / "format_1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    assert run("calibrate", ["run", "--output", "new", "--data", "copper.parquet"]) == 1
    assert run("calibrate", ["run", "--output", "run/fold_0/model.safetensors"]) == 1
    assert run("calibrate", ["run", "--output", "new"]) == 1
    causes = ("has other content", "exists", "never learnt, and it has 4")
    errors = capsys.readouterr().err.splitlines()
    assert all(cause in line for cause, line in zip(causes, errors, strict=True))
    for module in ("training.calibration.fit", "training.calibration.recalibration"):
        monkeypatch.setattr(f"eform.{module}.MIN_ROWS", 4)
    surveyed = []
    monkeypatch.setattr(
        recalibration, "relaxing_std", lambda _, t, rows: surveyed.extend(t.ids[rows])
    )
    assert run("calibrate", ["run", "--output", "new"]) == 0
    stored = (tmp_path / "run/fold_0/validation.csv").read_text().splitlines()[1:]
    assert surveyed == [line.split(",")[0] for line in stored]
    old, new = (eform.load(path).evaluate([as_crystal(salt())])[0] for path in ("run", "new"))
    assert (new.value, math.isnan(old.std), new.std > 0) == (old.value, True, True)


def test_relaxing_adds_the_fall_from_where_the_label_was(monkeypatch):
    monkeypatch.setattr(recalibration, "FEW_RELAXED_ROWS", 1)
    predictor, squeezed = eform.load("matbench"), bulk("MgO", "rocksalt", 4.0)
    at_rest, label = predictor.predict([bulk("MgO", "rocksalt", 4.25), squeezed])
    table = CrystalTable.from_rows([Row("squeezed", as_crystal(squeezed), label)])
    added = recalibration.relaxing_std(predictor, table, np.arange(1))
    assert 1.645 * added == pytest.approx(label - at_rest, abs=0.02)
    assert label - at_rest > 0.05


@pytest.mark.parametrize(
    ("model", "value", "std"),
    [
        (FIXTURES / "format_2/calibrated.safetensors", -1.44836, 0.34898),
        (NAMED["matbench"].earlier[0], -2.10621, 0.006511),
    ],
)
def test_a_frozen_calibration_keeps_its_meaning(model, value, std):
    predictor, crystal = eform.load(model), as_crystal(salt())
    (found,) = predictor.evaluate([crystal])
    assert (found.value, found.std) == pytest.approx((value, std), rel=1e-3)
    assert predictor.seen(crystal) is True
