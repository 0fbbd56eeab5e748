"""Data sets in Parquet: one row per crystal."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from eform.crystal.record import Crystal
from eform.data.table import Row
from eform.errors import InputError

REQUIRED = ("e_form", "lattice", "numbers", "frac_coords")
OPTIONAL = ("mbid", "id", "test_fold")


def read_parquet(path: Path) -> Iterator[Row]:
    try:
        file = pq.ParquetFile(path)
        names = file.schema_arrow.names
        if missing := [name for name in REQUIRED if name not in names]:
            raise InputError(f"it has no column {', '.join(missing)}")
        batches = file.iter_batches(1000, columns=[n for n in REQUIRED + OPTIONAL if n in names])
        for index, record in enumerate(row for batch in batches for row in batch.to_pylist()):
            yield _row(index, record)
    except pa.ArrowException as error:
        raise InputError(f"not a readable Parquet file: {error}") from error


def _row(index: int, record: dict[str, Any]) -> Row:
    row_id = str(record.get("mbid", record.get("id", index + 1)))
    try:
        cell = np.array(record["lattice"], dtype=float).reshape(3, 3)
        numbers = np.array(record["numbers"], dtype=int)
        fractional = np.array(record["frac_coords"], dtype=float).reshape(len(numbers), 3)
        label = float(record["e_form"])
    except (TypeError, ValueError) as error:
        raise InputError(
            f"row {index + 1} ({row_id}) needs an e_form, 9 lattice values, atomic numbers "
            f"and 3 coordinates per atom: {error}"
        ) from error
    return Row(row_id, Crystal(numbers, fractional @ cell, cell), label, record.get("test_fold"))
