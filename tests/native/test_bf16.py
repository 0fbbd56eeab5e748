import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from ase import Atoms
from support import random_crystal, read_csv, salt, toy_rows, toy_settings, write_parquet

from eform.data.packing import pad
from eform.network.bf16 import kernel
from eform.network.bf16.kernel import can_fuse, has_bf16_kernel
from eform.network.bf16.network import fused_energies
from eform.network.bf16.topology import whole_rows
from eform.network.eform import Network, NetworkSettings, network_inputs
from eform.network.graph import CrystalGraph, find_nodes, graph_arrays
from eform.structure.neighbors import GraphSettings
from eform.structure.record import as_crystal
from eform.training import passes
from eform.training.config.settings import OptimizerSettings, SpringSettings
from eform.training.run.fold import train_fold

NARROW = NetworkSettings(blocks=2, width=16, edge_width=16, angle_channels=8, degree=3)
HAS_BF16 = torch.cpu._is_avx512_bf16_supported()
SLOW_IF_EMULATED = pytest.mark.skipif(not HAS_BF16, reason="too slow under emulation")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs g++ with OpenMP")


@pytest.fixture(autouse=True)
def emulated_where_it_must_be(monkeypatch):
    if not HAS_BF16:
        headers = Path(__file__).with_name("emulated")
        flags = ("-fno-strict-aliasing", "-fopenmp", "-O0", "-Wno-psabi", f"-I{headers}")
        monkeypatch.setattr(kernel, "FLAGS", flags)
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)


def mixed_graph(neighbors):
    """More than one chunk of nodes, with an atom that has no edges, and whole tiles of padding."""
    lonely = Atoms("Cs", cell=[20] * 3, pbc=True)
    crystals = [lonely, salt(), *map(random_crystal, range(45))]
    settings = GraphSettings(neighbors)
    arrays = graph_arrays([find_nodes(as_crystal(one), settings) for one in crystals], settings)
    nodes = whole_rows(len(arrays["numbers"]) + 16)
    return CrystalGraph.from_arrays(pad(arrays, nodes, len(crystals)), torch.float32)


@pytest.mark.parametrize(
    ("settings", "neighbors"),
    [
        pytest.param(NARROW, 8, id="narrow"),
        pytest.param(replace(NARROW, cell_mean=False), 8, id="local"),
        pytest.param(NetworkSettings(2), 20, id="default", marks=SLOW_IF_EMULATED),
        pytest.param(NetworkSettings(1, 512, 256, 16, 8), 64, id="largest", marks=SLOW_IF_EMULATED),
    ],
)
def test_energies_and_every_gradient_are_those_of_the_plain_network(settings, neighbors):
    assert can_fuse(settings, neighbors)
    torch.manual_seed(0)
    network, graph = Network(settings), mixed_graph(neighbors)
    for weight in network.parameters():
        if not weight.any():
            torch.nn.init.normal_(weight, std=weight.shape[-1] ** -0.5)
    mix = torch.randn(len(graph.numbers))

    def with_gradients(energies):
        return energies, *torch.autograd.grad(energies @ mix, list(network.parameters()))

    plain = with_gradients(network(*network_inputs(graph), len(graph.nodes)))
    for threads in (1, 3):
        torch.set_num_threads(threads)
        fused = with_gradients(fused_energies(network, graph))
        names = ["energies", *dict(network.named_parameters())]
        for name, ours, exact in zip(names, fused, plain, strict=True):
            assert (ours - exact).norm() < 0.03 * exact.norm(), name
        assert all(map(torch.equal, fused, with_gradients(fused_energies(network, graph))))


def test_a_run_takes_the_kernel_and_learns_as_the_fp32_one_does(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(passes, "fused_energies", lambda *a: calls.append(1) or fused_energies(*a))
    data = write_parquet(tmp_path / "toy.parquet", toy_rows())
    plain = toy_settings(tmp_path / "plain", data, 6, model=NARROW, springs=SpringSettings())
    plain = replace(plain, optimizer=OptimizerSettings(lr=0.01, batch_nodes=30))
    trainer = replace(plain.trainer, precision="bf16")
    losses = []
    for settings in (plain, replace(plain, run_dir=str(tmp_path / "fused"), trainer=trainer)):
        train_fold(settings)
        history = read_csv(f"{settings.run_dir}/fold_0/history.csv")
        losses.append([float(row["train_mae"]) for row in history])
    assert len(calls) == 6
    assert losses[1] == pytest.approx(losses[0], rel=0.03)


@pytest.mark.parametrize(
    "change", [{"width": 24}, {"edge_width": 272}, {"angle_channels": 4}, {"degree": 9}]
)
def test_other_shapes_are_left_to_fp32(change):
    assert not can_fuse(replace(NARROW, **change), 8)


def test_a_compiler_that_fails_leaves_fp32_and_says_so(monkeypatch, caplog):
    monkeypatch.setenv("CXX", "false")
    assert not has_bf16_kernel(NARROW, GraphSettings(9))
    assert "Training in fp32" in caplog.text and "false failed" in caplog.text
