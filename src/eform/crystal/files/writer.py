"""Write structures in the format that a file's name shows."""

import gzip
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import ase.io
from ase import Atoms

from eform.crystal.files.reader import SUFFIXES, format_of
from eform.errors import InputError
from eform.storage import atomic_path


def check_writable(path: Path, structures: int) -> str:
    """The format to write, if the file can hold that many structures."""
    kind = format_of(path.name)
    if kind is None or path.is_dir():
        raise InputError(f"{path}: name a file that ends in {', '.join(SUFFIXES)} or POSCAR")
    if kind == "vasp" and structures > 1:
        raise InputError(f"{path}: a POSCAR holds one structure, not {structures}; use .extxyz")
    return kind


def write_structures(path: Path, structures: Sequence[Atoms]) -> None:
    kind = check_writable(path, len(structures))
    if kind == "json":
        from pymatgen.io.ase import AseAtomsAdaptor

        bare = (Atoms(a.numbers, a.positions, cell=a.cell, pbc=True) for a in structures)
        records = [AseAtomsAdaptor.get_structure(atoms).as_dict() for atoms in bare]
        content = json.dumps(records[0] if len(records) == 1 else records).encode()
    else:
        with tempfile.TemporaryDirectory() as folder:
            draft = Path(folder, f"draft.{kind}")
            options = {"direct": True} if kind == "vasp" else {}
            ase.io.write(draft, list(structures), kind, **options)
            content = draft.read_bytes()
    with atomic_path(path) as scratch:
        scratch.write_bytes(gzip.compress(content) if path.suffix.lower() == ".gz" else content)
