"""The size of one network's error, learnt from its errors on validation rows.

The logarithm of `std` is linear in the last layer's features, in how unusual these are among the
validation rows' (their leverage), and in a few numbers that cost nothing: see `describe`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from eform.structure.record import MAX_ATOMIC_NUMBER

ELEMENTS = MAX_ATOMIC_NUMBER + 1
# Chosen by cross-validation within the `matbench` model's validation rows. With few rows, the
# penalties leave little but one error bar for all.
PENALTY, SUMMARY_PENALTY = 300.0, 33.0
SUMMARIES = 5
OUTLIER = 8.0  # times the expected error; a wrong label pulls no harder than this
ITERATIONS = 40
LARGEST = 30.0  # times the largest `std` among the validation rows


def describe(numbers: np.ndarray, energies: np.ndarray, features: np.ndarray) -> np.ndarray:
    """The features, the elements' shares, and `SUMMARIES` numbers on the formula and energies."""
    counts = np.bincount(numbers, minlength=ELEMENTS)
    by_element = np.bincount(numbers, energies, ELEMENTS) / np.maximum(counts, 1)
    size, mean = len(numbers), energies.mean()
    among_all, within_elements = energies - mean, energies - by_element[numbers]
    summaries = [
        math.log(size / np.gcd.reduce(counts)),  # the formula's: a supercell is no less sure
        np.count_nonzero(counts),
        mean,
        math.sqrt(among_all @ among_all / size),
        math.log(0.01 + math.sqrt(within_elements @ within_elements / size)),
    ]
    return np.concatenate([features, np.sqrt(counts / size), summaries])


@dataclass(frozen=True)
class ErrorModel:
    """`whitening` [width, width] turns centred features into a vector whose square is the leverage.

    `weights` are for 1, for the log of the leverage, and for a description, which is first held
    within the validation rows' `ranges` [2, length]. `limits` bound the log of `std`, and
    `rows` counts the validation rows.
    """

    centre: np.ndarray
    whitening: np.ndarray
    ranges: np.ndarray
    weights: np.ndarray
    limits: np.ndarray
    rows: np.ndarray

    def std(self, numbers: np.ndarray, energies: np.ndarray, features: np.ndarray) -> float:
        white = (features - self.centre) @ self.whitening
        description = describe(numbers, energies, features).clip(*self.ranges)
        log_std = self.weights[0] + self.weights[1] * math.log(white @ white + 1 / self.rows)
        log_std += self.weights[2:] @ description
        return math.exp(min(max(log_std, self.limits[0]), self.limits[1]))

    @property
    def widest(self) -> float:
        """The largest `std` among the validation rows."""
        return math.exp(self.limits[1]) / LARGEST

    def times(self, factor: float) -> "ErrorModel":
        weights = np.concatenate([self.weights[:1] + math.log(factor), self.weights[1:]])
        return replace(self, weights=weights, limits=self.limits + math.log(factor))

    @classmethod
    def stored(cls, calibration: Mapping[str, np.ndarray], member: int) -> "ErrorModel | None":
        if "weights" not in calibration:
            return None
        return cls(*(calibration[part.name][member].astype(float) for part in fields(cls)))


def as_stored(models: Sequence[ErrorModel]) -> dict[str, np.ndarray]:
    """For `Model.calibration`: each part, with a first axis over the networks."""
    return {
        part.name: np.array([getattr(model, part.name) for model in models], dtype=np.float32)
        for part in fields(ErrorModel)
    }


def fit_error_model(
    descriptions: np.ndarray, errors: np.ndarray, folds: np.ndarray
) -> tuple[ErrorModel, np.ndarray]:
    """The model of the mean absolute error, and what a fit without its fold gives each row."""
    features = descriptions[:, : -ELEMENTS - SUMMARIES]
    centre, spread = features.mean(axis=0), _spread(features)
    standard = (features - centre) / spread
    root = np.linalg.cholesky(np.linalg.inv(standard.T @ standard + np.eye(len(centre))))
    # Left out, each row is as much a stranger as the crystals to come.
    own = np.square(standard @ root).sum(axis=1) + 1 / len(errors)
    inputs = np.column_stack([np.log(own / (1 - own)), descriptions])
    errors = np.maximum(np.abs(errors), 1e-6 * np.abs(errors).mean() + 1e-12)
    held_out = np.empty(len(errors))
    for fold in np.unique(folds):
        rest = inputs[folds != fold]
        weights = _fit_log_linear(rest, errors[folds != fold])
        within = inputs[folds == fold].clip(rest.min(axis=0), rest.max(axis=0))
        held_out[folds == fold] = np.exp(weights[0] + within @ weights[1:])
    weights = _fit_log_linear(inputs, errors)
    fitted = weights[0] + inputs @ weights[1:]
    ranges = np.array([descriptions.min(axis=0), descriptions.max(axis=0)])
    limits = np.array([fitted.min(), fitted.max() + math.log(LARGEST)])
    whitening, rows = root / spread[:, None], np.array(len(errors))
    return ErrorModel(centre, whitening, ranges, weights, limits, rows), held_out


def _fit_log_linear(inputs: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The likeliest weights for Laplace errors, by Fisher scoring. The first is the intercept."""
    centre, spread = inputs.mean(axis=0), _spread(inputs)
    design = np.column_stack([np.ones(len(inputs)), (inputs - centre) / spread])
    penalties = np.full(design.shape[1], PENALTY)
    penalties[0] = 0
    penalties[1] = penalties[-SUMMARIES:] = SUMMARY_PENALTY
    step = np.linalg.inv(design.T @ design + np.diag(penalties))
    weights = np.zeros(design.shape[1])
    weights[0] = math.log(errors.mean())
    for _ in range(ITERATIONS):
        surprise = np.minimum(errors * np.exp(-design @ weights), OUTLIER) - 1
        weights += 0.5 * step @ (design.T @ surprise - penalties * weights)
    coefficients = weights[1:] / spread
    # An unusual crystal is never the safer for it, whatever a few rows suggest.
    coefficients[0] = max(coefficients[0], 0)
    return np.concatenate([[weights[0] - coefficients @ centre], coefficients])


def _spread(columns: np.ndarray) -> np.ndarray:
    """Standard deviations, with 1 for a column that varies by rounding alone."""
    spread = columns.std(axis=0)
    return np.where(spread > 1e-4, spread, 1.0)
