"""Run a queue of training trials, and tabulate their validation MAE. No trial reads test rows.

    python benchmarks/trials.py runs/trials --common "data=demo experiment=smoke" \\
        "seed=0" "seed=1" "model.width=64" "model.width=64 optimizer.lr=0.02"

The same command resumes the queue. Include a few seeds, to see the noise. A trial may start with
`variant=NAME`, for the changes that variant.py makes.

A short run on all rows underfits, and so hides what helps a long one. With `--rows N`, the trials
learn N of fold 0's training rows, and are scored on 8,000 others of them. Single-element rows are
scarce: a fifth of them all is scored, and the rest is learnt.
"""

import argparse
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import data_arguments, data_parser, fold_zero, write_rows

from eform.storage import read_record
from eform.training.run.folder import FORMAT

SCORED_ROWS = 8000


def write_part(data: Path | None, learnt: int, path: Path) -> set[str]:
    """Its fold 0 has the rows to score. Returns the ids of those with one element."""
    data_set, split = fold_zero(data)
    table, rows = data_set.table, np.random.default_rng(0).permutation(split.train)
    is_single = np.count_nonzero(table.compositions(rows), axis=1) == 1
    compounds, singles = rows[~is_single], rows[is_single]
    fifth = len(singles) // 5
    scored = np.r_[compounds[:SCORED_ROWS], singles[:fifth]]
    rest = np.r_[singles[fifth:], compounds[SCORED_ROWS:]][:learnt]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_rows(table, np.r_[scored, rest], path, test_fold=[0] * len(scored) + [1] * len(rest))
    return set(table.ids[singles[:fifth]].tolist())


def run_trial(folder: Path, common: list[str], singles: set[str] | None, trial: str) -> str:
    """Train, and return the trial's row of the table."""
    run_dir = folder / re.sub(r"[^\w.+-]+", "_", trial)
    program, own = ["-m", "eform", "train"], shlex.split(trial)
    if own and own[0].startswith("variant="):
        program = [str(Path(__file__).with_name("variant.py")), own.pop(0).removeprefix("variant=")]
    overrides = [*common, *own, f"test={singles is not None}", f"run_dir={run_dir}"]
    run_dir.mkdir(parents=True, exist_ok=True)
    with (run_dir / "log.txt").open("a") as log:
        command = [sys.executable, *program, *overrides]
        if subprocess.run(command, stdout=log, stderr=log).returncode:
            return f"| `{trial}` | failed: see {log.name} | | |"
    (path,) = run_dir.glob("fold_*/metrics.json")
    metrics = read_record(path, FORMAT)
    if singles is None:
        score = f"{1000 * metrics['validation']['mae']:.2f}"
    else:
        rows = pd.read_csv(path.with_name("predictions.csv"), index_col="id")
        errors = 1000 * (rows.prediction - rows.target).abs()
        score = f"{errors.mean():.2f}; single elements {errors[list(singles)].mean():.1f}"
    training = metrics["training"]
    return f"| `{trial}` | {score} | {training['epochs']:.2f} | {training['seconds']:.0f} |"


def main() -> None:
    parser = data_parser(__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("folder", type=Path)
    parser.add_argument("trials", nargs="+", help="each trial's overrides, as one argument")
    parser.add_argument("--common", default="", help="overrides for every trial")
    parser.add_argument("--rows", type=int, help="of the data, to learn")
    parser.add_argument("--jobs", type=int, default=1, help="trials to run at once")
    options = parser.parse_args()
    data, singles = options.data, None
    if options.rows:
        data = options.folder / f"{options.rows}_rows.parquet"
        singles = write_part(options.data, options.rows, data)
    common = [*data_arguments(data), *shlex.split(options.common)]
    print("| trial | validation MAE, meV/atom | epochs | seconds |\n|---|---|---|---|", flush=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        for row in pool.map(partial(run_trial, options.folder, common, singles), options.trials):
            print(row, flush=True)


if __name__ == "__main__":
    main()
