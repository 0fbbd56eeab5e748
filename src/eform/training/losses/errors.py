"""Absolute errors over a batch, which may be padded. NaN marks a label that is missing."""

from typing import NamedTuple

import torch
from torch import Tensor

from eform.network.eform import energy_per_atom
from eform.network.forces import Response
from eform.network.graph import CrystalGraph
from eform.training.config.settings import LossSettings

LEAST_ERROR = 1e-12


class Term(NamedTuple):
    """The mean error, and the same with each frame weighted as the loss wants it."""

    error: Tensor
    weighted: Tensor


def label_error(pooled: Tensor, graph: CrystalGraph) -> Tensor:
    """The mean error of the crystals' values [G], in the label's unit."""
    return label_term(pooled, graph, LossSettings(0.0, None)).weighted


def label_term(pooled: Tensor, graph: CrystalGraph, shape: LossSettings) -> Term:
    """The mean error of the crystals' values [G], and their loss. Padding is zero in both.

    A scaled label comes with `label_slope`, which takes its error back to the label's unit. The
    loss bends at multiples of the mean error, so it suits any unit, and any stage of a run.
    """
    errors, rows = (pooled - graph.label).abs(), graph.nodes.count_nonzero()
    if "label_slope" in graph:
        errors = errors * graph.label_slope
    mean = errors.detach().sum() / rows
    typical = mean.clamp(min=LEAST_ERROR)
    if shape.smooth:
        errors = torch.hypot(errors, shape.smooth * typical) - shape.smooth * typical
    if shape.forgive:
        errors = shape.forgive * typical * torch.log1p(errors / (shape.forgive * typical))
    return Term(mean, errors.sum() / rows)


def frame_errors(
    response: Response, graph: CrystalGraph, hot_force: float | None = None
) -> dict[str, Term]:
    """Energy and virial in eV/atom, and force in eV/Å, as lengths, which no rotation changes.

    Springs, a teacher and DFT all take this loss. A frame whose RMS force is well above
    `hot_force` counts by its relative error, so that it does not drown the frames near minima.
    """
    atoms, is_frame = graph.nodes.clamp(min=1), graph.nodes > 0
    weight = torch.ones_like(graph.label)
    if hot_force:
        squares = graph.forces.nan_to_num().square().mean(dim=1)
        weight = (1 + energy_per_atom(squares, graph) / hot_force**2).rsqrt()
    energy = energy_per_atom(response.energies, graph).unsqueeze(1)
    virial = response.virial.flatten(1) / atoms.unsqueeze(1)
    return {
        "energy": _term(energy, graph.label.unsqueeze(1), is_frame, weight),
        "force": _term(response.forces, graph.forces, graph.weight > 0, weight[graph.batch]),
        "virial": _term(virial, graph.virial.flatten(1), is_frame, weight),
    }


def _term(predicted: Tensor, label: Tensor, is_real: Tensor, weight: Tensor) -> Term:
    known = ~label.isnan() & is_real.unsqueeze(1)
    errors = ((predicted - label.nan_to_num()) * known).norm(dim=1) / label.shape[1] ** 0.5
    count = known.any(dim=1).sum().clamp(min=1)
    return Term(errors.detach().sum() / count, (errors * weight).sum() / count)


def wall_error(response: Response, graph: CrystalGraph) -> Tensor:
    """The share of its `least_push` that a pair lacks, on average."""
    push = response.forces[1 : 2 * len(graph.least_push) : 2, 0]
    error: Tensor = (1 - push / graph.least_push).relu().mean()
    return error


def energy_error(atomic: Tensor, graph: CrystalGraph) -> Tensor:
    """`label_error` of atomic energies, in eV/atom."""
    return label_error(energy_per_atom(atomic, graph), graph)


def spring_errors(response: Response, graph: CrystalGraph) -> dict[str, Tensor]:
    """`frame_errors` with every frame weighted alike."""
    return {name: term.weighted for name, term in frame_errors(response, graph).items()}
