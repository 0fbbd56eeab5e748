"""Structure files that have no labels, as parents."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ase import Atoms

from eform.data.sources import DataSet
from eform.data.table import CrystalTable, Row, content_digest
from eform.errors import InputError, require
from eform.io.reader import read_paths
from eform.labelling.recipe import geometry_hash
from eform.structure.record import as_crystal


def read_structures(paths: Sequence[Path]) -> Iterator[tuple[str, Atoms]]:
    """Each structure with its source. One that cannot be read is an error."""
    for entry in read_paths(map(Path.expanduser, paths)):
        if entry.atoms is None:
            raise InputError(f"{entry.source}: {entry.error}")
        yield entry.source, entry.atoms


def as_data_set(paths: Sequence[Path], max_atoms: int) -> DataSet:
    """Its labels are all zero, so its frames can be exported, but not aligned."""
    rows = []
    for number, (source, atoms) in enumerate(read_structures(paths), 1):
        require(len(atoms) <= max_atoms, f"{source} has more atoms than max_atoms={max_atoms}")
        rows.append(Row(f"{number}-{atoms.get_chemical_formula()}", as_crystal(atoms), 0.0))
    digest = content_digest([int(geometry_hash(row.crystal)) for row in rows])
    return DataSet("structure files", digest, Path(), CrystalTable.from_rows(rows))
