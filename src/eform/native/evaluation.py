"""BRIDGE"""

from typing import Any

from eform.structure.record import Prediction as Evaluation

Engine = Any
__all__ = ["Engine", "Evaluation"]
