"""`eform predict examples/POSCAR` from start to end, once the engine is cached."""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

from checkouts import HERE, add_checkout_option, checkouts, environment

RUNS = 5


def seconds(checkout: Path) -> float:
    command = [sys.executable, "-m", "eform", "predict", str(HERE.parent / "examples" / "POSCAR")]
    started = time.perf_counter()
    subprocess.run(command, env=environment(checkout, 1), check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_checkout_option(parser)
    for name, tree in checkouts(parser.parse_args().beside).items():
        times = [seconds(tree) for _ in range(1 + RUNS)][1:]
        print(f"{name}: {statistics.median(times):.2f} s, the median of {RUNS}")


if __name__ == "__main__":
    main()
