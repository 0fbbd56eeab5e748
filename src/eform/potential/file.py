"""The model file: safetensors, with a JSON header and a checksum. Loading it runs no code.

The header begins with `crc32:` and eight hex digits. They are the CRC-32 of the whole file, with
zeros in their own place.
"""

import hashlib
import json
import zlib
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from eform.errors import InputError, one_line, require
from eform.migrations import model_file, newest, upgrade
from eform.potential import named
from eform.potential.model import OWN_KIND, Model, Weights
from eform.potential.named import NAMED, find_named, is_name
from eform.potential.target import Target
from eform.storage import atomic_path
from eform.structure.neighbors import Cutoff, GraphSettings

FORMAT = newest(model_file.STEPS)
FILE_NAME = "model.safetensors"
MARK, BLANK = b"crc32:", b"00000000"
ModelPath = str | PathLike[str] | None


def save_model(model: Model, path: Path, half: bool = False) -> None:
    """With `half`, matrices are rounded to 16 bits, as in the package's own newer models."""
    members = [Weights.of(network) for network in model.networks]
    header = {
        "checksum": (MARK + BLANK).decode(),
        "format": FORMAT,
        "kind": members[0].kind,
        "graph": asdict(model.graph),
        "network": members[0].settings,
        "members": len(members),
        "target": asdict(model.target),
        "default_scale": model.stated_scale,
        "elements": model.elements,
        "provenance": model.provenance,
    }
    arrays = {f"calibration/{name}": array for name, array in model.calibration.items()}
    arrays["trained_rows"] = model.trained_rows
    if model.reference_energies is not None:
        arrays["reference_energies"] = model.reference_energies.astype(float)
    for index, member in enumerate(members):
        for name, array in member.arrays.items():
            is_halved = half and member.kind == OWN_KIND and array.ndim == 2
            arrays[_member_prefix(index) + name] = array.astype(np.float16) if is_halved else array
    arrays = {name: np.array(array, order="C") for name, array in arrays.items()}
    with atomic_path(path) as scratch:
        scratch.write_bytes(_sealed(save(arrays, {"eform": json.dumps(header)})))


def _sealed(content: bytes) -> bytes:
    """The same bytes, with the checksum that they ought to have."""
    head, _, rest = content.partition(MARK)
    tail = rest[len(BLANK) :]
    return head + MARK + b"%08x" % zlib.crc32(tail, zlib.crc32(head + MARK + BLANK)) + tail


def find_model(path: ModelPath, stored_hash: str | None = None) -> Path:
    """The model file that `path` means: a name's, itself, or the one in a run folder.

    None means the default. A name gives the file with `stored_hash`, if any release had that one.
    """
    if path is None:
        return find_named(None, stored_hash)
    if is_name(path):
        found = find_named(str(path), stored_hash)
        require(
            bool(stored_hash) or not _model_files(Path(path)),
            f"{path} is both a named model and a folder here: write ./{path} for the folder, or "
            f"{found} for the named model",
        )
        return found
    path = Path(path).expanduser()
    if path.is_file():
        return path
    if not path.is_dir():
        raise InputError(f"there is no model at {path}; the named models are {', '.join(NAMED)}")
    files = _model_files(path)
    if not files:
        raise InputError(f"{path} holds no {FILE_NAME}: has its run finished?")
    if len(files) > 1:
        raise InputError(f"{path} holds {len(files)} folds: name one, such as {files[0].parent}")
    return files[0]


def _model_files(folder: Path) -> list[Path]:
    return [*folder.glob(FILE_NAME)] or sorted(folder.glob(f"fold_*/{FILE_NAME}"))


def load_model(path: ModelPath = None, network: Any = None) -> Model:
    """With PyTorch networks, for training."""
    model = read_model(path, network)
    first, *siblings = (weights.to_torch() for weights in model.networks)
    return replace(model, network=first, siblings=siblings)


def read_model(path: ModelPath = None, network: Any = None) -> Model[Weights]:
    """With its networks as NumPy arrays, which needs no PyTorch. `network` is as for `load`."""
    path = find_model(path)
    try:
        with safe_open(path, "numpy") as file:
            stored = json.loads(file.metadata()["eform"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return _assemble(_verified(stored, path), arrays, network)
    except InputError:
        raise
    except (SafetensorError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a whole eform model file: {one_line(error)}") from error


def _verified(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """The header in today's format, if the file is as it was written."""
    header, content = upgrade(stored, model_file.STEPS, path), path.read_bytes()
    if "checksum" in stored or stored["format"] >= model_file.FIRST_WITH_CHECKSUM:
        whole = _sealed(content) == content
    else:
        digest = hashlib.sha256(content).hexdigest()
        whole = digest in named.WITHOUT_CHECKSUM or not path.is_relative_to(named.FOLDER)
        if digest == named.FIRST_UNIVERSAL:
            header["default_scale"] = "mp2020"
    remedy = "install eform again" if path.is_relative_to(named.FOLDER) else "restore it"
    require(whole, f"{path} is damaged, as its content does not match its checksum: {remedy}")
    return header


def _assemble(header: dict[str, Any], arrays: dict[str, np.ndarray], maker: Any) -> Model[Weights]:
    trained_rows, references = arrays.pop("trained_rows"), arrays.pop("reference_energies", None)
    if header["kind"] == OWN_KIND:
        arrays |= {name: one.astype("f4") for name, one in arrays.items() if one.dtype == "f2"}
    first, *siblings = (
        Weights(header["kind"], header["network"], _below(_member_prefix(member), arrays), maker)
        for member in range(header["members"])
    )
    return Model(
        first,
        (GraphSettings if first.kind == OWN_KIND else Cutoff)(**header["graph"]),
        header["elements"],
        header["provenance"],
        trained_rows,
        Target(**header["target"]),
        _below("calibration/", arrays),
        siblings,
        header["default_scale"],
        references,
    )


def _member_prefix(member: int) -> str:
    return f"member_{member}/" if member else ""


def _below(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    names = {name.removeprefix(prefix): name for name in arrays if name.startswith(prefix)}
    return {short: arrays[name] for short, name in names.items() if prefix or "/" not in short}
