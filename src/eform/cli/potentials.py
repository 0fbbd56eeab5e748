"""The `potential=` group: an ASE calculator, and a record of which one it is."""

from functools import partial
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import OmegaConf

from eform.errors import InputError, one_line
from eform.potential.ase_potential import Potential


def is_eform(config: dict[str, Any]) -> bool:
    return bool(config["calculator"]["_target_"] == "eform.Calculator")


def own_class(network: dict[str, Any]) -> str | None:
    """The class that the `network` group names. A model file says which of ours it needs."""
    return None if network["_target_"] == "eform" else str(network["_target_"])


def open_potential(
    config: dict[str, Any],
    model: Any = None,
    network: str | None = None,
    stored: dict[str, Any] | None = None,
    **notes: str,
) -> Potential:
    """`model` and `network` are the command's own. The record names files without their folders.

    `stored` is the record of work that is being resumed: a name then means the model it began with.
    """
    calculator = config["calculator"]
    arguments = {key: _file_name(value) for key, value in calculator.items() if key != "device"}
    record = {"name": str(config["name"]), "calculator": arguments, **notes}
    if is_eform(config):
        from eform.potential.file import find_model
        from eform.potential.named import file_hash

        named = calculator.get("model")
        hashes = iter(((stored or {}).get("weights_sha256") or "").split("+"))
        members = named if isinstance(named, list) else [named]
        paths = [find_model(each, next(hashes, None)) for each in members]
        record["weights_sha256"] = "+".join(map(file_hash, paths))
        # Scoring and labelling need the model as it was trained, whatever users get by default.
        calculator = {"scale": "own", "untrained_forces": True, "network": network} | calculator
        calculator["model"] = list(map(str, paths)) if members is named else str(paths[0])
    elif network or (model is not None and model not in calculator.values()):
        raise InputError(
            "model= is for potential=eform, as is network=; see potential.calculator for others"
        )
    return Potential(partial(_build, calculator), record)


def _build(calculator: dict[str, Any]) -> Any:
    try:
        return instantiate(OmegaConf.create(calculator), _convert_="all")
    except InstantiationException as error:
        raise InputError(
            f"{calculator['_target_']}: {one_line(error.__cause__ or error)}"
        ) from None


def _file_name(value: Any) -> Any:
    if isinstance(value, list):
        return [_file_name(each) for each in value]
    return Path(value).name if isinstance(value, str) else value
