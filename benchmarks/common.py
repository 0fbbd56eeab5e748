"""What the benchmark scripts share."""

import argparse
from pathlib import Path

import numpy as np
from ase import Atoms

from eform.data.folds import Split, split_rows
from eform.data.sources import DataSet, DataSettings, open_data


def data_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="a data file (default: the official Matbench)")
    return parser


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
