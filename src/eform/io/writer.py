"""Write structures in the format that a file's name shows."""

import re
import tempfile
from collections.abc import Sequence
from importlib import import_module
from numbers import Integral
from pathlib import Path

from ase import Atoms

from eform.errors import InputError, printable
from eform.io.fixed import fix, fixed_flags
from eform.io.formats import COMPRESSIONS, SUFFIXES, format_of, unpacked_name
from eform.storage import atomic_path, naming_full_disk

# Keys of `info` that name something computed, and those that name an id or a condition.
_RESULT = re.compile(
    r"energ|^e$|^e_|_e$|^d?ef|enthalp|force|stress|virial|pressure|label|target|^y$|hull|gap|stab"
    r"|(?<!i)mag|volume|rank|converged|steps|space_?group|unit_cell",
    re.I,
)
_CONDITION = re.compile(r"(^|_)(id|name|temp|temperature|weight|charge|time|version)$|^t$", re.I)
_INPUT_ARRAYS = ("positions", "masses", "initial_magmoms", "initial_charges")


def check_writable(path: Path, structures: int) -> str:
    """The format to write, if the file can hold that many structures."""
    kind = format_of(path.name)
    if kind is None or kind not in SUFFIXES.values() or path.is_dir():
        raise InputError(f"{path}: name a file that ends in {', '.join(SUFFIXES)} or POSCAR")
    if kind == "vasp" and structures > 1:
        raise InputError(f"{path}: a POSCAR holds one structure, not {structures}; use .extxyz")
    return kind


def default_output(source: Path) -> Path:
    """Where `source` goes once relaxed: here, and in its own format if that can be written."""
    if format_of(source.name) in SUFFIXES.values():
        return Path(f"relaxed_{source.name}")
    return Path(f"relaxed_{Path(unpacked_name(source.name)).stem}.extxyz")


def without_results(atoms: Atoms) -> Atoms:
    """A copy without what was computed for an earlier geometry.

    A label can have any name, so a real number stays only if its key names an id or a condition.
    """
    bare = atoms.copy()
    bare.info = {key: value for key, value in atoms.info.items() if _outlives(str(key), value)}
    for name, array in atoms.arrays.items():
        computed = array.dtype.kind == "f" or re.search("force|energ", name, re.I)
        if computed and name not in _INPUT_ARRAYS:
            del bare.arrays[name]
    return bare


def _outlives(key: str, value: object) -> bool:
    if _CONDITION.search(key):
        return True
    if isinstance(value, str):
        return not re.search("space_?group|unit_cell", key, re.I)
    return isinstance(value, Integral) and not _RESULT.search(key)


def write_structures(path: Path, structures: Sequence[Atoms]) -> list[str]:
    """Return notes for the user on what the format could not hold."""
    kind = check_writable(path, len(structures))
    with naming_full_disk(path):
        content = _content(kind, structures)
    if module := COMPRESSIONS.get(path.suffix.lower()):
        content = import_module(module).compress(content)
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)
    if all(_holds_constraints(kind, atoms) for atoms in structures if atoms.constraints):
        return []
    return [f"{printable(str(path))} cannot hold all the constraints; a .traj file can"]


def _holds_constraints(kind: str, atoms: Atoms) -> bool:
    if kind == "extxyz":
        return any(fixed_flags(atoms, cartesian)[1] for cartesian in (True, False))
    return kind in ("traj", "db") or (kind != "cif" and fixed_flags(atoms, cartesian=False)[1])


def _content(kind: str, structures: Sequence[Atoms]) -> bytes:
    import ase.db
    import ase.io
    from ase.io import jsonio

    from eform.io.extxyz import format_extxyz
    from eform.io.pymatgen_json import format_json

    if kind in ("json", "extxyz"):
        return (format_json if kind == "json" else format_extxyz)(structures).encode()
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, f"draft.{kind}")
        if kind == "db":  # ASE's writer drops `info`, and a row's keys cannot hold all of it
            with ase.db.connect(draft, serial=True) as database:
                for atoms in structures:
                    database.write(atoms, data=jsonio.decode(jsonio.encode(atoms.info)))
        elif kind == "vasp":
            flagged = structures[0].copy()
            fix(flagged, fixed_flags(flagged, cartesian=False)[0])
            ase.io.write(draft, flagged, kind, direct=True)
        else:
            ase.io.write(draft, list(structures), kind)
        return draft.read_bytes()
