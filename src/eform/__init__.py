"""Formation energies, forces and relaxed geometries from one crystal graph network."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from eform.errors import InputError, UnsupportedElementError

if TYPE_CHECKING:
    from eform.api import predict, relax, screen, search
    from eform.potential.calculator import Calculator
    from eform.potential.domain import OutOfDomainWarning
    from eform.potential.predictor import Predictor, load

__version__ = "0.1.0"
__all__ = [
    "Calculator",
    "InputError",
    "OutOfDomainWarning",
    "Predictor",
    "UnsupportedElementError",
    "load",
    "predict",
    "relax",
    "screen",
    "search",
]

# Imported on first use, so that `eform --help` and file-reading workers start at once.
_MODULES = {
    "Calculator": "potential.calculator",
    "OutOfDomainWarning": "potential.domain",
    **dict.fromkeys(("Predictor", "load"), "potential.predictor"),
    **dict.fromkeys(("predict", "relax", "screen", "search"), "api"),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'eform' has no attribute {name!r}")
    return getattr(import_module(f"eform.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        """Importing the folder `relax` would otherwise hide the function `eform.relax`."""
        if not (name in _MODULES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
