"""Formation energies, forces and relaxed geometries from one crystal graph network."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from eform.errors import InputError, UnsupportedElementError

if TYPE_CHECKING:
    from eform.inference.calculator import Calculator
    from eform.inference.predictor import Predictor, load

__version__ = "0.1.0"
__all__ = ["Calculator", "InputError", "Predictor", "UnsupportedElementError", "load"]

# Imported on first use, so that `eform --help` and file-reading workers start without torch.
_MODULES = {"Calculator": "calculator", "Predictor": "predictor", "load": "predictor"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'eform' has no attribute {name!r}")
    return getattr(import_module(f"eform.inference.{_MODULES[name]}"), name)
