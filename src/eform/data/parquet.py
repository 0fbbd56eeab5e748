"""Data sets in Parquet: one row per crystal."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from eform.data.table import Row, as_label
from eform.errors import InputError
from eform.structure.record import Crystal

REQUIRED = ("lattice", "numbers", "frac_coords")
OPTIONAL = ("mbid", "id", "test_fold", "forces")


def read_parquet(path: Path, label: str = "e_form") -> Iterator[Row]:
    """`label` names the target's column."""
    try:
        file = pq.ParquetFile(path)
        names = file.schema_arrow.names
        if missing := [name for name in REQUIRED if name not in names]:
            raise InputError(f"it has no column {', '.join(missing)}")
        targets = [n for n in names if n == label] or [
            n for n in names if n.lower() == label.lower()
        ]
        if len(targets) != 1:
            others = ", ".join(name for name in names if name not in REQUIRED)
            raise InputError(f"it has no column {label}; set data.label to one of: {others}")
        wanted = {*REQUIRED, *OPTIONAL, *targets}
        batches = file.iter_batches(1000, columns=[name for name in names if name in wanted])
        for index, record in enumerate(row for batch in batches for row in batch.to_pylist()):
            yield _row(index, record, targets[0])
    except pa.ArrowException as error:
        raise InputError(f"not a readable Parquet file: {error}") from error


def _row(index: int, record: dict[str, Any], target: str) -> Row:
    row_id = str(record.get("mbid", record.get("id", index + 1)))
    try:
        cell = np.array(record["lattice"], dtype=float).reshape(3, 3)
        numbers = np.array(record["numbers"], dtype=int)
        fractional = np.array(record["frac_coords"], dtype=float).reshape(len(numbers), 3)
        label = as_label(record[target])
    except (TypeError, ValueError) as error:
        raise InputError(
            f"row {index + 1} ({row_id}) needs a number as {target}, 9 lattice values, "
            f"atomic numbers and 3 coordinates per atom: {error}"
        ) from error
    crystal = Crystal(numbers, fractional @ cell, cell)
    return Row(row_id, crystal, label, record.get("test_fold"), _forces(record, len(numbers)))


def _forces(record: dict[str, Any], atoms: int) -> np.ndarray | None:
    """A column of that name without three numbers for each atom means something else."""
    try:
        return np.array(record.get("forces"), dtype=float).reshape(atoms, 3)
    except (TypeError, ValueError):
        return None
