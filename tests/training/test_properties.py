"""Targets that are no energy, and ensembles inside a fold."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import (
    SMALL,
    random_crystal,
    random_network,
    read_csv,
    salt,
    toy_rows,
    toy_settings,
    write_parquet,
)

import eform
from eform.data.packing import pad
from eform.data.sources import DataSettings
from eform.network.graph import CrystalGraph, build_graph
from eform.potential.file import load_model
from eform.potential.target import Target
from eform.potential.uncertainty import error_bar
from eform.structure.neighbors import GraphSettings
from eform.structure.record import Prediction, as_crystal
from eform.training.config.settings import SpringSettings
from eform.training.eform_network.priors import add_priors, fold_priors
from eform.training.losses.pooling import FIRST_SHARPNESS, floored, pooled
from eform.training.run.fold import train_fold


def property_settings(folder, values, steps, pooling=None, **changes):
    rows = [row | {"peak": values(row["atoms"])} for row in toy_rows(100)]
    path = write_parquet(folder / "peaks.parquet", rows)
    settings = toy_settings(folder / "run", path, steps, springs=SpringSettings(enabled=None))
    data = DataSettings("file", str(path), "peak", "cm^-1", pooling=pooling)
    return replace(settings, data=data, **changes)


def lightest(atoms):
    return 5000 / atoms.get_masses().min() ** 1.5


@pytest.mark.parametrize("sharpness", [-3.0, 0.0, 2.0, 500.0])
def test_a_padded_batch_pools_as_single_crystals_do(sharpness):
    graph = build_graph([as_crystal(random_crystal(seed)) for seed in range(5)], GraphSettings(6))
    arrays = {name: value.numpy() for name, value in graph.items() if name != "num_nodes"}
    padded = CrystalGraph.from_arrays(pad(arrays, 40, 7), torch.float64)
    atomic = np.random.default_rng(0).normal(-2, size=40) * (padded.weight.numpy() > 0)
    parts = np.split(atomic, np.cumsum(arrays["nodes"]))[:-1]
    expected = [Target("x", "", "learnt", sharpness=sharpness).pool(part) for part in parts]
    found = pooled(torch.tensor(atomic), padded, sharpness)
    assert found.tolist() == pytest.approx([*expected, 0, 0])
    if sharpness > 100:
        assert expected == pytest.approx([part.max() for part in parts])


@pytest.mark.parametrize(
    ("kind", "low"), [({"floor": 0.0}, 0), ({"logarithmic": True}, 0), ({}, 0.1 - 1.645)]
)
def test_an_interval_stops_where_the_property_does(kind, low):
    target = Target("gap", "eV", **kind)
    bar = error_bar(Prediction(value=0.1, std=1.0), target)
    assert (bar["low"], bar["high"]) == pytest.approx((low, 0.1 + 1.645), abs=1e-3)
    assert np.isnan(error_bar(Prediction(value=0.1), target)["low"])


def test_a_prediction_below_the_floor_is_no_error_for_a_metal_alone():
    target = Target("gap", "eV", floor=0.0, shift=1.2, spread=1.6)
    labels = (torch.tensor([0.0, 0.0, 0.4, 0.4]) - 1.2) / 1.6
    values = ((torch.tensor([-0.5, 0.3, -0.5, 0.3]) - 1.2) / 1.6).requires_grad_()
    errors = 1.6 * (floored(target, values, labels) - labels).abs()
    assert errors.tolist() == pytest.approx([0, 0.3, 0.9, 0.1], abs=1e-6)
    errors.sum().backward()
    assert values.grad.sign().tolist() == [0, 1, -1, -1]
    assert floored(replace(target, floor=None), values, labels) is values


def test_an_ensemble_learns_a_property_and_names_it(tmp_path):
    metrics = train_fold(property_settings(tmp_path, lightest, 80, members=2, priors=True))
    rows = read_csv(tmp_path / "run/fold_0/predictions.csv")
    assert list(rows[0]) == ["id", "prediction", "target", "std"]
    assert metrics["test"]["mae"] < np.std([float(row["target"]) for row in rows]) / 5
    assert (metrics["unit"], metrics["target"]["name"]) == ("cm^-1", "peak")
    last = read_csv(tmp_path / "run/fold_0/history.csv")[-1]
    assert float(last["val_mae"]) == pytest.approx(metrics["validation"]["mae"], rel=1e-2)

    model = load_model(tmp_path / "run")
    assert model.target.sharpness != FIRST_SHARPNESS and not model.network.core_radii.any()
    singles = [replace(model, network=one, siblings=[], calibration={}) for one in model.networks]
    first, second = (eform.Predictor(one).predict(salt()) for one in singles)
    assert first != second
    assert eform.load(tmp_path / "run").predict(salt()) == pytest.approx((first + second) / 2)
    with pytest.raises(eform.InputError, match=r"predicts peak \(cm\^-1\)"):
        eform.Calculator(tmp_path / "run")


def test_priors_make_like_elements_and_lengths_alike_and_leave_plain_weights():
    network = random_network(SMALL)
    network.offsets.data.normal_()
    offsets, names = network.offsets.detach().clone(), set(network.state_dict())
    add_priors(network)
    embedding = network.element_embedding.detach()
    fold_priors(network)
    assert set(network.state_dict()) == names
    torch.testing.assert_close(network.offsets.data, offsets)
    torch.testing.assert_close(network.element_embedding.data, embedding)
    potassium, rubidium, oxygen = embedding[[19, 37, 8]]
    assert (potassium - rubidium).norm() < (potassium - oxygen).norm() / 3
    radial = network.edge_embedding.weight
    assert radial.diff().norm() < radial.norm() / 3


def test_members_that_start_from_one_model_differ(tmp_path, random_model_path):
    data = write_parquet(tmp_path / "a.parquet", toy_rows(20))
    train_fold(toy_settings(tmp_path, data, 1, init_from=str(random_model_path), members=2))
    first, second = (one.blocks[0].send.weight for one in load_model(tmp_path).networks)
    assert 0 < (first - second).norm() < first.norm() / 5


def test_a_sum_grows_with_the_cell(tmp_path):
    settings = property_settings(tmp_path, lambda atoms: atoms.get_masses().sum(), 40, "sum")
    train_fold(settings)
    one, two = eform.load(settings.run_dir).predict([salt(), salt().repeat((2, 1, 1))])
    assert one == pytest.approx(salt().get_masses().sum(), rel=0.1)
    assert two == pytest.approx(2 * one, rel=1e-4)


def test_another_property_gets_a_new_head_on_the_same_body(tmp_path, random_model_path):
    settings = property_settings(tmp_path, lightest, 1, init_from=str(random_model_path))
    train_fold(replace(settings, optimizer=replace(settings.optimizer, lr=1e-9)))
    base, tuned = load_model(random_model_path).network, load_model(settings.run_dir).network
    torch.testing.assert_close(tuned.blocks.state_dict(), base.blocks.state_dict())
    assert tuned.readout.abs().max() < 1e-6 < base.readout.abs().max()

    energies = toy_settings(tmp_path / "back", settings.data.path, 1, init_from=settings.run_dir)
    train_fold(energies)
    assert torch.equal(load_model(energies.run_dir).network.core_radii, base.core_radii)


def test_springs_refuse_another_property(tmp_path):
    settings = property_settings(tmp_path, lightest, 1, springs=SpringSettings(enabled=True))
    with pytest.raises(eform.InputError, match="is for energies, and not for peak"):
        train_fold(settings)
