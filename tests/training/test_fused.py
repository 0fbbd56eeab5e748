import shutil
from dataclasses import replace

import pytest
import torch
from ase import Atoms
from support import random_crystal, read_csv, salt, toy_rows, toy_settings, write_parquet

from eform import InputError
from eform.crystal.graph import CrystalGraph, find_nodes, graph_arrays
from eform.crystal.neighbors import GraphSettings
from eform.crystal.record import as_crystal
from eform.data.packing import pad
from eform.model.network import Network, NetworkSettings, network_inputs
from eform.training import passes
from eform.training.fused.kernel import build_kernel, can_fuse
from eform.training.fused.network import fused_energies
from eform.training.fused.topology import whole_rows
from eform.training.run import train_fold
from eform.training.settings import OptimizerSettings, SpringSettings

NARROW = NetworkSettings(blocks=2, width=16, edge_width=16, angle_channels=8, degree=3)
pytestmark = pytest.mark.skipif(
    not (shutil.which("g++") and can_fuse(NARROW, 8)), reason="it needs g++ and AVX-512 bf16"
)


@pytest.fixture
def restored_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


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
    [(NARROW, 8), (NetworkSettings(2), 20), (NetworkSettings(1, 512, 256, 16, 8), 64)],
    ids=["narrow", "default", "largest"],
)
def test_energies_and_every_gradient_are_those_of_the_plain_network(
    settings, neighbors, restored_threads
):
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


def test_a_run_takes_the_kernel_and_learns_as_the_eager_one_does(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(passes, "fused_energies", lambda *a: calls.append(1) or fused_energies(*a))
    data = write_parquet(tmp_path / "toy.parquet", toy_rows())
    eager = toy_settings(tmp_path / "eager", data, 6, model=NARROW, springs=SpringSettings())
    eager = replace(eager, optimizer=OptimizerSettings(lr=0.01, batch_nodes=30))
    trainer = replace(eager.trainer, compile=True, precision="bf16")
    losses = []
    for settings in (eager, replace(eager, run_dir=str(tmp_path / "fused"), trainer=trainer)):
        train_fold(settings)
        history = read_csv(f"{settings.run_dir}/fold_0/history.csv")
        losses.append([float(row["train_mae"]) for row in history])
    assert len(calls) == 6
    assert losses[1] == pytest.approx(losses[0], rel=0.03)


@pytest.mark.parametrize(
    "change", [{"width": 24}, {"edge_width": 272}, {"angle_channels": 4}, {"degree": 9}]
)
def test_other_shapes_are_left_to_the_compiler(change):
    assert not can_fuse(replace(NARROW, **change), 8)


def test_a_compiler_that_fails_is_named_with_a_way_out(monkeypatch):
    monkeypatch.setenv("CXX", "false")
    with pytest.raises(InputError, match=r"false could not build.*trainer\.compile=false"):
        build_kernel(NARROW, 9)
