"""A trained model: its networks, what they predict, and what they have seen."""

from dataclasses import asdict, dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from eform.errors import require
from eform.potential.target import FORMATION_ENERGY, Target
from eform.structure.neighbors import GraphSettings

Net = TypeVar("Net")
OWN_KIND = "eform"


class Weights(NamedTuple):
    """One network without PyTorch: its kind, its settings, and its arrays by name.

    A kind that is not registered needs its `maker`: the class, or its name, as the user gave it.
    """

    kind: str
    settings: dict[str, Any]
    arrays: dict[str, np.ndarray]
    maker: Any = None

    @classmethod
    def of(cls, network: Any) -> "Weights":
        """A copy of a PyTorch network's."""
        if isinstance(network, Weights):
            return network
        arrays = {name: one.cpu().numpy().copy() for name, one in network.state_dict().items()}
        if network.kind != OWN_KIND:
            return cls(network.kind, network.settings, arrays, network.maker)
        return cls(network.kind, asdict(network.settings), arrays)

    def to_torch(self) -> Any:
        from eform.network.kinds import build_network

        return build_network(*self)


@dataclass
class Model(Generic[Net]):
    """Its networks are PyTorch modules in training, and `Weights` otherwise.

    `trained_rows` holds a hash of every row that shaped the weights, through all fine-tuning.
    `calibration` holds what its error bars need, if it has any. With `siblings`, which are further
    networks of the same settings, it predicts the mean of their pooled values. A model for general
    use has a `stated_scale`, on which it answers in place of its labels' scale.
    `reference_energies`, in eV by atomic number, are added to the networks' energies in float64:
    all-electron energies are too large for float32.
    """

    network: Net
    graph: GraphSettings
    elements: list[int]
    provenance: dict[str, Any] = field(default_factory=dict)
    trained_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    target: Target = FORMATION_ENERGY
    calibration: dict[str, np.ndarray] = field(default_factory=dict)
    siblings: list[Net] = field(default_factory=list)
    stated_scale: str | None = None
    reference_energies: np.ndarray | None = None

    @property
    def networks(self) -> list[Net]:
        return [self.network, *self.siblings]

    @property
    def other_kinds(self) -> list[str]:
        """Its kinds of network but eform's own."""
        networks: list[Any] = self.networks
        return sorted({network.kind for network in networks} - {OWN_KIND})

    def require_own_network(self, purpose: str) -> None:
        others = ", ".join(self.other_kinds)
        require(not others, f"{purpose} needs eform's own network, and this model's is {others}")

    @property
    def default_scale(self) -> str | None:
        """Of `predict`, `relax` and `screen`. None for a property that is no energy."""
        return self.stated_scale or self.target.scale

    @property
    def calculator_scale(self) -> str | None:
        """Simulation programs expect total energies of a potential for general use."""
        return "total" if self.stated_scale else self.target.scale

    @property
    def labels_scale(self) -> str | None:
        """Of its data set, which `learn_scale` may have converted before the networks saw it."""
        return self.provenance.get("labels_scale") or self.target.scale

    @property
    def has_old_ytterbium(self) -> bool:
        """Whether its labels are the Materials Project's from before it retired Yb_2."""
        return self.labels_scale == "mp2019"
