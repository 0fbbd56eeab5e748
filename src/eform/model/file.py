"""The model file: safetensors, with a JSON header. Loading it runs no code."""

import json
import logging
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pooch
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from eform.crystal.neighbors import GraphSettings
from eform.errors import InputError, one_line
from eform.model.network import Network, NetworkSettings
from eform.storage import atomic_path, check_format

log = logging.getLogger(__name__)
FORMAT = 1
FILE_NAME = "model.safetensors"
SHIPPED = Path(__file__).with_name("shipped.safetensors")
EARLIER_SHIPPED = (SHIPPED.with_name("shipped_1.safetensors"),)
ModelPath = str | PathLike[str] | None


@dataclass
class Model:
    """A network with what it needs and what it has seen.

    `trained_rows` holds a hash of every row that shaped the weights, through all fine-tuning.
    """

    network: Network
    graph: GraphSettings
    elements: list[int]
    provenance: dict[str, Any] = field(default_factory=dict)
    trained_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))


def save_model(model: Model, path: Path) -> None:
    header = {
        "format": FORMAT,
        "graph": asdict(model.graph),
        "network": asdict(model.network.settings),
        "elements": model.elements,
        "provenance": model.provenance,
    }
    tensors = {name: value.cpu().contiguous() for name, value in model.network.state_dict().items()}
    tensors["trained_rows"] = torch.tensor(model.trained_rows)
    with atomic_path(path) as scratch:
        scratch.write_bytes(save(tensors, {"eform": json.dumps(header)}))


def find_model(path: ModelPath) -> Path:
    """The model file that `path` means: itself, the one in a run folder, or the shipped one."""
    if path is None:
        return SHIPPED
    path = Path(path).expanduser()
    if path.is_file():
        return path
    if not path.is_dir():
        raise InputError(f"there is no model at {path}")
    found = [*path.glob(FILE_NAME)] or sorted(path.glob(f"fold_*/{FILE_NAME}"))
    if not found:
        raise InputError(f"{path} holds no {FILE_NAME}: has its run finished?")
    if len(found) > 1:
        raise InputError(f"{path} holds {len(found)} folds: name one, such as {found[0].parent}")
    return found[0]


def find_shipped(stored_hash: str | None) -> Path:
    """The shipped model, or the earlier one that stored work with this hash began with."""
    for path in EARLIER_SHIPPED:
        if stored_hash == pooch.file_hash(str(path)):
            log.warning("Going on with %s, the earlier shipped model of the stored work", path.name)
            return path
    return SHIPPED


def load_model(path: ModelPath = None) -> Model:
    path = find_model(path)
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["eform"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        check_format(header, FORMAT, path)
        trained_rows = tensors.pop("trained_rows").numpy()
        # The throw-away initial weights must not move the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            network = Network(NetworkSettings(**header["network"]))
        network.load_state_dict(tensors)
        graph = GraphSettings(**header["graph"])
        return Model(network, graph, header["elements"], header["provenance"], trained_rows)
    except InputError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not a whole eform model file: {one_line(error)}") from error
