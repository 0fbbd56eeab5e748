"""Running a Hydra program, with one-line errors for what a user can mend."""

import os
import platform
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import TypeAdapter, ValidationError

from eform.defaults import CONF
from eform.errors import InputError, one_line

Settings = TypeVar("Settings")


def run_hydra(name: str, task: Callable[[DictConfig], Any], arguments: list[str]) -> int:
    """Run `task` with `conf/<name>.yaml`, and return the exit status."""
    # Hydra then raises instead of printing a traceback.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    command = sys.argv
    sys.argv = [command[0], *arguments]

    process = (platform.node(), os.getpid())

    def with_real_command(config: DictConfig) -> Any:
        # DDP starts its other ranks from `sys.argv`, which must still hold the subcommand.
        sys.argv = command
        try:
            return task(config)
        except (InputError, OSError, OmegaConfBaseException) as error:
            if (platform.node(), os.getpid()) != process:
                # A launcher's job that exits leaves no result; an exception is carried home.
                raise InputError(_explain(error)) from None
            # Hydra would add lines of its own to an exception.
            sys.exit(f"error: {_explain(error)}")

    try:
        hydra.main(str(CONF), name, version_base="1.3")(with_real_command)()
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(_explain(error)) from error
    finally:
        sys.argv = command
    return 0


def typed(schema: type[Settings], config: DictConfig) -> Settings:
    """Check a config against a dataclass, and build it."""
    values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    try:
        return TypeAdapter(schema).validate_python(values, extra="forbid")
    except ValidationError as error:
        first = error.errors()[0]
        if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
            raise cause from None
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "unexpected_keyword_argument":
            raise InputError(f"there is no setting {key}; --help lists them") from None
        raise InputError(f"{key}={first['input']}: {first['msg']}") from None


def _explain(error: Exception) -> str:
    if isinstance(error, InputError | OSError):
        return one_line(error)
    message = str(error).split("Config search path")[0].split("See https")[0]
    if "To append to your config" in message:
        return f"{message.splitlines()[0]} There is no such setting; --help lists them."
    if isinstance(error, OmegaConfBaseException):
        return f"{error.full_key}: {message.splitlines()[0]}"
    return one_line(HydraException(message))
