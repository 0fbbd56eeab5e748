"""Where the Hydra configs are. They hold training's defaults, and the dataclasses read them."""

from functools import cache, reduce
from operator import getitem
from pathlib import Path
from typing import Any

import yaml

_PACKAGE = Path(__file__).resolve().parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"


def default(key: str) -> Any:
    """The value that `eform train data=file` has for a dotted key."""
    return reduce(getitem, key.split("."), _training_config())


@cache
def _training_config() -> dict[str, Any]:
    def read(name: str) -> Any:
        return yaml.safe_load((CONF / f"{name}.yaml").read_bytes())

    return {**read("train"), "data": read("data/file"), "trainer": read("trainer/default")}
