"""Any ASE calculator, in a form that a worker process can build."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Potential:
    """`make` builds the calculator. `record` holds its `name`, and is stored with its results."""

    make: Callable[[], Any]
    record: Mapping[str, Any]
