"""`eform train` with one part changed: python benchmarks/variant.py NAME key=value

These are not settings of eform. docs/reference/training-trials.md has their scores.
"""

import sys
from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from distillation import distil

from eform.cli.train import main as train
from eform.network.eform import Network
from eform.network.graph import CrystalGraph
from eform.network.native_pass import NativePasses
from eform.training.batches.stream import Batch, FoldData
from eform.training.module import TrainingModule
from eform.training.optim.optimizer import MuonAdamW

AVERAGED = 0.1  # the share of the steps so far that the mean of the weights reaches back over
JITTER, RESCALE = 0.015, 0.007  # Å, of each bond's vector; and the share of a cell's length
SHAKE, UPHILL = 0.05, 0.003  # shares of each weight, and of each matrix's norm
REPEATS = 4


def hold_at_zero(part: str) -> None:
    build = Network.__init__

    def build_without(network: Network, *arguments: object) -> None:
        build(network, *arguments)
        for name, weight in network.named_parameters():
            if part in name:
                weight.data.zero_()
                weight.register_hook(torch.zeros_like)

    Network.__init__ = build_without


def adam_alone() -> None:
    MuonAdamW._muon = MuonAdamW._adam


def average_weights() -> None:
    """The model is a running mean of the weights. A resumed run starts that mean again."""
    means: list[torch.Tensor] = []

    def update(module: TrainingModule, *_: object) -> None:
        weights = [one.detach() for one in module.parameters()]
        means[:] = means or [one.clone() for one in weights]
        torch._foreach_lerp_(means, weights, 1 / (1 + AVERAGED * module.global_step))

    def swap(module: TrainingModule) -> None:
        torch._foreach_copy_([one.detach() for one in module.parameters()], means)

    TrainingModule.on_train_batch_end, TrainingModule.on_train_end = update, swap


def disturb(change: Callable[[CrystalGraph], None]) -> None:
    """Each batch of energies is changed a little, and keeps its labels."""
    forward = TrainingModule.forward

    def disturbed(module: TrainingModule, batch: Batch) -> object:
        change(batch["energies"])
        return forward(module, batch)

    TrainingModule.forward = disturbed


def jitter(graph: CrystalGraph) -> None:
    graph.vector = graph.vector + JITTER * torch.randn_like(graph.vector)


def rescale(graph: CrystalGraph) -> None:
    factor = (1 + RESCALE * torch.randn(len(graph.nodes)))[graph.batch]
    graph.vector, graph.radius = graph.vector * factor[:, None, None], graph.radius * factor


def shake_weights() -> None:
    """Each step's gradient is taken at weights with some noise, which favours flat minima."""
    join, forward = NativePasses._joined_weights, TrainingModule.forward

    def shaken(passes: NativePasses) -> torch.Tensor:
        weights, parts = join(passes), passes._read(passes.network)
        is_matrix = torch.cat([torch.full((one.numel(),), one.ndim == 2) for one in parts])
        return weights * (1 + SHAKE * is_matrix * torch.randn_like(weights))

    def with_noise(module: TrainingModule, batch: Batch) -> object:
        with patch.object(NativePasses, "_joined_weights", shaken):
            return forward(module, batch)

    TrainingModule.forward = with_noise


def seek_flat_minima() -> None:
    """Sharpness-aware minimisation: the gradient is taken a little way uphill."""
    forward, step = TrainingModule.forward, MuonAdamW._muon
    moves: dict[torch.Tensor, torch.Tensor] = {}

    def uphill(module: TrainingModule, batch: Batch) -> object:
        named = module.named_parameters()
        weights = [one for name, one in named if one.ndim == 2 and "embed" not in name]
        slopes = torch.autograd.grad(forward(module, batch)[0], weights)
        for one, slope in zip(weights, slopes, strict=True):
            moves[one] = UPHILL * one.data.norm() * slope / (slope.norm() + 1e-12)
            one.data += moves[one]
        return forward(module, batch)

    def from_where_it_was(optimizer: MuonAdamW, group: dict) -> None:
        for one in group["params"]:
            one.data -= moves[one]
        step(optimizer, group)

    TrainingModule.forward, MuonAdamW._muon = uphill, from_where_it_was


def repeat_elements() -> None:
    """An epoch takes each single-element row several times."""
    build = FoldData.__init__

    def build_with_repeats(data: FoldData, *arguments: object, **named: object) -> None:
        build(data, *arguments, **named)
        is_single = np.count_nonzero(data.own.table.compositions(data.rows), axis=1) == 1
        data.rows = np.repeat(data.rows, np.where(is_single, REPEATS, 1))

    FoldData.__init__ = build_with_repeats


VARIANTS = {
    "no_angles": partial(hold_at_zero, "angle_out"),
    "no_state": partial(hold_at_zero, "state_in"),
    "no_table": partial(hold_at_zero, "table_embedding"),
    "no_muon": adam_alone,
    "averaged": average_weights,
    "distilled": distil,
    "jittered": partial(disturb, jitter),
    "rescaled": partial(disturb, rescale),
    "shaken": shake_weights,
    "flat": seek_flat_minima,
    "elements": repeat_elements,
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in VARIANTS:
        sys.exit(f"{__doc__}\nNames: {', '.join(VARIANTS)}")
    VARIANTS[sys.argv[1]]()
    sys.exit(train(sys.argv[2:]))
