"""Muon for the hidden matrices and AdamW for the rest, as one optimiser.

One optimiser keeps Lightning's automatic optimisation. Unlike `torch.optim.Muon`, this one
orthogonalises all matrices of a shape together, and needs no bf16 hardware.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from eform.training.cuda_graph import Replayed
from eform.training.optim.orthogonalise import NativeOrthogonaliser
from eform.training.optim.whitening import whitener

NEWTON_SCHULZ, STEPS = (3.4445, -4.7750, 2.0315), 5
MOMENTUM = 0.95
ADAM_BETAS = (0.9, 0.99)


class MuonAdamW(torch.optim.Optimizer):
    """With `native`, the engine orthogonalises, in fp32 whatever the `dtype`.

    With `cuda_graphs`, the work on each shape of matrix is recorded and replayed.
    """

    def __init__(
        self,
        module: nn.Module,
        lr: float,
        weight_decay: float,
        dtype: torch.dtype,
        native: bool = False,
        whiten: bool = False,
        cuda_graphs: bool = False,
    ) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        others: list[Tensor] = []
        for name, parameter in module.named_parameters():
            is_hidden = parameter.ndim == 2 and "embed" not in name
            if parameter.requires_grad:
                (by_shape[parameter.shape] if is_hidden else others).append(parameter)
        groups = [{"params": matrices, "muon": True} for matrices in by_shape.values()]
        super().__init__(
            [*groups, {"params": others, "muon": False}], {"lr": lr, "weight_decay": weight_decay}
        )
        self.dtype, self.whiten = dtype, whiten
        self._native = NativeOrthogonaliser(STEPS, NEWTON_SCHULZ) if native else None
        self._updates = {
            shape: Replayed(self._update) if cuda_graphs else self._update for shape in by_shape
        }

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for unused in (one for one in group["params"] if one.grad is None):
                    unused.grad = torch.zeros_like(unused)
                (self._muon if group["muon"] else self._adam)(group)
        return loss

    def _muon(self, group: dict[str, Any]) -> None:
        matrices = group["params"]
        gradient = torch.stack([matrix.grad for matrix in matrices])
        state = self.state[matrices[0]]
        if not state:
            state["momentum"] = torch.zeros_like(gradient)
        momentum = state["momentum"].lerp_(gradient, 1 - MOMENTUM)
        roots = [whitener(state, gradient, self.dtype)] if self.whiten else []
        update = self._updates[matrices[0].shape](gradient.lerp_(momentum, MOMENTUM), *roots)
        # This gives the update the size that AdamW's would have.
        rate = group["lr"] * 0.2 * max(matrices[0].shape) ** 0.5
        torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(matrices, list(update.unbind()), alpha=-rate)

    def _update(self, ahead: Tensor, root: Tensor | None = None) -> Tensor:
        update = self._orthogonalise(ahead if root is None else ahead.to(self.dtype) @ root)
        if root is not None:
            update = _norms(update) * _unit(update.to(self.dtype) @ root)
        return update.to(ahead.dtype)

    def _orthogonalise(self, matrices: Tensor) -> Tensor:
        if self._native:
            return self._native(_unit(matrices))
        return orthogonalise(matrices, self.dtype)

    def _adam(self, group: dict[str, Any]) -> None:
        parameters = group["params"]
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["mean"], state["square"] = torch.zeros(2, *parameter.shape).to(parameter)
                state["count"] = parameter.new_zeros(())
        adamw(
            parameters,
            [parameter.grad for parameter in parameters],
            [state["mean"] for state in states],
            [state["square"] for state in states],
            [],
            [state["count"] for state in states],
            fused=True,
            amsgrad=False,
            beta1=ADAM_BETAS[0],
            beta2=ADAM_BETAS[1],
            lr=group["lr"],
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )


def orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Bring the singular values of each matrix of [n, rows, columns] near to 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = _unit(matrices).to(dtype)
    a, b, c = NEWTON_SCHULZ
    for _ in range(STEPS):
        gram = x.mT @ x if tall else x @ x.mT
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, *((x, factor) if tall else (factor, x)), beta=a)
    return x


def _unit(matrices: Tensor) -> Tensor:
    return matrices / _norms(matrices)


def _norms(matrices: Tensor) -> Tensor:
    norms: Tensor = matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    return norms
