"""The network's passes in a training step, by the quickest means that the machine has."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import torch
from torch import Tensor

from eform.native.choice import is_native
from eform.native.library import open_library
from eform.network.eform import Network, network_inputs
from eform.network.forces import EnergyForcesVirial, energy_forces_virial
from eform.network.graph import CrystalGraph
from eform.network.native_pass import NativePasses
from eform.training.compiled import CompiledResponse
from eform.training.config.hardware import choose_accelerator
from eform.training.config.settings import RunSettings


class Passes:
    """`energies` (atomic, [N]) and `respond` both have gradients by the weights."""

    energies: Callable[[CrystalGraph], Tensor]
    respond: Callable[[CrystalGraph], EnergyForcesVirial]
    one_step: Callable[[], AbstractContextManager[None]] = nullcontext

    def __init__(self, network: Network, settings: RunSettings, bf16: bool, compiled: bool) -> None:
        trainer = settings.trainer
        self.native = is_native(
            trainer.engine, network.settings.degree, choose_accelerator(trainer)
        )
        if self.native:
            bf16 = bf16 and bool(open_library().eform_has_bf16())
            passes = NativePasses(network, bf16)
            self.energies = passes.energies
            self.respond, self.one_step = passes.respond, passes.one_step
        else:
            forward: Callable[..., Tensor] = network.forward
            self.respond = partial(energy_forces_virial, network, create_graph=True)
            if compiled:
                torch.compiler.reset()  # earlier runs here count towards a recompile limit
                mode = "reduce-overhead" if trainer.cuda_graphs else None
                forward = torch.compile(network.forward, dynamic=False, mode=mode)
                self.respond = CompiledResponse(network, bf16=bf16, mode=mode)
            self.energies = partial(_autocast_energies, forward, bf16)
        self.precision = "bf16" if bf16 else "fp32"
        self.needs_padding = not self.native


def _autocast_energies(forward: Callable[..., Tensor], bf16: bool, graph: CrystalGraph) -> Tensor:
    with torch.autocast(graph.vector.device.type, torch.bfloat16, enabled=bf16):
        return forward(*network_inputs(graph), len(graph.nodes))
