"""The passes of eform's network, by the quickest means that the machine has."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from eform.native.choice import is_native
from eform.native.library import open_library
from eform.network.eform import Network, network_inputs
from eform.network.forces import EnergyForcesVirial, derivatives, from_derivatives, in_bf16, joined
from eform.network.graph import CrystalGraph
from eform.network.native_pass import NativePasses
from eform.training.config.hardware import choose_accelerator
from eform.training.config.settings import TrainerSettings
from eform.training.passes import Passes


def passes_of(network: Network, trainer: TrainerSettings, bf16: bool = False) -> Passes:
    if is_native(trainer.engine, network.settings.degree, choose_accelerator(trainer)):
        bf16 = bf16 and bool(open_library().eform_has_bf16())
        native = NativePasses(network, bf16)
        return Passes(native.energies, native.with_forces, bf16, "native", native.one_step)
    return Passes(partial(_energies, network, bf16), partial(_with_forces, network, bf16), bf16)


def _energies(network: Network, bf16: bool, graph: CrystalGraph) -> Tensor:
    with in_bf16(graph, bf16):
        energies: Tensor = network(*network_inputs(graph), len(graph.nodes))
    return energies


def _with_forces(
    network: Network, bf16: bool, graphs: Sequence[CrystalGraph]
) -> list[EnergyForcesVirial]:
    return from_derivatives(graphs, derivatives(network, joined(graphs), True, bf16))
