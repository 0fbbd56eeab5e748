"""The passes of eform's network, by the quickest means that the machine has."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from eform.native.choice import is_native
from eform.native.library import open_library
from eform.network.eform import Network, network_inputs
from eform.network.forces import energy_forces_virial
from eform.network.graph import CrystalGraph
from eform.network.native_pass import NativePasses
from eform.training.config.hardware import can_compile, choose_accelerator
from eform.training.config.settings import TrainerSettings
from eform.training.eform_network.compiled import CompiledForces
from eform.training.passes import Passes


def passes_of(
    network: Network, trainer: TrainerSettings, bf16: bool = False, compiled: bool = False
) -> Passes:
    accelerator = choose_accelerator(trainer)
    if is_native(trainer.engine, network.settings.degree, accelerator):
        bf16 = bf16 and bool(open_library().eform_has_bf16())
        native = NativePasses(network, bf16)
        return Passes(
            native.energies,
            native.with_forces,
            bf16,
            "native",
            native.one_step,
            native.all_with_forces,
        )
    if not (compiled and can_compile(accelerator)):
        with_forces = partial(energy_forces_virial, network, create_graph=True)
        return Passes(partial(_energies, network.forward, bf16), with_forces, bf16)
    torch.compiler.reset()  # earlier runs here count towards a recompile limit
    mode = "reduce-overhead" if trainer.cuda_graphs else None
    forward = torch.compile(network.forward, dynamic=False, mode=mode)
    forces = CompiledForces(network, bf16=bf16, mode=mode)
    return Passes(partial(_energies, forward, bf16), forces, bf16)


def _energies(forward: Callable[..., Tensor], bf16: bool, graph: CrystalGraph) -> Tensor:
    with torch.autocast(graph.vector.device.type, torch.bfloat16, enabled=bf16):
        return forward(*network_inputs(graph), len(graph.nodes))
