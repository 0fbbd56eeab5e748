"""What training on a GPU relies on, checked without one."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import random_crystal, random_model, toy_settings, write_parquet

from eform.data.graph_cache import GraphCache
from eform.data.sources import open_data
from eform.training.batches.frames import Frames
from eform.training.batches.stream import FoldData
from eform.training.eform_network.passes import passes_of
from eform.training.module import TrainingModule
from eform.training.optim.schedule import Schedule


@pytest.fixture
def batches(tmp_path):
    rows = [{"id": str(i), "atoms": random_crystal(i), "e_form": -0.1 * i} for i in range(12)]
    settings = toy_settings(tmp_path, write_parquet(tmp_path / "rows.parquet", rows))
    data = open_data(settings.data)
    graphs = GraphCache(data.folder, settings.graph, settings.symmetry)
    return FoldData(
        Frames(data.table, np.arange(12), np.arange(0), settings.graph, graphs), settings
    )


def test_a_batch_gathered_on_the_device_is_the_one_built_on_the_host(batches):
    rows = np.array([7, 2, 11])
    built = batches.batch(0, rows)["energies"]
    batches.on_device = True
    moved = batches.transfer_batch_to_device(batches.batch(0, rows), torch.device("cpu"), 0)
    assert (built.weight == 0).any()
    torch.testing.assert_close(moved["energies"].to_dict(), built.to_dict(), rtol=0, atol=0)


def test_a_step_never_waits_for_a_value(batches, monkeypatch):
    """Tensors on `meta` have no values, so whatever would make a GPU wait for the host raises."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # `meta` has none
    settings, meta = batches.settings, torch.device("meta")
    settings = replace(settings, trainer=replace(settings.trainer, engine="torch"))
    schedule = Schedule(settings.schedule, batches, 1)
    network = random_model().network
    members = [passes_of(network, settings.trainer)]
    module = TrainingModule([network], members, settings, schedule).to(meta)
    batches.on_device = True
    batch = batches.transfer_batch_to_device(batches.batch(0, np.array([7, 2])), meta, 0)
    loss, errors = module.losses(batch)
    loss.backward()
    torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
    optimizer = module.configure_optimizers()
    optimizer.step()
    assert "spring_force_mae" in errors
    assert len(optimizer.state) >= len(optimizer.param_groups)
    with pytest.raises(RuntimeError, match="meta"):
        loss.item()
