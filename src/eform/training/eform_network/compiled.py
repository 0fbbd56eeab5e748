"""A step's loss and gradients as one plain function, for `torch.compile` and CUDA graphs.

The compiler cannot differentiate twice, as a loss on forces needs. So both derivatives are traced.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx

from eform.data.packing import pair_room
from eform.network.graph import CrystalGraph
from eform.training.batches.stream import Batch
from eform.training.cuda_graph import Replayed

Layout = tuple[tuple[str, str], ...]  # each tensor's graph, and its name there
Step = Callable[..., tuple[Tensor, Tensor]]


class CompiledStep:
    """Gives what `module(batch)` does for padded batches: the loss, and errors by name.

    `backend` is that of `torch.compile`, or None to leave the kernels as they are.
    """

    def __init__(self, module: nn.Module, backend: str | None, cuda_graphs: bool) -> None:
        self.module, self.backend, self.cuda_graphs = module, backend, cuda_graphs
        self._weights = dict(module.named_parameters())
        self._steps: dict[Layout, Step] = {}
        self._error_names: dict[Layout, list[str]] = {}

    def __call__(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        graphs = {name: one for name, one in batch.items() if isinstance(one, CrystalGraph)}
        if any(map(_has_extra_pairs, graphs.values())):
            return self.module.forward(batch)
        tensors = {
            (name, key): value
            for name, graph in sorted(graphs.items())
            for key, value in sorted(graph.items())
            if isinstance(value, Tensor)
        }
        layout = tuple(tensors)
        if layout not in self._steps:
            self._steps[layout] = self._prepare(layout, list(tensors.values()))
        gradient, values = self._steps[layout](*tensors.values())
        loss, *errors = values.clone()
        loss = _KnownGradient.apply(loss, gradient, *self._weights.values())
        return loss, dict(zip(self._error_names[layout], errors, strict=True))

    def _prepare(self, layout: Layout, tensors: list[Tensor]) -> Step:
        function: Step = partial(self._step, layout)
        # These share the weights' memory, and so follow the optimiser.
        weights = [weight.detach() for weight in self._weights.values()]
        if self.backend:
            traced = make_fx(lambda *inputs: self._step(layout, *inputs))(*weights, *tensors)
            function = torch.compile(traced, backend=self.backend, dynamic=False, fullgraph=True)
        function = partial(function, *weights)
        return Replayed(function) if self.cuda_graphs else function

    def _step(self, layout: Layout, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """From the weights and then the batch's tensors: all gradients, and the loss and errors."""
        count = len(self._weights)
        leaves = [weight.detach().requires_grad_() for weight in inputs[:count]]
        batch = {name: CrystalGraph() for name, _ in layout}
        for (name, key), tensor in zip(layout, inputs[count:], strict=True):
            batch[name][key] = tensor
        state = dict(zip(self._weights, leaves, strict=True))
        loss, errors = torch.func.functional_call(self.module, state, (batch,))
        gradients = torch.autograd.grad(loss, leaves, materialize_grads=True)
        self._error_names[layout] = list(errors)
        gradient = torch.cat([one.flatten() for one in gradients])
        return gradient, torch.stack([loss, *errors.values()]).detach()


def _has_extra_pairs(graph: CrystalGraph) -> bool:
    return "pair_slope" in graph and len(graph.pair_slope) > pair_room(len(graph.numbers))


class _KnownGradient(torch.autograd.Function):
    """Hands the gradients to autograd, on which clipping and DDP rely."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradient: Tensor, *weights: Tensor) -> Tensor:
        ctx.gradient, ctx.shapes = gradient, [weight.shape for weight in weights]
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, by_loss: Tensor) -> tuple[Tensor | None, ...]:
        parts = (by_loss * ctx.gradient).split([shape.numel() for shape in ctx.shapes])
        return None, None, *map(Tensor.view, parts, ctx.shapes)
