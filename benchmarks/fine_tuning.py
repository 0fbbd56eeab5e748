"""Fine-tune on silicon by the documented command, and score its test frames beside the peers."""

import argparse
import time
from pathlib import Path

from common import run_eform


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dft", type=Path, required=True, help="holds Si_training and Si_test")
    parser.add_argument("--model", default="universal")
    parser.add_argument("--out", type=Path, default=Path("runs/fine_tuning"))
    parser.add_argument("--peers", nargs="*", default=["chgnet", "sevennet"], help="not fine-tuned")
    parser.add_argument("overrides", nargs="*", help="further settings of eform train")
    options = parser.parse_args()
    training, test = (options.dft / f"Si_{part}.extxyz.gz" for part in ("training", "test"))
    run_dir = options.out / "run"
    if run_dir.exists():
        raise SystemExit(f"{run_dir} exists, so its training cannot be timed: choose another --out")

    started = time.perf_counter()
    recipe = ["experiment=forces", "data=file", f"data.path={training}", "fold=all"]
    run_eform(
        "train", *recipe, f"init_from={options.model}", f"run_dir={run_dir}", *options.overrides
    )
    print(f"Training took {(time.perf_counter() - started) / 60:.1f} minutes", flush=True)
    potentials = {"fine-tuned": f"model={run_dir}", "base": f"model={options.model}"}
    for name, potential in (potentials | {p: f"potential={p}" for p in options.peers}).items():
        print(f"\n{name}", flush=True)
        out_dir = f"out_dir={options.out / name}"
        run_eform("evaluate", "task=forces", potential, f"data.path={test}", out_dir)


if __name__ == "__main__":
    main()
