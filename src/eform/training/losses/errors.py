"""Absolute errors over a batch, which may be padded. NaN marks a label that is missing."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from eform.network.eform import energy_per_atom
from eform.network.forces import EnergyForcesVirial
from eform.network.graph import CrystalGraph
from eform.training.config.settings import LossSettings

LEAST_ERROR = 1e-12
SMALL_FORCE = 0.03  # eV/Å; smaller forces are near the noise of their labels


class Term(NamedTuple):
    """The mean error, and the same with each frame weighted as the loss wants it."""

    error: Tensor
    weighted: Tensor


def label_term(pooled: Tensor, graph: CrystalGraph, shape: LossSettings) -> Term:
    """The mean error of the crystals' values [G], and their loss. Padding is zero in both.

    A scaled label comes with `label_slope`, which takes its error back to the label's unit. The
    loss bends at multiples of the mean error, so it suits any unit, and any stage of a run.
    """
    errors, rows = (pooled - graph.label).abs(), graph.nodes.count_nonzero()
    if "label_slope" in graph:
        errors = errors * graph.label_slope
    mean = errors.detach().sum() / rows
    if shape.squared:
        return Term(mean, errors.square().sum() / rows)
    typical = mean.clamp(min=LEAST_ERROR)
    if shape.smooth:
        errors = torch.hypot(errors, shape.smooth * typical) - shape.smooth * typical
    if shape.forgive:
        errors = shape.forgive * typical * torch.log1p(errors / (shape.forgive * typical))
    return Term(mean, errors.sum() / rows)


def class_term(logits: Tensor, graph: CrystalGraph) -> Term:
    """The mean error of the crystals' probabilities, and their cross-entropy."""
    is_row = graph.nodes > 0
    errors = (logits.detach().sigmoid() - graph.label).abs()
    losses = binary_cross_entropy_with_logits(logits, graph.label, reduction="none")
    return Term((errors * is_row).sum() / is_row.sum(), (losses * is_row).sum() / is_row.sum())


def frame_errors(
    output: EnergyForcesVirial, graph: CrystalGraph, hot_force: float | None = None
) -> dict[str, Term]:
    """Energy and virial in eV/atom, and force in eV/Å, as lengths, which no rotation changes.

    A frame whose RMS force is well above `hot_force` counts less, so that it does not drown the
    frames near minima. `relative` is the force's error over that RMS force: it sees the small
    forces of soft crystals, which decide their phonons.
    """
    atoms, is_frame, is_atom = graph.nodes.clamp(min=1), graph.nodes > 0, graph.weight > 0
    mean_square = energy_per_atom(graph.forces.nan_to_num().square().mean(dim=1), graph)
    weight = (1 + mean_square / hot_force**2).rsqrt() if hot_force else torch.ones_like(graph.label)
    per_size = (mean_square + SMALL_FORCE**2).rsqrt()
    energy = energy_per_atom(output.energies, graph).unsqueeze(1)
    virial = output.virial.flatten(1) / atoms.unsqueeze(1)
    relative = _term(output.forces, graph.forces, is_atom, per_size[graph.batch]).weighted
    return {
        "energy": _term(energy, graph.label.unsqueeze(1), is_frame, weight),
        "force": _term(output.forces, graph.forces, is_atom, weight[graph.batch]),
        "virial": _term(virial, graph.virial.flatten(1), is_frame, weight),
        "relative": Term(relative.detach(), relative),
    }


def _term(predicted: Tensor, label: Tensor, is_real: Tensor, weight: Tensor) -> Term:
    known = ~label.isnan() & is_real.unsqueeze(1)
    errors = ((predicted - label.nan_to_num()) * known).norm(dim=1) / label.shape[1] ** 0.5
    count = known.any(dim=1).sum().clamp(min=1)
    return Term(errors.detach().sum() / count, (errors * weight).sum() / count)


def repulsion_error(output: EnergyForcesVirial, graph: CrystalGraph) -> Tensor:
    """The share of its `least_push` that a pair lacks, on average."""
    push = output.forces[1 : 2 * len(graph.least_push) : 2, 0]
    error: Tensor = (1 - push / graph.least_push).relu().mean()
    return error
