"""What the commands on structure files share."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from eform.inference.relaxation import RelaxSettings

Item = TypeVar("Item")
FORMATS = "CIF, POSCAR, extxyz, pymatgen JSON, ASE .traj or .db, gzipped or not"


def new_parser(command: str, purpose: str, example: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"eform {command}",
        description=purpose,
        epilog=f"Example:\n  {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--model", type=Path, help="a model file or a run folder (default: the shipped model)"
    )
    parser.add_argument("--device", default="cpu", help="cpu (default) or cuda")
    return parser


def add_relax_limits(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fmax", type=float, default=RelaxSettings.fmax, help="in eV/Å (default: %(default)s)"
    )
    parser.add_argument(
        "--steps", type=int, default=RelaxSettings.steps, help="at most (default: %(default)s)"
    )


def progress(items: Iterable[Item], name: str, total: int | None = None) -> Iterator[Item]:
    """A bar on a terminal only: in a log file it would share its line with the refusals."""
    return iter(tqdm(items, name, total, unit=" structures", delay=2, disable=None))


def report_refusal(source: str, cause: object) -> None:
    tqdm.write(f"error: {source}: {cause}", sys.stderr)
