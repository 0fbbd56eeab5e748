"""Matbench's other tasks, rebuilt: make their data files, and score runs beside published models.

The table of tasks is Parquet, with `task`, `mbid`, `label`, `test_fold`, a column of test
predictions for each published model, and `geometry_of`: the `mbid` of a row of rebuilt Matbench.

    python benchmarks/tasks.py build TASKS REBUILT_MATBENCH data/ log_kvrh
    python train.py data=file data.path=data/rebuilt_log_kvrh.parquet data.label=label \\
        data.task=log_kvrh run_dir=runs/log_kvrh
    python benchmarks/tasks.py score TASKS runs/log_kvrh

`build` also writes trial_<task>.parquet, for choosing settings: fold 0's training rows alone, with
a quarter of them as its own fold 0. `score --without` that file leaves this quarter out.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from eform.data.matbench import find_task
from eform.evaluation.matbench.scores import INTERVAL_STDS, read_folds
from eform.potential.uncertainty import interval

MODELS = ["coNGN", "ALIGNN", "CGCNN"]
GEOMETRY = ["lattice", "numbers", "frac_coords"]


def build(tasks: pd.DataFrame, geometries: Path, folder: Path, names: list[str]) -> None:
    crystals = pd.read_parquet(geometries, columns=["mbid", *GEOMETRY]).set_index("mbid")
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or tasks.task.unique():
        rows = tasks[tasks.task == name].join(crystals, on="geometry_of")
        if find_task(name).is_class:
            rows["label"] = rows.label.astype(bool)
        path = folder / f"rebuilt_{name}.parquet"
        rows = rows[["mbid", "label", "test_fold", *GEOMETRY]]
        rows.to_parquet(path, index=False)
        print(f"{path}: {len(rows):,} rows")
        training = rows.query("test_fold != 0").sample(frac=1, random_state=0)
        training["test_fold"] = (np.arange(len(training)) % 4 > 0).astype(int)
        training.to_parquet(folder / f"trial_{name}.parquet", index=False)


def score(tasks: pd.DataFrame, run_dir: Path, without: Path | None) -> list[dict[str, object]]:
    """The MAE, or for a class the share that is wrong, with each paired 95% interval over rows.

    `in_90%` is the share of the labels that our 90% intervals hold.
    """
    folds = read_folds(run_dir)
    task, rows = folds[0].task, pd.concat(fold.scored_rows for fold in folds).set_index("id")
    assert task, f"{run_dir} was trained with no data.task"
    if without:
        rows = rows.drop(pd.read_parquet(without).query("test_fold == 0").mbid, errors="ignore")
    published = tasks[tasks.task == task.name].set_index("mbid").loc[rows.index, MODELS]
    predictions = published.astype(float).assign(ours=rows.prediction).dropna()
    if task.is_class:
        predictions = (predictions > 0.5).astype(float)
    errors = predictions.sub(rows.target[predictions.index], axis=0).abs()
    low, high = interval(rows.prediction, rows["std"])
    is_held = rows.target.between(low, high).where(rows["std"].notna()).astype(float)
    return [
        {
            "data": folds[0].metrics["data"]["name"],
            "folds": " ".join(str(fold.number) for fold in folds),
            "rows": len(errors),
            "ours": errors.ours.mean(),
            "model": model,
            "theirs": errors[model].mean(),
            "difference": (errors.ours - errors[model]).mean(),
            "margin": INTERVAL_STDS * (errors.ours - errors[model]).sem(),
            "in_90%": is_held.mean(),
            "in_90%_nonzero": is_held[rows.target != 0].mean(),
        }
        for model in MODELS
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    building, scoring = commands.add_parser("build"), commands.add_parser("score")
    for command in (building, scoring):
        command.add_argument("tasks", type=Path)
    building.add_argument("geometries", type=Path)
    building.add_argument("folder", type=Path)
    building.add_argument("names", nargs="*", help="default: every task")
    scoring.add_argument("run_dirs", nargs="+", type=Path)
    scoring.add_argument("--output", type=Path, help="a CSV of the scores")
    scoring.add_argument("--without", type=Path, help="the trial file that chose the recipe")
    options = parser.parse_args()
    tasks = pd.read_parquet(options.tasks)
    if options.command == "build":
        return build(tasks, options.geometries, options.folder, options.names)
    scores = (score(tasks, run_dir, options.without) for run_dir in options.run_dirs)
    table = pd.DataFrame(line for lines in scores for line in lines)
    print(table.to_string(index=False, float_format="%.4f"))
    if options.output:
        table.to_csv(options.output, index=False, float_format="%.5f")


if __name__ == "__main__":
    main()
