"""A run's finished folds, and Matbench's scores of them."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from eform.data.folds import FOLDS
from eform.data.matbench import DEFAULT_TASK, Task, find_task
from eform.errors import InputError
from eform.evaluation.matbench.fold_files import read_history, read_test_rows
from eform.potential.named import is_name
from eform.potential.target import FORMATION_ENERGY, Target
from eform.training.class_scores import class_scores
from eform.training.run.folder import RunFolder, differences

log = logging.getLogger(__name__)
MAPE_FLOOR = 1e-5  # Matbench skips labels this near to zero
INTERVAL_STDS = NormalDist().inv_cdf(0.975)  # half of Matbench's 95% interval
# Test MAE on the official folds in eV/atom, from the models' Matbench submissions.
PUBLISHED: dict[str, tuple[float, ...]] = {
    "coGN": (0.0174, 0.0167, 0.0168, 0.0173, 0.0169),
    "iComFormer": (0.01649, 0.01612, 0.01631, 0.01709, 0.01672),
}
# Of other tasks' leaderboards, the mean over the folds of the MAE, or of a class's ROC-AUC.
PUBLISHED_MEANS = {
    "phonons": {"MEGNet": 28.76, "coGN": 29.71, "CGCNN": 57.8},
    "log_kvrh": {"coNGN": 0.0491},
    "log_gvrh": {"coNGN": 0.067},
    "dielectric": {"MODNet": 0.271},
    "mp_gap": {"coGN": 0.156},
    "mp_is_metal": {"CGCNN": 0.952},
}


def matbench_scores(target: np.ndarray, prediction: np.ndarray) -> dict[str, float]:
    error = np.abs(prediction - target)
    large = np.abs(target) > MAPE_FLOOR
    return {
        "mae": float(error.mean()),
        "rmse": float(np.sqrt(np.square(error).mean())),
        "mape": float((error[large] / np.abs(target[large])).mean()) if large.any() else 0.0,
        "max_error": float(error.max()),
    }


@dataclass(frozen=True)
class Fold:
    """`rows` has id, prediction, target, formula and `seen`, and may have std.

    An unsupported row's prediction is NaN. A row is seen if the starting model learnt from it.
    Neither is scored. Only an ensemble has `members`.
    """

    number: int
    config: dict[str, Any]
    metrics: dict[str, Any]
    rows: pd.DataFrame
    history: pd.DataFrame
    members: tuple["Fold", ...] = ()
    source: Path | None = None  # the copy of a user's own network

    @property
    def models(self) -> tuple["Fold", ...]:
        return self.members or (self,)

    @property
    def target(self) -> Target:
        return Target(**self.metrics["target"]) if self.metrics.get("target") else FORMATION_ENERGY

    @property
    def task(self) -> Task | None:
        """Formation energies from any file may hold the official rows, as rebuilt Matbench does."""
        if name := self.metrics.get("task"):
            return find_task(name)
        is_e_form = self.target.is_energy and self.target.name == FORMATION_ENERGY.name
        return find_task(DEFAULT_TASK) if is_e_form else None

    @property
    def networks(self) -> list[str]:
        """The names of its kinds of network, such as `eform` or `my_net.MyNet`."""
        return list(dict.fromkeys(one.config["network"]["_target_"] for one in self.models))

    @property
    def teachers(self) -> list[str]:
        """The potentials whose labels shaped any member's weights, through all fine-tuning."""
        return self._learnt_from("teachers")

    @property
    def sources(self) -> list[str]:
        """Likewise, the files of DFT frames beside the data set."""
        return self._learnt_from("sources")

    def _learnt_from(self, key: str) -> list[str]:
        names = set()
        for model in self.models:
            stage = model.metrics.get("training")
            while isinstance(stage, dict):
                for one in stage.get(key) or ():
                    names.add(str(one.get("name") if isinstance(one, dict) else one))
                stage = stage.get("init_from")
        return sorted(names)

    @property
    def scored_rows(self) -> pd.DataFrame:
        return self.rows[~self.rows.seen].dropna(subset=["prediction", "target"])

    @property
    def is_calibrated(self) -> bool:
        return "std" in self.rows and bool(np.isfinite(self.scored_rows["std"]).all())

    @property
    def scores(self) -> dict[str, float]:
        """A classifier's `mae` is that of its probabilities."""
        target, prediction = self.scored_rows[["target", "prediction"]].to_numpy().T
        scores = matbench_scores(target, prediction)
        if self.target.is_class:
            return class_scores(target, prediction) | {"mae": scores["mae"]}
        return scores


def read_folds(run_dir: Path) -> list[Fold]:
    """The folds that have finished, and have test rows that can be scored."""
    folds, leaks = [], []
    for number in range(FOLDS):
        folder = RunFolder.of_fold(run_dir, number)
        if not folder.metrics.exists():
            continue
        metrics = folder.read_metrics()
        if metrics["fold"] != number:
            raise InputError(f"{folder.path} holds the run of fold {metrics['fold']}")
        if test := metrics["test"]:
            rows, history = read_test_rows(folder, test), read_history(folder)
            source = folder.network if folder.network.exists() else None
            fold = Fold(number, folder.read_config(), metrics, rows, history, source=source)
            if fold.target.is_class and fold.scored_rows.target.nunique() == 1:
                leaks.append(f"fold {number} has no score, as its test rows are all of one class")
            elif len(fold.scored_rows):
                folds.append(fold)
            elif seen := test["seen_by_init"]:
                leaks.append(
                    f"fold {number} has no score, as it started from weights that saw {seen:,} of "
                    f"its {len(rows):,} test rows: train it without that init_from"
                )
    if not folds:
        raise InputError(
            "; ".join(leaks) or f"{run_dir} holds no finished fold with test predictions"
        )
    for leak in leaks:
        log.warning(leak)
    if not same_data(folds):
        raise InputError(f"the folds in {run_dir} were trained on different data")
    return folds


def same_data(folds: list[Fold]) -> bool:
    return all(
        fold.metrics["data"]["sha256"] == folds[0].metrics["data"]["sha256"]
        and fold.target.same_property(folds[0].target)
        for fold in folds
    )


def published_folds(folds: list[Fold]) -> dict[str, tuple[float, ...]]:
    """Other models' MAE on each official fold of this task, where we have it."""
    return PUBLISHED if _comparable_task(folds) == DEFAULT_TASK else {}


def published_means(folds: list[Fold]) -> dict[str, float]:
    return PUBLISHED_MEANS.get(_comparable_task(folds), {})


def _comparable_task(folds: list[Fold]) -> str:
    """Empty unless the rows are the task's, and the models learnt from its training rows alone."""
    had_more = any(fold.rows.seen.any() or fold.teachers or fold.sources for fold in folds)
    task, ids = folds[0].task, folds[0].rows.id
    return task.name if task and ids.str.startswith(task.id_prefix).all() and not had_more else ""


def coverage(folds: list[Fold]) -> float | None:
    """The share of the scored rows within Matbench's 95% interval, if they have one."""
    if not all(fold.is_calibrated for fold in folds):
        return None
    rows = pd.concat(fold.scored_rows for fold in folds)
    return float(((rows.prediction - rows.target).abs() <= INTERVAL_STDS * rows["std"]).mean())


def mae_by_element(folds: list[Fold]) -> dict[str, float]:
    """Over the scored rows that hold each element."""
    rows = pd.concat(fold.scored_rows for fold in folds)
    rows["error"] = (rows.prediction - rows.target).abs()
    rows["element"] = rows.formula.map(re.compile("[A-Z][a-z]?").findall)
    return dict(rows.explode("element").groupby("element").error.mean())


def mixed_starts(folds: list[Fold]) -> bool:
    """Whether the folds began with different weights, other than each with a file of its own."""
    for models in zip(*(fold.models for fold in folds), strict=True):
        sources = [model.config["init_from"] for model in models]
        own_files = len(set(sources)) == len(sources) and all(
            source and not is_name(source) for source in sources
        )
        if not own_files and len({model.config["init_from_sha256"] for model in models}) > 1:
            return True
    return False


def summarise(folds: list[Fold]) -> dict[str, Any]:
    """Each fold's scores, with their mean and their standard deviation (ddof 0)."""
    table = pd.DataFrame([fold.scores for fold in folds])
    changed = {
        key
        for fold in folds
        for first, model in zip(folds[0].models, fold.models, strict=True)
        for key in differences(first.config, model.config)
    }
    member_maes = np.mean([[one.scores["mae"] for one in fold.members] for fold in folds], axis=0)
    target, task = folds[0].target, folds[0].task
    named = {"property": target.name, "task": task.name if task else None}
    changed -= {"fold"} if mixed_starts(folds) else {"fold", "init_from_sha256"}
    return {
        "data": folds[0].metrics["data"],
        "unit": target.unit,
        **({} if named["task"] == DEFAULT_TASK else named),
        "folds": [
            {
                "fold": fold.number,
                "rows": len(fold.rows),
                "unsupported": fold.rows.id[fold.rows.prediction.isna()].tolist(),
                "seen_by_init": fold.metrics["test"]["seen_by_init"],
                **fold.scores,
            }
            for fold in folds
        ],
        "mean": table.mean().to_dict(),
        "std": table.std(ddof=0).to_dict(),
        "member_maes": member_maes.tolist(),
        "settings_that_differ": sorted(changed),
    }
