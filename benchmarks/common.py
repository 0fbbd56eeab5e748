"""What the benchmark scripts share."""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from ase import Atoms

from eform.data.folds import Split, split_rows
from eform.data.sources import DataSet, DataSettings, open_data
from eform.data.table import CrystalTable


def data_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="a data file (default: the official Matbench)")
    return parser


def data_arguments(path: Path | None) -> list[str]:
    """The overrides that make `eform train` read this data."""
    return ["data=file", f"data.path={path}"] if path else []


def fold_zero(path: Path | None) -> tuple[DataSet, Split]:
    """The data, split as `train.py fold=0` splits it."""
    data = open_data(DataSettings("file", str(path)) if path else DataSettings())
    print(f"Data: {data.name}, fold 0")
    return data, split_rows(data.table.test_fold, 0, 3000)


def perturbed(atoms: Atoms, scale: float, rattle: float, rng: np.random.Generator) -> Atoms:
    """A copy with its lattice vectors times `scale`, and Gaussian noise of `rattle` Å."""
    atoms = atoms.copy()
    atoms.set_cell(atoms.cell * scale, scale_atoms=True)
    atoms.positions += rng.normal(scale=rattle, size=(len(atoms), 3))
    return atoms


def write_rows(table: CrystalTable, rows: Iterable[int], path: Path, **columns: Any) -> Path:
    """Save some rows as a data set of their own, with any further columns."""
    records = [
        {
            "id": str(table.ids[row]),
            "e_form": table.labels[row],
            "lattice": table.cells[row].ravel(),
            "numbers": table.crystal(row).numbers,
            "frac_coords": table.crystal(row).to_atoms().get_scaled_positions().ravel(),
        }
        for row in rows
    ]
    pd.DataFrame(records).assign(**columns).to_parquet(path)
    return path


def run_eform(*arguments: str, **options: Any) -> None:
    subprocess.run([sys.executable, "-m", "eform", *arguments], check=True, **options)


def measure_eform(*arguments: str, **options: Any) -> tuple[float, float]:
    """A command's seconds, and the peak resident memory of all its processes together, in GB."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "eform", *arguments], **options)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.2)
    if process.returncode:
        raise SystemExit(f"eform {arguments[0]} failed")
    return time.perf_counter() - started, peak / 1e9
