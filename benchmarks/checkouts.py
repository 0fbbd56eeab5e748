"""Time this tree beside another checkout of eform, each in processes of its own."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent


def add_checkout_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--beside", type=Path, help="another checkout, such as a git worktree")


def checkouts(beside: Path | None) -> dict[str, Path]:
    return {"eform": HERE.parent} | ({"the other checkout": beside.resolve()} if beside else {})


def environment(checkout: Path, threads: int) -> dict[str, str]:
    paths = os.pathsep.join(map(str, [checkout / "src", HERE]))
    counts = {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}
    return os.environ | counts | {"PYTHONPATH": paths}


def call_in(checkout: Path, threads: int, function: str, *arguments: Any) -> Any:
    """`function` is `script.name`. Its arguments and result pass as JSON."""
    program = (
        f"import json, sys, {function.split('.')[0]}\n"
        f"print(json.dumps({function}(*json.loads(sys.argv[1]))))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program, json.dumps(arguments)], env=environment(checkout, threads)
    )
    return json.loads(output.splitlines()[-1])
