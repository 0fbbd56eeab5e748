"""The networks that a run starts from: new ones, or copies of a trained model's."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch

from eform.data.graph_cache import GraphCache
from eform.data.packing import pack
from eform.network.eform import Network
from eform.network.graph import CrystalGraph
from eform.potential.model import Model
from eform.training.config.settings import RunSettings
from eform.training.eform_network.local import without_cell_mean

LOCAL_NODES, BATCH_NODES = 8000, 512  # enough to guess a cell's mean from its atoms
MEMBER_NOISE = 0.03
HEAD = ("readout_hidden.weight", "readout_hidden.bias", "readout", "offsets", "core_radii")


def starting_networks(
    settings: RunSettings, base: Model | None, graphs: GraphCache, sample: np.ndarray
) -> list[Network]:
    """`sample` are training rows, in random order."""
    if base is None:
        return [Network(settings.model) for _ in range(settings.members)]
    networks = deepcopy(base.networks)
    if base.network.settings.cell_mean and not settings.model.cell_mean:
        rows = sample[: 1 + np.searchsorted(np.cumsum(graphs.nodes[sample]), LOCAL_NODES)]
        batches = [
            CrystalGraph.from_arrays(graphs.arrays(members), torch.float32)
            for members in pack(rows.tolist(), graphs.nodes, BATCH_NODES, BATCH_NODES)
        ]
        networks = [without_cell_mean(network, batches) for network in networks]
    further = range(len(networks), settings.members)
    return networks + [_perturbed(networks[member % len(networks)]) for member in further]


def reset_head(network: Network) -> None:
    """Another property keeps the blocks, and needs a new read-out."""
    head = Network(network.settings).state_dict()
    network.load_state_dict({name: head[name] for name in HEAD}, strict=False)


def reset_elements(network: Network, elements: Sequence[int]) -> None:
    """Each of these elements starts as the sum of its period and its group."""
    network.element_embedding.data[list(elements)] = 0


def remove_core(network: Network) -> None:
    """The fixed repulsion is an energy, and has no place in another property."""
    network.core_radii.zero_()


def shift_energies(network: Network, shifts: np.ndarray) -> None:
    """Add to each atom's energy; `shifts` is in eV, by atomic number."""
    network.offsets.data += torch.tensor(shifts).float()


def _perturbed(network: Network) -> Network:
    """All members take the same batches, so exact copies would stay alike."""
    copy = deepcopy(network)
    for weight in copy.blocks.parameters():
        weight.data *= 1 + MEMBER_NOISE * torch.randn_like(weight)
    return copy
