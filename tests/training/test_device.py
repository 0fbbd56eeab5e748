"""What training on a GPU relies on, checked without one where that can be done."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import random_crystal, random_model, toy_settings, write_parquet

from eform.data import packing
from eform.data.graph_cache import GraphCache
from eform.data.sources import open_data
from eform.training.batches import on_device
from eform.training.batches.frames import Frames
from eform.training.batches.stream import FoldData
from eform.training.config.settings import SourceSettings
from eform.training.eform_network.compiled import CompiledStep
from eform.training.eform_network.passes import passes_of
from eform.training.module import TrainingModule
from eform.training.optim.schedule import Schedule

CPU = torch.device("cpu")


@pytest.fixture
def batches(tmp_path):
    """Of the data set's energies, the Morse model and a source of frames."""
    rows = [{"id": str(i), "atoms": random_crystal(i), "e_form": -0.1 * i} for i in range(12)]
    settings = toy_settings(tmp_path, write_parquet(tmp_path / "rows.parquet", rows))
    source = SourceSettings("frames.extxyz", batch_atoms=16, relative_weight=0.1)
    trainer = replace(settings.trainer, engine="torch")
    settings = replace(settings, sources={"dft": source}, trainer=trainer)
    data, rng = open_data(settings.data), np.random.default_rng(0)
    graphs = GraphCache(data.folder, settings.graph, settings.symmetry)
    own = Frames(data.table, np.arange(12), np.arange(0), settings.graph, graphs)
    forces, stress = rng.normal(size=own.table.positions.shape), rng.normal(size=(12, 3, 3))
    table = replace(own.table, forces=forces, stress=0.01 * stress)
    frames = replace(own, table=table, train=np.arange(3, 12), cache=None)
    return FoldData(own, settings, sources={"dft": frames})


def moved(batches, number, rows, device=CPU):
    return batches.transfer_batch_to_device(batches.batch(number, np.array(rows)), device, 0)


def module_for(batches):
    settings, network = batches.settings, random_model().network
    schedule = Schedule(settings.schedule, batches, 1)
    members = [passes_of(network, settings.trainer)]
    return TrainingModule([network], members, settings, schedule, free_zeros={"dft": range(119)})


def with_gradients(module, loss, errors):
    weights = list(module.parameters())
    return loss, errors, torch.autograd.grad(3 * loss, weights, materialize_grads=True)


@pytest.mark.parametrize("spare_pairs", [packing.SPARE_PAIRS, -(10**6)])
def test_a_batch_gathered_on_the_device_is_the_one_built_on_the_host(
    batches, monkeypatch, spare_pairs
):
    monkeypatch.setattr(on_device, "CHUNK_NODES", 10)
    monkeypatch.setattr(packing, "SPARE_PAIRS", spare_pairs)
    built = [moved(batches, number, [7, 2, 11]) for number in range(4)]
    for name in batches.parts:
        batches.keep_on(CPU, name)
    for number, expected in enumerate(built):
        found = moved(batches, number, [7, 2, 11])
        assert (expected["energies"].weight == 0).any() and expected["dft"].pair_slope.any()
        for name in ("energies", "dft"):
            for graph in (found[name], expected[name]):
                graph.sender[graph.weight == 0] = 0  # padding may send to any node
            ours, theirs = found[name].to_dict(), expected[name].to_dict()
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_padding_changes_neither_the_loss_nor_its_gradients(batches):
    module = module_for(batches)
    padded = with_gradients(module, *module(moved(batches, 0, [7, 2])))
    batches.padded = False
    torch.testing.assert_close(
        padded, with_gradients(module, *module(moved(batches, 0, [7, 2]))), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("backend", [None, "eager"])
def test_a_traced_step_follows_the_batches_and_the_weights(batches, monkeypatch, backend):
    module = module_for(batches)
    step = CompiledStep(module, backend, cuda_graphs=False)
    cases = [moved(batches, 0, [7, 2]), moved(batches, 1, [1, 3, 4])]
    cases.append({"energies": cases[1]["energies"]})
    with monkeypatch.context() as patch:  # a batch with more pairs than there is room for
        patch.setattr(packing, "SPARE_PAIRS", packing.SPARE_PAIRS + 1)
        cases.append(moved(batches, 2, [5]))
    for batch in cases:
        expected = with_gradients(module, *module(batch))
        torch.testing.assert_close(with_gradients(module, *step(batch)), expected)
        for weight in module.parameters():
            weight.data += 0.01 * torch.randn_like(weight)


def test_a_step_never_waits_for_a_value(batches, monkeypatch):
    """Tensors on `meta` have no values, so whatever would make a GPU wait for the host raises."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # `meta` has none
    module, meta = module_for(batches), torch.device("meta")
    module.to(meta)
    for name in batches.parts:
        batches.keep_on(meta, name)
    loss, errors = CompiledStep(module, None, cuda_graphs=False)(moved(batches, 0, [7, 2], meta))
    loss.backward()
    torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
    optimizer = module.configure_optimizers()
    optimizer.step()
    assert {"spring_force_mae", "dft_virial_mae"} <= errors.keys()
    assert len(optimizer.state) >= len(optimizer.param_groups)
    with pytest.raises(RuntimeError, match="meta"):
        loss.item()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("backend", [None, "inductor"])
def test_replayed_steps_on_a_gpu_are_those_of_the_cpu(batches, backend):
    histories = []
    for device in (CPU, torch.device("cuda")):
        module = module_for(batches).to(device)
        if device != CPU:
            module.compiled = CompiledStep(module, backend, cuda_graphs=True)
            for name in batches.parts:
                batches.keep_on(device, name)
        optimizer, losses = module.configure_optimizers(), []
        for number in range(6):
            batch = moved(batches, number, [number, 11 - number], device)
            loss, _ = (module.compiled or module)(batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        histories.append(losses)
    assert histories[1] == pytest.approx(histories[0], rel=1e-2)
