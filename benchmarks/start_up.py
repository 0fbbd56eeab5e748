"""`eform predict examples/POSCAR` from start to end, beside the import of PyTorch."""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

from checkouts import HERE, add_checkout_option, checkouts, environment

RUNS = 3


def seconds(checkout: Path, arguments: list[str]) -> float:
    command = [sys.executable, *arguments]
    started = time.perf_counter()
    subprocess.run(command, env=environment(checkout, 1), check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_checkout_option(parser)
    predict = ["-m", "eform", "predict", str(HERE.parent / "examples" / "POSCAR")]
    runs = {name: (tree, predict) for name, tree in checkouts(parser.parse_args().beside).items()}
    for name, run in (runs | {"import torch": (HERE.parent, ["-c", "import torch"])}).items():
        times = [seconds(*run) for _ in range(1 + RUNS)][1:]
        print(f"{name}: {statistics.median(times):.2f} s, the median of {RUNS}")


if __name__ == "__main__":
    main()
