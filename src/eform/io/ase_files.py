"""ASE's own trajectories and databases."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import ase.db
import ase.io
from ase import Atoms


def read_ase_file(content: bytes, kind: str) -> Iterator[Atoms]:
    """A row's keys and values go to `info`, and so does its `data`."""
    # A copy: ASE takes some file names for server addresses, and may write to a database.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, f"copy.{kind}")
        copy.write_bytes(content)
        if kind == "traj":
            yield from ase.io.iread(copy, ":", kind, do_not_split_by_at_sign=True)
            return
        for row in ase.db.connect(copy, serial=True).select():
            atoms = row.toatoms()
            atoms.info.update({**row.data, **row.key_value_pairs})
            yield atoms
