"""What follows from an error bar: intervals, and the chance of lying near the hull.

Errors have heavier tails than a normal distribution, and are taken to follow Student's t with four
degrees of freedom. `std` is its width in the usual measure: ±1.645 `std` holds 90% of them.
"""

import math
from typing import Any

from eform.errors import require
from eform.potential.target import Target
from eform.structure.record import Prediction

LEVEL = 0.9
NORMAL_QUANTILE = 1.6448536269514722  # of LEVEL, on both sides
# In eV/atom, for a model whose own was not measured.
RELAXING_STD = 0.015
# In eV/atom: the least for a slab, a molecule or a strange cell, whose errors no row has shown.
OUT_OF_DOMAIN_STD = 0.15
OLDER_MODEL = (
    "the model has no calibration, as an earlier release trained it, so std, low, high and seen "
    "are empty: add one with `eform calibrate`"
)
NO_STD_OF_CLASS = "a probability has no error bar: std, low and high are empty"
TOO_FEW_ROWS = "the model had too few validation rows for error bars: std, low and high are empty"


def _student_quantile(level: float) -> float:
    """The half-width that holds a share `level` of Student's t with four degrees of freedom."""
    root = math.sqrt(1 - level**2)
    return 2 * math.sqrt(math.cos(math.acos(root) / 3) / root - 1)


STUDENT_SCALE = NORMAL_QUANTILE / _student_quantile(LEVEL)


def interval(value: Any, std: Any, level: float = LEVEL) -> tuple[Any, Any]:
    """The bounds that hold the true value with probability `level`; for numbers or arrays."""
    require(0 < level < 1, f"the level of an interval lies between 0 and 1, not at {level}")
    reach = STUDENT_SCALE * _student_quantile(level) * std
    return value - reach, value + reach


def error_bar(prediction: Prediction, target: Target) -> dict[str, Any]:
    """The columns that follow a value in a table."""
    low, high = interval(prediction.value, prediction.std)
    if low < target.least:
        low = target.least
    return {"std": prediction.std, "low": low, "high": high, "seen": prediction.seen}


def probability_within(distance: float, std: float, limit: float = 0.0) -> float:
    """The chance that a predicted hull distance is truly at most `limit`, all in eV/atom."""
    margin = limit - distance
    reach = math.hypot(margin, 2 * STUDENT_SCALE * std)
    sine = margin / reach if reach else 1.0
    return 0.5 + 0.25 * sine * (3 - sine**2)
