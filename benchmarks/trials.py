"""Run a queue of training trials, and tabulate their validation MAE. No trial reads test rows.

    python benchmarks/trials.py runs/trials --common "data=demo experiment=smoke" \\
        "seed=0" "seed=1" "model.width=64" "model.width=64 optimizer.lr=0.02"

The same command resumes the queue. Include a few seeds, to see the noise. A trial may start with
`without=PART`, for the parts that without.py can take out.
"""

import argparse
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from eform.storage import read_record
from eform.training.run.folder import FORMAT


def run_trial(folder: Path, common: str, trial: str) -> str:
    """Train, and return the trial's row of the table."""
    run_dir = folder / re.sub(r"[^\w.+-]+", "_", trial)
    program, own = ["-m", "eform", "train"], shlex.split(trial)
    if own and own[0].startswith("without="):
        program = [str(Path(__file__).with_name("without.py")), own.pop(0).removeprefix("without=")]
    overrides = [*shlex.split(common), *own, "test=false", f"run_dir={run_dir}"]
    run_dir.mkdir(parents=True, exist_ok=True)
    with (run_dir / "log.txt").open("a") as log:
        command = [sys.executable, *program, *overrides]
        if subprocess.run(command, stdout=log, stderr=log).returncode:
            return f"| `{trial}` | failed: see {log.name} | | |"
    (path,) = run_dir.glob("fold_*/metrics.json")
    metrics = read_record(path, FORMAT)
    mae, training = 1000 * metrics["validation"]["mae"], metrics["training"]
    return f"| `{trial}` | {mae:.2f} | {training['epochs']:.2f} | {training['seconds']:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("trials", nargs="+", help="each trial's overrides, as one argument")
    parser.add_argument("--common", default="", help="overrides for every trial")
    parser.add_argument("--jobs", type=int, default=1, help="trials to run at once")
    options = parser.parse_args()
    print("| trial | validation MAE, meV/atom | epochs | seconds |\n|---|---|---|---|", flush=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        for row in pool.map(lambda t: run_trial(options.folder, options.common, t), options.trials):
            print(row, flush=True)


if __name__ == "__main__":
    main()
