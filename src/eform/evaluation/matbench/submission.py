"""The folder that Matbench's leaderboard takes."""

import datetime
import gzip
import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from eform import __version__
from eform.data.folds import FOLDS
from eform.errors import InputError, require
from eform.evaluation.matbench.recipe import recipe, script
from eform.evaluation.matbench.scores import INTERVAL_STDS, Fold
from eform.storage import atomic_path, write_json, write_text
from eform.training.class_scores import MATBENCH_SCORES

BENCHMARK, MATBENCH_VERSION = "matbench_v0.1", "0.6"
DESCRIPTION = (
    "An invariant message-passing network on a smooth K-nearest-neighbour graph, with bond angles "
    "through Legendre polynomials."
)
TRAINING = (
    "Each fold's model is trained with {} on that fold's training rows; the parameters recorded "
    "with each fold give its settings."
)
OPTIMIZERS = {"muon": "Muon", "adamw": "AdamW"}
# A class's folds follow from its labels, so they are known by the SHA-256 of their test ids.
CLASS_FOLDS = {
    "mp_is_metal": ("a065eb55720d", "954476ca26f8", "10c126bc485b", "9e82d3042f5f", "2c34073116b4")
}


@dataclass(frozen=True)
class SubmissionSettings:
    """Without a `name` or a `description`, it takes the network's."""

    name: str | None = None
    authors: str = ""
    notes: str = ""
    source_url: str | None = None
    description: str | None = None

    def __post_init__(self) -> None:
        if self.name is not None and not re.fullmatch(r"\w[\w.+-]*", self.name):
            raise InputError("submission.name may hold letters, digits and . + - _ only")


def obstacle(folds: list[Fold]) -> str | None:
    """Why these folds of one task cannot be submitted, if they cannot."""
    for fold in folds:
        if fold.teachers:
            return (
                f"the model of fold {fold.number} has learnt from a teacher "
                f"({', '.join(fold.teachers)}), which has seen the Materials Project"
            )
        if fold.sources:
            return (
                f"the model of fold {fold.number} has learnt from other data than its training "
                f"rows ({', '.join(fold.sources)})"
            )
    if missing := sorted(set(range(FOLDS)) - {fold.number for fold in folds}):
        return f"there is no score for fold {', '.join(map(str, missing))}"
    if (task := folds[0].task) is None:
        return f"{folds[0].target.name} on this data is not a Matbench task"
    for fold in folds:
        if seen := fold.metrics["test"]["seen_by_init"]:
            return f"fold {fold.number} started from weights that saw {seen:,} of its test rows"
        ids = sorted(fold.rows.id)
        if task.is_class:
            digest = hashlib.sha256("\n".join(ids).encode()).hexdigest()
            if not digest.startswith(CLASS_FOLDS[task.name][fold.number]):
                return f"the test rows of fold {fold.number} are not Matbench's"
        elif ids != (official := task.test_ids(fold.number)):
            return f"the test rows of fold {fold.number} are not Matbench's {len(official):,}"
        if len(blank := fold.rows.id[~np.isfinite(fold.rows.prediction)]):
            return (
                f"fold {fold.number} has {len(blank)} unsupported rows, such as {blank.iloc[0]}, "
                "with an element that it never saw"
            )
    return None


def write_submission(
    folds: list[Fold],
    parent: Path,
    settings: SubmissionSettings,
    other_tasks: Sequence[list[Fold]] = (),
) -> Path:
    """Write one task's folds, and with them the folds of each of `other_tasks`."""
    tasks: dict[str, list[Fold]] = {}
    for own in (folds, *other_tasks):
        if (reason := obstacle(own)) or own[0].task is None:
            where = f" (on {own[0].metrics['data']['name']})" if other_tasks else ""
            raise InputError(f"no submission: {reason}{where}")
        dataset = own[0].task.dataset
        require(dataset not in tasks, f"no submission: two of its runs are of {dataset}")
        tasks[dataset] = own
    notes = [
        f"{dataset}: {note}" if other_tasks else note
        for dataset, own in tasks.items()
        for note in (*_warning(own), *_notes(own))
    ]
    source = f"Source: {settings.source_url}" if settings.source_url else ""
    models = [model for own in tasks.values() for fold in own for model in fold.models]
    networks = dict.fromkeys(re.split("[.:]", model.networks[0])[-1] for model in models)
    algorithm, modules = settings.name or "+".join(networks), _own_modules(models)
    packages = ("eform", "torch", "torch-geometric", "lightning")
    requirements = [f"{name}=={version(name)}" for name in packages]
    requirements.append(f"matbench=={MATBENCH_VERSION}")
    info = {
        "authors": settings.authors,
        "algorithm": algorithm,
        "algorithm_long": settings.description or _description(models),
        "bibtex_refs": "@software{eform, title={eform}, author={{The eform developers}}}",
        "notes": " ".join(filter(None, [settings.notes, *notes, source])),
        "requirements": {"python": [line.split("+")[0] for line in requirements]},
    }
    folder = parent / f"{BENCHMARK}_{algorithm}"
    for module, code in modules.items():
        write_text(folder / f"{module}.py", code)
    write_json(folder / "info.json", info)
    write_text(folder / "reproduce.py", script(list(tasks.values())))
    with atomic_path(folder / "results.json.gz") as scratch:
        scratch.write_bytes(gzip.compress(json.dumps(_results(tasks)).encode()))
    return folder


def _description(models: list[Fold]) -> str:
    parts = [
        DESCRIPTION
        if model.networks == ["eform"]
        else model.metrics["training"]["network"] or f"The network {model.networks[0]}."
        for model in models
    ]
    optimizers = sorted({OPTIMIZERS[model.config["optimizer"]["name"]] for model in models})
    return " ".join([*dict.fromkeys(parts), TRAINING.format(" or ".join(optimizers))])


def _own_modules(models: list[Fold]) -> dict[str, str]:
    """The code of users' networks, under the paths by which `reproduce.py` finds a lone file."""
    modules: dict[str, str] = {}
    digests: dict[str, str] = {}
    for model in models:
        if model.source:
            network, digest = model.networks[0], model.config["network_sha256"]
            parts = re.findall(r"\w+", network)
            name = "/".join(parts[:-1] or parts)
            is_same = digests.setdefault(name, digest) == digest
            require(is_same, f"no submission: its folds were trained with different code in {name}")
            modules[name] = model.source.read_text(encoding="utf-8")
    return modules


def _warning(folds: list[Fold]) -> list[str]:
    data = folds[0].metrics["data"]
    warning = f"Scored on {data['name']}, which is not the official Matbench file."
    return [] if data["official"] else [warning]


def _notes(folds: list[Fold]) -> list[str]:
    notes = []
    if (members := sum(model.config.get("members", 1) for model in folds[0].models)) > 1:
        notes.append(f"An ensemble: the mean of {members} models in each fold.")
    if any(model.config["init_from"] for fold in folds for model in fold.models):
        notes.append("Fine-tuned from earlier weights; see each fold's parameters.")
    return notes


def _results(tasks: dict[str, list[Fold]]) -> dict[str, Any]:
    data = {dataset: folds[0].metrics["data"] for dataset, folds in tasks.items()}
    metadata = {"eform": __version__, "data": data if len(data) > 1 else next(iter(data.values()))}
    if warnings := [warning for folds in tasks.values() for warning in _warning(folds)]:
        metadata["warning"] = " ".join(warnings)
    content = {
        "@module": "matbench.bench",
        "@class": "MatbenchBenchmark",
        "version": MATBENCH_VERSION,
        "tasks": {dataset: _task(dataset, folds) for dataset, folds in tasks.items()},
        "user_metadata": metadata,
        "benchmark_name": BENCHMARK,
        "datestamp": datetime.datetime.now(datetime.UTC).strftime("%Y.%m.%d %H:%M.%S"),
    }
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    return {**content, "hash": digest}


def _task(dataset: str, folds: list[Fold]) -> dict[str, Any]:
    calibrated = all(fold.is_calibrated for fold in folds)
    results = {
        f"fold_{fold.number}": {
            "data": dict(sorted(zip(fold.rows.id, fold.rows.prediction.tolist(), strict=True))),
            "parameters": recipe(fold),
            "scores": {
                name: score
                for name, score in fold.scores.items()
                if name in MATBENCH_SCORES or not fold.target.is_class
            },
            "uncertainty": _uncertainty(fold) if calibrated else None,
        }
        for fold in folds
    }
    return {
        "@module": "matbench.task",
        "@class": "MatbenchTask",
        "benchmark_name": BENCHMARK,
        "dataset_name": dataset,
        "results": results,
    }


def _uncertainty(fold: Fold) -> dict[str, dict[str, float]]:
    """What matbench's own `record` makes of `std`."""
    rows = fold.rows.sort_values("id")
    return {
        name: {
            "ci_lower": value - INTERVAL_STDS * std,
            "ci_upper": value + INTERVAL_STDS * std,
            "std": std,
        }
        for name, value, std in zip(rows.id, rows.prediction, rows["std"], strict=True)
    }
