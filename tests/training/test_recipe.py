"""The parts of `experiment=default`."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import read_csv, toy_rows, toy_settings, write_parquet
from torch_geometric.data import Data

from eform.errors import DivergedError
from eform.training.batches.stream import batch_room
from eform.training.config.settings import LossSettings, OptimizerSettings, ScheduleSettings
from eform.training.losses.errors import label_term
from eform.training.optim.whitening import ROOT_STEPS, whitener
from eform.training.run.fold import train_fold
from eform.training.run.monitor import Monitor

SHAPE = LossSettings(smooth=1.0, forgive=8.0)


def pulls(errors, shape, padding=0):
    values = torch.tensor([*errors, *[0.0] * padding], requires_grad=True)
    nodes = torch.tensor([1] * len(errors) + [0] * padding)
    term = label_term(values, Data(label=torch.zeros_like(values), nodes=nodes), shape)
    assert term.error.item() == pytest.approx(np.abs(errors).mean())
    return (len(errors) * torch.autograd.grad(term.weighted, values)[0]).tolist()


@pytest.mark.parametrize("unit", [1e-3, 1.0, 1e3])
def test_small_errors_pull_gently_and_huge_ones_less_in_any_unit(unit):
    errors = unit * np.array([0.0] * 8 + [0.1, -1, 10.9, 0.0])  # their mean size is 1
    errors = errors.tolist()
    assert pulls(errors, LossSettings())[8:11] == [1, -1, 1]
    smooth = pulls(errors, LossSettings(smooth=1.0))
    assert smooth[8:10] == pytest.approx([0.0995, -(0.5**0.5)], rel=1e-3)
    assert pulls(errors, LossSettings(forgive=10.9))[10] == pytest.approx(0.5)
    assert pulls(errors, SHAPE, padding=3) == pytest.approx([*pulls(errors, SHAPE), 0, 0, 0])


def test_a_batch_without_error_has_no_gradient():
    assert pulls([0.0, 0.0], SHAPE, padding=1) == [0, 0, 0]


def test_whitening_takes_the_exact_zeros_of_a_first_step():
    gradient = torch.zeros(2, 4, 3)
    gradient[1, 0, 0] = 1e-20
    root = whitener({}, gradient, torch.float32)
    torch.testing.assert_close(root[0], torch.eye(3))
    assert root[1].isfinite().all()


def test_whitening_takes_the_fourth_root_of_the_inputs_covariance():
    torch.manual_seed(0)
    axes, sizes, state = torch.linalg.qr(torch.randn(3, 3))[0], torch.tensor([1.0, 4, 9]), {}
    for _ in range(ROOT_STEPS + 1):
        root = whitener(state, 1e-5 * (torch.randn(1, 4000, 3) * sizes) @ axes.T, torch.float32)
    scales = axes.T @ root[0] @ axes
    torch.testing.assert_close(scales / scales[0, 0], sizes.rsqrt().diag(), atol=0.02, rtol=0)


def test_batches_shrink_for_few_rows_alone():
    settings = OptimizerSettings(batch_nodes=2048, full_rate_nodes=8, min_batches=20)
    rooms = [batch_room(np.full(rows, 32), settings) for rows in (10, 1000, 100_000)]
    assert rooms == [128, 800, 2048]
    assert batch_room(np.full(10, 32), replace(settings, min_batches=0)) == 2048


def with_every_part(tmp_path, name, steps=30, **trainer):
    data = tmp_path / "toy.parquet"
    plain = toy_settings(
        tmp_path / name, data if data.exists() else write_parquet(data, toy_rows())
    )
    return replace(
        plain,
        priors=True,
        loss=SHAPE,
        schedule=ScheduleSettings(steps, "steps", 2),
        optimizer=replace(plain.optimizer, whiten=True, adam_factor=3.0),
        springs=replace(plain.springs, start=0.5),
        trainer=replace(plain.trainer, **trainer),
    )


def history(tmp_path, name):
    return read_csv(tmp_path / name / "fold_0/history.csv")


def test_it_resumes_exactly_and_the_springs_start_late(tmp_path, monkeypatch):
    whole = train_fold(with_every_part(tmp_path, "whole"))
    with_springs = [bool(row["spring_force_mae"]) for row in history(tmp_path, "whole")]
    assert with_springs == [False] * 15 + [True] * 15

    stopped, stops = with_every_part(tmp_path, "stopped", checkpoint_minutes=0), [7, 15]

    def stop(self, trainer, *rest):
        if stops and trainer.global_step == stops[0]:
            raise RuntimeError(f"stopped at {stops.pop(0)}")

    monkeypatch.setattr(Monitor, "on_train_batch_start", stop)
    while stops:
        with pytest.raises(RuntimeError, match="stopped at"):
            train_fold(stopped)
    assert train_fold(stopped)["test"] == whole["test"]


def test_a_whitened_run_that_diverges_says_so(tmp_path):
    settings = with_every_part(tmp_path, "wild", steps=3000)
    with pytest.raises(DivergedError):
        train_fold(replace(settings, optimizer=replace(settings.optimizer, lr=1e30)))


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_the_traced_path_takes_the_engines_steps(tmp_path, monkeypatch):
    # Generating code for the force terms would take minutes.
    with_backend = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, **_: with_backend(f, backend="aot_eager"))
    losses = []
    for engine in ("native", "torch"):
        train_fold(with_every_part(tmp_path, engine, 6, engine=engine, compile=True))
        last = history(tmp_path, engine)[-1]
        losses.append([float(last[name]) for name in ("train_mae", "spring_force_mae")])
    assert losses[0] == pytest.approx(losses[1], rel=0.02)
