"""Whitening of a layer's inputs, for Muon.

A layer's inputs are far from independent, so a few of their directions rule every gradient. The
mean of GᵀG shows which. Muon takes its step in coordinates where they count for less.
"""

from typing import Any

import torch
from torch import Tensor

POWER = -0.25  # applied before and after orthogonalising
MEMORY = 0.95
SAMPLE_STEPS, ROOT_STEPS = 4, 48
EARLY_ROOTS = (0, 12, 24)
RIDGE = 1e-3  # of the mean eigenvalue


def whitener(state: dict[str, Any], gradient: Tensor, dtype: torch.dtype) -> Tensor:
    """[n, inputs, inputs], for gradients [n, outputs, inputs]. It keeps its sums in `state`."""
    step = state.get("steps", 0)
    state["steps"] = step + 1
    if step % SAMPLE_STEPS == 0:
        rounded = gradient.to(dtype)
        gram = (rounded.mT @ rounded).to(gradient.dtype)
        state["gram"] = state["gram"].lerp_(gram, 1 - MEMORY) if step else gram
    if step % ROOT_STEPS == 0 or step in EARLY_ROOTS:
        # The first few gradients say little, so they are trusted little.
        state["root"] = _root(state["gram"], RIDGE if step >= EARLY_ROOTS[-1] else 1.0)
    root: Tensor = state["root"].to(dtype)
    return root


def _root(gram: Tensor, ridge: float) -> Tensor:
    # cuSOLVER has failed on matrices with rows of exact zeros, which the first step gives.
    scaled = gram.cpu()
    mean = scaled.diagonal(dim1=1, dim2=2).mean(dim=1).clamp(min=1e-30)
    # A run that has diverged must reach the check that says so.
    values, axes = torch.linalg.eigh((scaled / mean[:, None, None]).nan_to_num(0, 0, 0).double())
    root: Tensor = (axes * (values.clamp(min=0) + ridge).pow(POWER).unsqueeze(1)) @ axes.mT
    return root.to(gram)
