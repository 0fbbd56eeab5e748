"""How a network that is not eform's begins and trains."""

import ast
import hashlib
import inspect
import tokenize
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from eform.errors import require
from eform.network.adapter import Adapter
from eform.network.forces import EnergyForcesVirial
from eform.network.graph import CrystalGraph
from eform.network.kinds import OWN, find_class
from eform.training.batches.frames import Frames
from eform.training.config.settings import RunSettings
from eform.training.passes import Passes

ENGINE = "torch-geometric"
TRIAL_ROWS = 8


def without_own_settings(settings: RunSettings, asked: Collection[str]) -> RunSettings:
    """A recipe may set what only eform's network has, but the command must not ask for it."""
    needing = [key for key in asked if key.startswith(("model.", "graph."))]
    needing += ["priors"] * ("priors" in asked and settings.priors)
    needing += ["trainer.engine=native"] * (settings.trainer.engine == "native")
    require(
        not needing,
        f"{min(needing, default='')} needs eform's own network, and this is {settings.kind}, whose "
        "arguments are set as ++network.<key>=<value>",
    )
    return replace(settings, priors=False)


def new_network(settings: RunSettings) -> Adapter:
    arguments = {key: value for key, value in settings.network.items() if key != "_target_"}
    return Adapter(settings.kind, find_class(settings.kind), arguments)


def own_code(kind: str) -> tuple[str | None, str | None]:
    """The file of a user's class, and its hash, which ignores comments and layout."""
    try:
        path = None if kind in OWN else inspect.getsourcefile(find_class(kind))
        with tokenize.open(path or "") as file:
            code = file.read()
    except (OSError, TypeError):  # it has no file, as in a notebook
        return None, None
    return code, hashlib.sha256(ast.unparse(ast.parse(code)).encode()).hexdigest()


def check_contract(network: Adapter, frames: Frames) -> None:
    """On a few training rows, with the heaviest element: an embedding may stop short of it."""
    table, train = frames.table, frames.train
    heaviest = np.maximum.reduceat(table.numbers, table.starts[:-1])[train].argmax()
    rows = [*train[:: -(-len(train) // TRIAL_ROWS)], train[heaviest]]
    network.check([table.crystal(row) for row in rows])


def adapter_passes(network: Adapter, learning: bool, bf16: bool = False) -> Passes:
    """Dropout and batch statistics are on only while it is `learning`."""

    def energies(graph: CrystalGraph) -> Tensor:
        with torch.autocast(graph.weight.device.type, torch.bfloat16, enabled=bf16):
            return network.train(learning)(graph)

    def with_forces(graphs: Sequence[CrystalGraph]) -> list[EnergyForcesVirial]:
        return [network.train(learning).with_forces(one, create_graph=learning) for one in graphs]

    return Passes(energies, with_forces, bf16, ENGINE)
