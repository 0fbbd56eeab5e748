"""The scores of a classifier's probabilities."""

import math

import numpy as np

MATBENCH_SCORES = ("accuracy", "balanced_accuracy", "f1", "rocauc")


def class_scores(target: np.ndarray, probability: np.ndarray) -> dict[str, float]:
    """Matbench rounds the probabilities before its `rocauc`, which is then the balanced accuracy.

    `ranking_auc` is the area under the ROC curve of the probabilities themselves.
    """
    is_true, is_called = target > 0.5, probability > 0.5
    is_right = is_true == is_called
    recalls = [is_right[rows].mean() for rows in (is_true, ~is_true) if rows.any()]
    false_rate, true_rate = roc_curve(target, probability)
    return {
        "accuracy": float(is_right.mean()),
        "balanced_accuracy": float(np.mean(recalls)),
        "f1": float(2 * (is_true & is_called).sum() / max(is_true.sum() + is_called.sum(), 1)),
        "rocauc": float(np.mean(recalls)) if len(recalls) == 2 else math.nan,
        "ranking_auc": float(np.trapezoid(true_rate, false_rate)),
    }


def roc_curve(target: np.ndarray, probability: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shares of the false and of the true rows that pass each threshold; NaN if it has none."""
    level = np.unique(-probability, return_inverse=True)[1]
    false, true = (np.r_[0, np.bincount(level, rows).cumsum()] for rows in (1 - target, target))
    return false / (false[-1] or math.nan), true / (true[-1] or math.nan)
