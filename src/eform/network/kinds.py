"""The kinds of network that a model file can name. A name in a file never causes an import."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from eform.errors import InputError, one_line, require
from eform.network.eform import Network, NetworkSettings

# Each makes a module, with its `kind` and `settings`, from the settings that the file holds.
KINDS: dict[str, Callable[[Mapping[str, Any]], Network]] = {
    Network.kind: lambda settings: Network(NetworkSettings(**settings)),
}


def build_network(
    kind: str, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> Network:
    require(
        kind in KINDS, f"the model's network is {kind!r}, and this eform has {', '.join(KINDS)}"
    )
    # The throw-away initial weights must not move the caller's random numbers, and weights that
    # are made in inference mode could never give forces.
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        try:
            network = KINDS[kind](settings)
            network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        except (TypeError, RuntimeError) as error:
            raise InputError(f"the weights do not fit their network: {one_line(error)}") from error
    return network
