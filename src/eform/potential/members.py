"""BRIDGE"""

from eform.potential.predictor import Member
from eform.structure.record import Prediction

__all__ = ["Member", "Prediction"]
