"""The folder that Matbench's leaderboard takes."""

import datetime
import gzip
import hashlib
import json
import re
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from eform import __version__
from eform.data.folds import FOLDS, official_id, official_test_folds
from eform.errors import InputError
from eform.evaluation.matbench.scores import Fold
from eform.storage import atomic_path, write_json, write_text
from eform.training.folder import flatten

BENCHMARK, TASK = "matbench_v0.1", "matbench_mp_e_form"
DESCRIPTION = (
    "An invariant message-passing network on a smooth K-nearest-neighbour graph, with bond angles "
    "through Legendre polynomials and a crystal-wide state. Each fold's model is trained with Muon "
    "on that fold's training rows; the parameters recorded with each fold give its settings."
)
# What describes the machine or the file, not the recipe.
_NOT_SETTINGS = ("format", "run_dir", "data.", "data_sha256", "init_from_sha256")
_SCRIPT = '''"""Reproduce this submission: it trains the five folds, then writes the results."""

import subprocess
import sys

FOLDS = {folds}
SCORING = {scoring}

eform = [sys.executable, "-m", "eform"]
for settings in FOLDS:
    subprocess.run([*eform, "train", *settings], check=True)
subprocess.run([*eform, "evaluate", "task=matbench", *SCORING], check=True)
'''


@dataclass(frozen=True)
class SubmissionSettings:
    name: str = "eform"
    authors: str = ""
    notes: str = ""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.+-]*", self.name):
            raise InputError("submission.name may hold letters, digits and . + - _ only")


def obstacle(folds: list[Fold]) -> str | None:
    """Why these folds cannot be submitted, if they cannot."""
    if missing := sorted(set(range(FOLDS)) - {fold.number for fold in folds}):
        return f"there are no test predictions for fold {', '.join(map(str, missing))}"
    test_folds = official_test_folds()
    for fold in folds:
        if seen := fold.metrics["test"]["seen_by_init"]:
            return f"fold {fold.number} started from weights that saw {seen:,} of its test rows"
        official = [official_id(int(row)) for row in np.flatnonzero(test_folds == fold.number)]
        if sorted(fold.rows.id) != official:
            return f"the test rows of fold {fold.number} are not Matbench's {len(official):,}"
        if len(blank := fold.rows.id[~np.isfinite(fold.rows.prediction)]):
            return (
                f"fold {fold.number} has {len(blank)} unsupported rows, such as {blank.iloc[0]}, "
                "with an element that it never saw"
            )
    return None


def write_submission(folds: list[Fold], parent: Path, settings: SubmissionSettings) -> Path:
    if reason := obstacle(folds):
        raise InputError(f"no submission: {reason}")
    data = folds[0].metrics["data"]
    metadata = {"eform": __version__, "data": data}
    notes = [settings.notes]
    if not data["official"]:
        metadata["warning"] = f"Scored on {data['name']}, which is not the official Matbench file."
        notes.append(metadata["warning"])
    if members := len(folds[0].members):
        notes.append(f"An ensemble: the mean of {members} models in each fold.")
    if any(model.config["init_from"] for fold in folds for model in fold.models):
        notes.append("Fine-tuned from earlier weights; see each fold's parameters.")
    folder = parent / f"{BENCHMARK}_{settings.name}"
    requirements = [f"{name}=={version(name)}" for name in ("eform", "torch", "lightning")]
    info = {
        "authors": settings.authors,
        "algorithm": settings.name,
        "algorithm_long": DESCRIPTION,
        "bibtex_refs": "@software{eform, title={eform}, author={{The eform developers}}}",
        "notes": " ".join(filter(None, notes)),
        "requirements": {"python": [line.split("+")[0] for line in requirements]},
    }
    write_json(folder / "info.json", info)
    write_text(folder / "reproduce.py", _script(folds))
    with atomic_path(folder / "results.json.gz") as scratch:
        scratch.write_bytes(gzip.compress(json.dumps(_results(folds, metadata)).encode()))
    return folder


def _script(folds: list[Fold]) -> str:
    members = [f"runs/submission_{index}" for index in range(len(folds[0].members))]
    overrides = [
        [f"run_dir={run_dir}"]
        + [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in _recipe(one).items()]
        for fold in folds
        for run_dir, one in zip(members or ["runs/submission"], fold.models, strict=True)
    ]
    scoring = ["run_dir=runs/submission", f"members=[{','.join(members)}]"]
    return _SCRIPT.format(folds=json.dumps(overrides, indent=4), scoring=json.dumps(scoring))


def _recipe(fold: Fold) -> dict[str, Any]:
    if fold.members:
        return {f"member_{index}": _recipe(one) for index, one in enumerate(fold.members)}
    return {
        k: value for k, value in flatten(fold.config).items() if not k.startswith(_NOT_SETTINGS)
    }


def _results(folds: list[Fold], metadata: dict[str, Any]) -> dict[str, Any]:
    results = {
        f"fold_{fold.number}": {
            "data": dict(sorted(zip(fold.rows.id, fold.rows.prediction.tolist(), strict=True))),
            "parameters": _recipe(fold),
            "scores": fold.scores,
            "uncertainty": None,
        }
        for fold in folds
    }
    task = {
        "@module": "matbench.task",
        "@class": "MatbenchTask",
        "benchmark_name": BENCHMARK,
        "dataset_name": TASK,
        "results": results,
    }
    content = {
        "@module": "matbench.bench",
        "@class": "MatbenchBenchmark",
        "version": "0.6",
        "tasks": {TASK: task},
        "user_metadata": metadata,
        "benchmark_name": BENCHMARK,
        "datestamp": datetime.datetime.now(datetime.UTC).strftime("%Y.%m.%d %H:%M.%S"),
    }
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    return {**content, "hash": digest}
