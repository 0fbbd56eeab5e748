"""The files of a screen or a search: its table, its structures, and its short list for DFT."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from ase import Atoms

from eform.errors import require
from eform.io.writer import without_results, write_structures
from eform.relax.options import moved_to
from eform.screening.row import Row
from eform.screening.symmetry import symmetrised
from eform.storage import check_can_write, write_csv, write_text

TABLE, REPORT, STRUCTURES = "screen.csv", "report.html", "relaxed.extxyz"
SHORT_LIST, SHORT_TABLE = "short_list", "short_list.csv"
DFT_FILES = ("structure.cif", "POSCAR", "INCAR", "KPOINTS", "POTCAR.spec")


def check_output(folder: Path, replace: bool) -> None:
    """Find out before the work that its results can be written, and would destroy nothing."""
    files = [folder / name for name in (TABLE, REPORT, STRUCTURES, SHORT_TABLE)]
    listed = list(folder.glob(f"{SHORT_LIST}/[0-9]*_*/*"))
    for path in files + listed:
        exists = f"{path} exists: choose another --output, or add --force"
        require(replace or not path.exists(), exists)
    for path in files:
        check_can_write(path)
    for path in listed:
        require(
            path.name in DFT_FILES or path.name.startswith("."),
            f"{path.parent} holds {path.name}, which eform did not write: move that folder away, "
            "or choose another --output",
        )


def is_output(path: Path, folder: Path) -> bool:
    """The output folder may lie among the candidates."""
    if path.name not in (STRUCTURES, *DFT_FILES):
        return False
    path, folder = path.resolve(), folder.resolve()
    return path == folder / STRUCTURES or path.parent.parent == folder / SHORT_LIST


def write_output(folder: Path, rows: Sequence[Row], columns: Sequence[str]) -> None:
    write_csv(folder / TABLE, columns, (row.cells() for row in rows))
    if relaxed := [relaxed_atoms(row) for row in rows if row.relaxed]:
        write_structures(folder / STRUCTURES, relaxed)
    else:
        (folder / STRUCTURES).unlink(missing_ok=True)  # it would belong to another table
    for old in folder.glob(f"{SHORT_LIST}/[0-9]*_*/"):
        for name in DFT_FILES:
            (old / name).unlink(missing_ok=True)
        if not any(old.iterdir()):
            old.rmdir()
    listed = sorted((row for row in rows if row.short_list), key=lambda row: row.short_list or 0)
    places = [f"{SHORT_LIST}/{row.short_list:02}_{row.crystal.formula}" for row in listed]
    for row, place in zip(listed, places, strict=True):
        _write_for_dft(folder / place, row)
    table = (row.cells() | {"folder": place} for row, place in zip(listed, places, strict=True))
    write_csv(folder / SHORT_TABLE, ("folder", *columns), table)


def relaxed_atoms(row: Row) -> Atoms:
    """With the constraints and ids that it came with, and its row in `info`."""
    atoms = without_results(moved_to(row.given, row.crystal.positions, row.crystal.cell))
    cells = {k: cell for k, cell in row.cells().items() if k != "origin" or row.origin}
    # An empty cell, too, replaces what an earlier screen wrote.
    kept = {key: value for key, value in atoms.info.items() if key not in cells}
    atoms.info = kept | {key: cell for key, cell in cells.items() if cell not in (None, "")}
    return atoms


def _write_for_dft(folder: Path, row: Row) -> None:
    # Imported here, as the workers have no use for pymatgen, which takes seconds.
    from pymatgen.io.cif import CifWriter
    from pymatgen.io.vasp.sets import BadInputSetWarning, MPRelaxSet

    from eform.screening.matching import as_structure

    group = row.relaxed_space_group if row.relaxed else row.space_group
    structure = as_structure(symmetrised(row.crystal, group))
    write_text(folder / "structure.cif", str(CifWriter(structure, symprec=1e-3 if group else None)))
    with warnings.catch_warnings():
        # Its advice is to leave the settings that the reference was computed with.
        warnings.simplefilter("ignore", BadInputSetWarning)
        inputs = MPRelaxSet(structure).get_input_set(potcar_spec=True)
    for name, content in inputs.items():
        write_text(folder / name, str(content))
