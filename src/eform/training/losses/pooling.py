"""How a target is learnt: its scaled labels, and `Target.pool` for a batch of orbit graphs."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from eform.data.table import CrystalTable
from eform.network.block import crystal_means
from eform.network.eform import energy_per_atom
from eform.network.graph import CrystalGraph
from eform.potential.target import Target

# A positive property with a tail this long is learnt through its logarithm.
LOGARITHMIC_SKEW = 1.0
# A property with this many zeros and nothing lower, such as a band gap, is never negative.
SHARE_AT_FLOOR = 0.05
ON_FLOOR = 1e-6  # of the labels' spread: their rounding
# A learnt pooling finds a mean from here more easily than it finds a maximum from 0.
FIRST_SHARPNESS = 4.0


def fit_target(target: Target, table: CrystalTable, rows: np.ndarray) -> Target:
    """`target`, with the shift and the spread that standardise the labels of these rows."""
    if target.is_energy:
        return target
    labels = table.labels[rows]
    if target.pooling == "learnt":
        target = replace(target, sharpness=FIRST_SHARPNESS)
    if target.is_class:
        return target
    if labels.min() == 0 and np.mean(labels == 0) > SHARE_AT_FLOOR:
        target = replace(target, floor=0.0)
    if target.pooling == "sum":
        labels = labels / table.sizes[rows]
    elif labels.min() > 0 and _skew(labels) > max(LOGARITHMIC_SKEW, abs(_skew(np.log(labels)))):
        labels, target = np.log(labels), replace(target, logarithmic=True)
    return replace(target, shift=float(labels.mean()), spread=float(labels.std()) or 1.0)


def scaled_labels(target: Target, table: CrystalTable, rows: np.ndarray) -> dict[str, np.ndarray]:
    """The `label` that a crystal's mean of x should reach, and the property's slope by it."""
    labels = table.labels[rows]
    if target.is_energy or target.is_class:
        return {"label": labels}
    slope = np.ones(len(rows))
    if target.pooling == "sum":
        slope = table.sizes[rows].astype(float)
        labels = labels / slope
    elif target.logarithmic:
        slope, labels = labels, np.log(labels)
    return {"label": (labels - target.shift) / target.spread, "label_slope": target.spread * slope}


def typical_slope(target: Target) -> float:
    """Dividing an error by this makes the loss independent of the property's unit."""
    return target.spread * (float(np.exp(target.shift)) if target.logarithmic else 1.0)


def pooled(atomic: Tensor, graph: CrystalGraph, sharpness: Tensor | float | None) -> Tensor:
    """Each crystal's mean of x [G], weighted by softmax(`sharpness` * x) if there is one."""
    if sharpness is None:
        return energy_per_atom(atomic, graph)
    logits = torch.where(graph.weight > 0, sharpness * atomic, -torch.inf)
    top = logits.new_full((len(graph.nodes),), -torch.inf)
    top = top.scatter_reduce(0, graph.batch, logits.detach(), "amax")
    shares = graph.weight * (logits - top[graph.batch]).exp()
    columns = torch.stack([atomic, torch.ones_like(atomic)], dim=1)
    total, norm = crystal_means(columns, shares, graph.batch, len(graph.nodes)).unbind(dim=1)
    means: Tensor = total / norm.clamp(min=1e-12)
    return means


def floored(target: Target, values: Tensor, labels: Tensor) -> Tensor:
    """A prediction is raised to the floor, so one below it is right for a label that is on it.

    Other rows keep their value, or nothing would pull them up.
    """
    if target.floor is None:
        return values
    floor = (target.floor - target.shift) / target.spread
    return torch.where(labels > floor + ON_FLOOR, values, values.clamp(min=floor))


def _skew(values: np.ndarray) -> float:
    return float(np.mean((values - values.mean()) ** 3) / (values.std() ** 3 or 1.0))
