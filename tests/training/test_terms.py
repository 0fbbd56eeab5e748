import shutil
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from ase.build import bulk
from support import random_model, read_csv, toy_rows, toy_settings, write_parquet

from eform.network.graph import find_nodes, graph_arrays
from eform.structure.neighbors import GraphSettings
from eform.structure.record import as_crystal
from eform.training.batches.morse import Disturbance, draw_disturbance, morse_labels
from eform.training.config.settings import SpringSettings
from eform.training.optim.optimizer import MuonAdamW, orthogonalise
from eform.training.run.fold import train_fold

CRYSTAL = as_crystal(bulk("ZnO", "wurtzite", 3.25, c=5.2))


def labels(moves, deformation):
    disturbance, settings = Disturbance(moves, deformation), GraphSettings()
    graph = graph_arrays([find_nodes(disturbance.apply(CRYSTAL), settings)], settings)
    return morse_labels(graph, [disturbance], SpringSettings())


def test_springs_rest_in_the_dft_geometry_and_rise_around_it():
    for values in labels(np.zeros((len(CRYSTAL), 3)), np.eye(3)):
        np.testing.assert_allclose(values, 0, atol=1e-12)
    rng = np.random.default_rng(0)
    rises = [labels(*draw_disturbance(len(CRYSTAL), SpringSettings(), rng))[0] for _ in range(20)]
    assert min(rises) >= 0
    assert np.median(rises) > 1e-3


def test_spring_forces_and_virials_are_the_slopes_of_their_energy():
    rng, step = np.random.default_rng(1), 1e-6
    moves, direction = rng.normal(scale=0.05, size=(2, len(CRYSTAL), 3))
    deformation, strain = np.diag([1.03, 0.98, 1.01]), np.array([[1, 2, 0], [2, 0, 1], [0, 1, 3]])
    rise, virial, forces = labels(moves, deformation)
    moved = labels(moves + step * direction, deformation)[0]
    work = -(forces * (direction @ deformation)).sum() / len(CRYSTAL)
    assert (moved - rise) / step == pytest.approx(work, rel=1e-3)
    strained = labels(moves, deformation @ (np.eye(3) + step * strain))[0]
    assert (strained - rise) / step == pytest.approx((virial * strain).sum(), rel=1e-3)


def test_our_muon_steps_as_torchs_does():
    ours = random_model().network
    theirs, start = deepcopy(ours), deepcopy(ours).blocks[0].atom_in.weight
    optimizers = (
        MuonAdamW(ours, 0.01, 0.03, torch.bfloat16),
        torch.optim.Muon(
            [theirs.blocks[0].atom_in.weight], 0.01, 0.03, adjust_lr_fn="match_rms_adamw"
        ),
    )
    for _ in range(3):
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    mine, other = (network.blocks[0].atom_in.weight - start for network in (ours, theirs))
    assert (mine - other).norm() < 0.05 * other.norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(24, 40), (40, 24)])
@pytest.mark.parametrize("size", [1e-6, 1e3])
def test_orthogonalising_keeps_the_directions_and_evens_their_sizes(dtype, shape, size):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(3, *shape), full_matrices=False)
    matrices = left * size * torch.logspace(-1.5, 0, 24) @ right
    inner = left.mT @ orthogonalise(matrices, dtype).float() @ right.mT
    torch.testing.assert_close(inner, torch.eye(24).expand(3, -1, -1), rtol=0, atol=0.35)
    assert not orthogonalise(0 * matrices, dtype).any()


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_the_compiled_path_trains_as_the_eager_one_does(tmp_path):
    data = write_parquet(tmp_path / "toy.parquet", toy_rows())
    eager = toy_settings(tmp_path / "eager", data, 6, springs=SpringSettings())
    eager = replace(eager, model=replace(eager.model, blocks=1))
    trainer = replace(eager.trainer, compile=True, engine="torch")
    losses = []
    for settings in (eager, replace(eager, run_dir=str(tmp_path / "compiled"), trainer=trainer)):
        train_fold(settings)
        history = read_csv(f"{settings.run_dir}/fold_0/history.csv")
        losses.append([float(row["train_mae"]) for row in history])
    assert losses[1] == pytest.approx(losses[0], rel=0.02)
