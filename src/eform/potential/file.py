"""The model file: safetensors, with a JSON header. Loading it runs no code."""

import json
import logging
from dataclasses import asdict, dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from eform.errors import InputError, one_line
from eform.network.eform import Network, NetworkSettings
from eform.potential.named import NAMED, find_named, is_name
from eform.potential.target import FORMATION_ENERGY, Target
from eform.storage import atomic_path, check_format
from eform.structure.neighbors import GraphSettings

log = logging.getLogger(__name__)
FORMAT = 2
FILE_NAME = "model.safetensors"
SHIPPED, EARLIER_SHIPPED = NAMED["matbench"].path, NAMED["matbench"].earlier
# The data sets whose scale a file of format 1 implies.
MP2019_DATA = ("Matbench mp_e_form", "rebuilt Matbench")
ModelPath = str | PathLike[str] | None


@dataclass
class Model:
    """A network with what it needs and what it has seen.

    `trained_rows` holds a hash of every row that shaped the weights, through all fine-tuning.
    `calibration` holds what its uncertainty needs, if it has one. With `siblings`, which are
    further networks of the same settings, it predicts the mean of their pooled values.
    """

    network: Network
    graph: GraphSettings
    elements: list[int]
    provenance: dict[str, Any] = field(default_factory=dict)
    trained_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    target: Target = FORMATION_ENERGY
    calibration: dict[str, np.ndarray] = field(default_factory=dict)
    siblings: list[Network] = field(default_factory=list)

    @property
    def networks(self) -> list[Network]:
        return [self.network, *self.siblings]


def save_model(model: Model, path: Path) -> None:
    header = {
        "format": FORMAT,
        "graph": asdict(model.graph),
        "network": asdict(model.network.settings),
        "members": len(model.networks),
        "target": asdict(model.target),
        "elements": model.elements,
        "provenance": model.provenance,
    }
    tensors = {
        _member_prefix(member) + name: value.detach().cpu().clone().contiguous()
        for member, network in enumerate(model.networks)
        for name, value in network.state_dict().items()
    }
    arrays = {f"calibration/{name}": array for name, array in model.calibration.items()}
    for name, array in (arrays | {"trained_rows": model.trained_rows}).items():
        tensors[name] = torch.from_numpy(np.array(array, order="C"))
    with atomic_path(path) as scratch:
        scratch.write_bytes(save(tensors, {"eform": json.dumps(header)}))


def find_model(path: ModelPath, stored_hash: str | None = None) -> Path:
    """The model file that `path` means: a name's, itself, or the one in a run folder.

    None means the default. A name gives the file with `stored_hash`, if any release had that one.
    """
    if path is None:
        return find_named(None, stored_hash)
    if is_name(path):
        if _model_files(Path(path)):
            log.warning("%s means the named model: write ./%s for the folder", path, path)
        return find_named(str(path), stored_hash)
    path = Path(path).expanduser()
    if path.is_file():
        return path
    if not path.is_dir():
        raise InputError(f"there is no model at {path}; the named models are {', '.join(NAMED)}")
    found = _model_files(path)
    if not found:
        raise InputError(f"{path} holds no {FILE_NAME}: has its run finished?")
    if len(found) > 1:
        raise InputError(f"{path} holds {len(found)} folds: name one, such as {found[0].parent}")
    return found[0]


def _model_files(folder: Path) -> list[Path]:
    return [*folder.glob(FILE_NAME)] or sorted(folder.glob(f"fold_*/{FILE_NAME}"))


def find_shipped(stored_hash: str | None) -> Path:
    """The `matbench` model, or the earlier one that stored work with this hash began with."""
    return find_named("matbench", stored_hash)


def load_model(path: ModelPath = None) -> Model:
    path = find_model(path)
    try:
        return _assemble(*_read(path))
    except InputError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not a whole eform model file: {one_line(error)}") from error


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["eform"])
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    check_format(header, FORMAT, path)
    return _from_format_1(header) if header["format"] == 1 else header, tensors


def _assemble(header: dict[str, Any], tensors: dict[str, Tensor]) -> Model:
    trained_rows = tensors.pop("trained_rows").numpy()
    calibration = {name: value.numpy() for name, value in _below("calibration/", tensors).items()}
    networks = []
    for member in range(header["members"]):
        # The throw-away initial weights must not move the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            networks.append(Network(NetworkSettings(**header["network"])))
        networks[-1].load_state_dict(_below(_member_prefix(member), tensors))
    first, *siblings = networks
    return Model(
        first,
        GraphSettings(**header["graph"]),
        header["elements"],
        header["provenance"],
        trained_rows,
        Target(**header["target"]),
        calibration,
        siblings,
    )


def _from_format_1(header: dict[str, Any]) -> dict[str, Any]:
    """One network, of a formation energy on the scale of its training data."""
    data = header["provenance"].get("data")
    own = data and data["name"] not in MP2019_DATA
    target = replace(FORMATION_ENERGY, scale="own") if own else FORMATION_ENERGY
    return header | {"members": 1, "target": asdict(target)}


def _member_prefix(member: int) -> str:
    return f"member_{member}/" if member else ""


def _below(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    names = {name.removeprefix(prefix): name for name in tensors if name.startswith(prefix)}
    return {short: tensors[name] for short, name in names.items() if prefix or "/" not in short}
