"""`Network.forward` by way of the kernel."""

import ctypes
import math
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from eform.network import bases
from eform.network.bf16.kernel import LANES, build_kernel
from eform.network.bf16.topology import Topology, list_edges, whole_rows
from eform.network.block import Block
from eform.network.eform import FADE, Network, edge_basis
from eform.network.graph import CrystalGraph

TABLE_STEP = 0.0005  # Å; bf16 cannot tell the bases of closer lengths apart


def fused_energies(network: Network, graph: CrystalGraph) -> Tensor:
    """Atomic energies [N] in bf16 arithmetic, for a float32 graph whose N is `whole_rows`.

    They have gradients by the weights only, so they give no forces.
    """
    kernel = build_kernel(network.settings, graph.sender.shape[1])
    distance = graph.vector.norm(dim=-1)
    envelope = bases.envelope(distance, graph.radius.unsqueeze(1))
    topology, length = list_edges(graph, distance, FADE * envelope)
    with torch.autocast("cpu", torch.bfloat16):
        atoms = network.embed_atoms(graph.numbers, graph.radius)
        basis = _basis_table(math.ceil(graph.radius.max()))
        edges = network.edge_embedding(basis.index_select(0, (length / TABLE_STEP).round().long()))
        for block in cast(Iterable[Block], network.blocks):
            atoms, edges = _FusedBlock.apply(joined_weights(block), atoms, edges, kernel, topology)
        return network.read_out(
            atoms, distance, envelope, graph.numbers, graph.sender, graph.weight
        )


@cache
def _basis_table(longest: int) -> Tensor:
    return edge_basis(TABLE_STEP * torch.arange(round(longest / TABLE_STEP) + 1)).bfloat16()


def joined_weights(block: Block) -> Tensor:
    """The kernel's `Weights`. Zeros fill the angle layers up to whole lanes."""
    invariants = pad(block.angle_out.weight, (0, -block.angle_out.in_features % LANES))
    no_state = block.atom_out.weight.new_zeros(block.atom_out.weight.numel())
    parts = (
        block.edge_in.weight,
        pad(block.angle_in.weight, (0, 0, 0, LANES - block.angle_in.out_features)),
        torch.cat([block.edge_hidden.weight, invariants], dim=1),
        block.edge_out.weight,
        *(block.receive.weight, block.send.weight, block.receive.bias),
        torch.zeros_like(block.receive.bias),
        no_state if block.state_in is None else block.state_in.weight,
        *(block.atom_in.weight, block.atom_in.bias, block.atom_out.weight),
    )
    return torch.cat([part.flatten() for part in parts])


def _call(crystals: int, graph: Topology, function: Callable[..., None], *tensors: Any) -> None:
    assert all(one is None or one.is_contiguous() for one in (*graph, *tensors))
    fields = (ctypes.c_void_p * len(graph))(*(field.data_ptr() for field in graph))
    pointers = [None if one is None else ctypes.c_void_p(one.data_ptr()) for one in tensors]
    function(torch.get_num_threads(), len(graph.batch), crystals, fields, *pointers)


class _FusedBlock(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        weights: Tensor,
        atoms: Tensor,
        edges: Tensor,
        kernel: ctypes.CDLL,
        graph: Topology,
    ) -> tuple[Tensor, Tensor]:
        assert weights.dtype == atoms.dtype == graph.direction.dtype == torch.float32
        crystals = whole_rows(int(graph.batch.max()) + 1)
        ctx.kernel, ctx.call = kernel, partial(_call, crystals, graph)
        saved = torch.empty(kernel.saved_bytes(len(atoms), len(edges), crystals), dtype=torch.uint8)
        updated = torch.empty_like(atoms), torch.empty_like(edges)
        ctx.call(kernel.forward, weights, saved, atoms, edges, *updated)
        ctx.save_for_backward(weights, saved, edges)
        ctx.set_materialize_grads(False)
        return updated

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, by_new_atoms: Tensor, by_new_edges: Tensor | None) -> Any:
        weights, saved, edges = ctx.saved_tensors
        by_weights = weights.new_zeros(torch.get_num_threads(), len(weights))
        by_inputs = torch.empty_like(by_new_atoms), torch.empty_like(edges)
        given = (weights, saved, edges, by_new_atoms, by_new_edges)
        ctx.call(ctx.kernel.backward, *given, by_weights, *by_inputs)
        return sum(by_weights[1:], by_weights[0]), *by_inputs, None, None
