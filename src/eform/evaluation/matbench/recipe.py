"""The settings behind a submission, and the script that trains and scores it again."""

import json
from collections.abc import Sequence
from typing import Any

from eform.data.matbench import DEFAULT_TASK
from eform.evaluation.matbench.scores import Fold
from eform.training.run.folder import flatten

# What describes the machine or the file, not the recipe.
_NOT_SETTINGS = ("format", "run_dir", "data.", "kept", "sources")
_SCRIPT = '''"""Reproduce this submission: it trains the five folds, then writes the results."""

import subprocess
import sys

SHARED = {shared}
FOLDS = {folds}
SCORING = {scoring}

eform = [sys.executable, "-m", "eform"]
for settings in FOLDS:
    subprocess.run([*eform, "train", "experiment=plain", *SHARED, *settings], check=True)
subprocess.run([*eform, "evaluate", "task=matbench", *SCORING], check=True)
'''


def recipe(fold: Fold) -> dict[str, Any]:
    """The fold's settings by their dotted keys; an ensemble has one such table for each member."""
    if fold.members:
        return {f"member_{index}": recipe(one) for index, one in enumerate(fold.members)}
    config = flatten(fold.config)
    unused = _NOT_SETTINGS if fold.networks == ["eform"] else (*_NOT_SETTINGS, "graph.", "model.")
    settings = {
        key: value
        for key, value in config.items()
        if not key.startswith(unused) and not key.endswith("_sha256")
    }
    if fold.task is None or fold.task.name == DEFAULT_TASK:
        return settings
    return {"data.task": fold.task.name, "data.pooling": config.get("data.pooling"), **settings}


def script(tasks: Sequence[list[Fold]]) -> str:
    """`tasks` holds each task's folds. The first task's run folder gets the submission."""
    overrides, run_dirs = [], []
    for number, folds in enumerate(tasks):
        stem = f"runs/task_{number}" if number else "runs/submission"
        run_dirs.append([f"{stem}_{index}" for index in range(len(folds[0].members))] or [stem])
        overrides += [
            [f"run_dir={run_dir}", *(_override(*setting) for setting in recipe(one).items())]
            for fold in folds
            for run_dir, one in zip(run_dirs[-1], fold.models, strict=True)
        ]
    members = run_dirs[0] if tasks[0][0].members else []
    scoring = ["run_dir=runs/submission", f"members={_listed(members)}"]
    if len(tasks) > 1:
        scoring.append(f"merge={_listed([_listed(own) for own in run_dirs[1:]])}")
    shared = [setting for setting in overrides[0] if all(setting in own for own in overrides)]
    own_settings = [[setting for setting in own if setting not in shared] for own in overrides]
    return _SCRIPT.format(
        shared=json.dumps(shared, indent=4),
        folds=json.dumps(own_settings, indent=4),
        scoring=json.dumps(scoring),
    )


def _override(key: str, value: Any) -> str:
    is_new = key.startswith("network.") and key != "network._target_"
    return f"{'++' * is_new}{key}={json.dumps(value, ensure_ascii=False)}"


def _listed(names: Sequence[str]) -> str:
    return f"[{','.join(names)}]"
