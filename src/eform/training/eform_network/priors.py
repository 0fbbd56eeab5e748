"""What few rows cannot teach: like elements behave alike, and so do bonds of like length.

While a network trains, some of its weights are written in terms that build this in. They are
plain weights again afterwards, so neither the model file nor the engines know of it.
"""

import warnings
from functools import cache

import numpy as np
import torch
from ase.data import atomic_masses, covalent_radii
from torch import Tensor, nn
from torch.nn.utils import parametrize

from eform.network.bases import RADIAL_SIZE
from eform.network.eform import Network
from eform.structure.record import MAX_ATOMIC_NUMBER

LAST_COMMON, LAST_TABULATED = 94, 103
OWN_RATE = 0.15  # how fast an element's own weights learn, beside those of its properties
PROPERTY_SIZE, TABLE_FACTOR = 0.1, 0.15  # of the initial weights
# Radial weights are correlated over this many basis functions, a factor of 1.8 in length.
SMOOTH_REACH, ROUGH_SHARE, RADIAL_FACTOR = 7.5, 0.004, 0.6


def add_priors(network: Network) -> None:
    """For a new network: its embeddings start again, and its offsets keep their values."""
    network.element_embedding.data.zero_()
    network.table_embedding.data *= TABLE_FACTOR
    properties = torch.tensor(element_properties()).float()
    count = properties.shape[1]
    for name, start in (
        ("element_embedding", PROPERTY_SIZE * torch.randn(count, network.settings.width)),
        ("offsets", torch.zeros(count)),
    ):
        parametrize.register_parametrization(network, name, _ByProperties(properties, start))
    for layer in (network.edge_embedding, network.radius_embedding):
        parametrize.register_parametrization(layer, "weight", _Smooth())


def fold_priors(network: Network) -> None:
    """Make plain weights of whatever `add_priors` has rewritten."""
    for module in (network, network.edge_embedding, network.radius_embedding):
        for name in list(getattr(module, "parametrizations", ())):
            parametrize.remove_parametrizations(module, name)


class _ByProperties(nn.Module):
    """Each element's weights: a linear map of its properties, and a slow part of its own."""

    def __init__(self, properties: Tensor, start: Tensor) -> None:
        super().__init__()
        self.properties = nn.Buffer(properties, persistent=False)
        self.embedding = nn.Parameter(start)

    def forward(self, own: Tensor) -> Tensor:
        return self.properties @ self.embedding + OWN_RATE * own

    def right_inverse(self, weights: Tensor) -> Tensor:
        return weights / OWN_RATE


class _Smooth(nn.Module):
    """Turns independent weights of the radial basis into a smooth function of length."""

    def __init__(self) -> None:
        super().__init__()
        index = torch.arange(RADIAL_SIZE, dtype=torch.float64)
        covariance = torch.exp(-0.5 * ((index[:, None] - index) / SMOOTH_REACH) ** 2)
        values, axes = torch.linalg.eigh(covariance + ROUGH_SHARE * torch.eye(RADIAL_SIZE))
        root = RADIAL_FACTOR * (axes * values.sqrt()) @ axes.T
        self.root = nn.Buffer(root.float(), persistent=False)

    def forward(self, weights: Tensor) -> Tensor:
        return weights @ self.root


@cache
def element_properties() -> np.ndarray:
    """Twelve standardised properties by atomic number; 0 where one is not known."""
    rows = np.full((MAX_ATOMIC_NUMBER + 1, 12), np.nan)
    with warnings.catch_warnings(action="ignore"):  # pymatgen warns of each gap in its tables
        for number in range(1, LAST_TABULATED + 1):
            rows[number] = _properties(number)
    common = rows[: LAST_COMMON + 1]
    return np.asarray(np.nan_to_num((rows - np.nanmean(common, 0)) / np.nanstd(common, 0)))


def _properties(number: int) -> np.ndarray:
    # Imported here, since pymatgen takes seconds.
    from pymatgen.core import Element

    element = Element.from_Z(number)
    shells = {(shell, kind): count for shell, kind, count in element.full_electronic_structure}
    s, p, d = (shells.get((element.row - (kind == "d"), kind), 0) for kind in "spd")
    sizes = [atomic_masses[number], covalent_radii[number]]
    sizes += [element.ionization_energy, element.molar_volume]
    others = [element.X, element.electron_affinity, element.mendeleev_no, element.melting_point]
    return np.r_[np.log(np.array(sizes, float)), np.array(others, float), s, p, d, min(d, 10 - d)]
