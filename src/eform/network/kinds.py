"""The kinds of network. A name in a model file never causes an import: only the user's does."""

import pkgutil
import sys
from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import numpy as np
import torch

from eform.errors import InputError, one_line, require
from eform.network.adapter import Adapter
from eform.network.eform import Network, NetworkSettings

OWN = {
    Network.kind: "eform.network.eform:Network",
    "cgcnn": "eform.network.cgcnn:CGCNN",
    "schnet": "eform.network.schnet:SchNet",
}
ENTRY_POINTS = "eform.networks"


def registered() -> dict[str, str]:
    """Our own networks, and those that installed packages offer, each by name and by path."""
    offered = {one.name: one.value for one in entry_points(group=ENTRY_POINTS)}
    return {path.replace(":", "."): path for path in offered.values()} | offered | OWN


def find_class(name: str) -> Any:
    """What a user has named: a registered network, or `module.Class`, which may lie here."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        found = pkgutil.resolve_name(registered().get(name, name))
    except Exception as error:  # the user's module may raise anything
        raise InputError(
            f"the network {name} cannot be imported ({type(error).__name__}: {one_line(error)}): "
            f"name a class as module.Class, or one of {', '.join(OWN)}"
        ) from error
    require(callable(found), f"the network {name} is no class: name one as module.Class")
    return found


def build_network(
    kind: str, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray], maker: Any = None
) -> Any:
    """A stored network. `maker` is the user's class or its name, which our own kinds ignore."""
    require(
        bool(maker) or kind in registered(),
        f"the model's network is {kind!r}, and a model file imports no code: name that class "
        "again, with --network, network._target_=, or network= of eform.load or Calculator",
    )
    maker = kind if kind in OWN or not maker else maker
    # The throw-away initial weights must not move the caller's random numbers, and weights that
    # are made in inference mode could never give forces.
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        try:
            network = (
                Network(NetworkSettings(**settings))
                if kind == Network.kind
                else Adapter(kind, find_class(maker) if isinstance(maker, str) else maker, settings)
            )
            network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        except (TypeError, RuntimeError) as error:
            raise InputError(f"the weights do not fit their network: {one_line(error)}") from error
        if isinstance(network, Adapter):
            network.check_output()
    return network
