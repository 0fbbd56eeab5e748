"""Several runs as one: within each fold, the mean of their test predictions."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from eform.errors import InputError
from eform.evaluation.matbench.scores import Fold, read_folds, same_data


def read_ensemble(run_dirs: Sequence[Path]) -> list[Fold]:
    """The folds that every run has finished. Each keeps the first run's config and history."""
    if len({path.resolve() for path in run_dirs}) < max(len(run_dirs), 2):
        raise InputError("members must name two or more run folders, each once")
    runs = [{fold.number: fold for fold in read_folds(path)} for path in run_dirs]
    if not same_data([fold for run in runs for fold in run.values()]):
        raise InputError("the members were trained on different data")
    shared = sorted(set(runs[0]).intersection(*runs))
    if not shared:
        raise InputError("no fold has finished in every member, and folds must not be mixed")
    return [_average([run[number] for run in runs]) for number in shared]


def _average(members: list[Fold]) -> Fold:
    first = members[0]
    if not all(member.rows.id.equals(first.rows.id) for member in members):
        raise InputError(f"the members have different test rows in fold {first.number}")
    # A row that one member cannot predict stays unsupported.
    predictions = np.array([member.rows.prediction for member in members])
    rows = first.rows.drop(columns="std", errors="ignore").assign(prediction=predictions.mean(0))
    rows["seen"] = np.any([member.rows.seen for member in members], axis=0)
    if rows.seen.all():
        raise InputError(f"in fold {first.number}, some member has learnt from each test row")
    if all(member.is_calibrated for member in members):
        own = np.mean([member.rows["std"] ** 2 for member in members], axis=0)
        rows["std"] = np.sqrt(own + predictions.var(axis=0, ddof=1))
    shared = ("data", "target", "task")
    metrics: dict[str, Any] = {key: value for key, value in first.metrics.items() if key in shared}
    metrics["test"] = {"seen_by_init": int(rows.seen.sum())}
    return replace(first, rows=rows, metrics=metrics, members=tuple(members))
