"""Extended XYZ, parsed by ASE frame by frame: on a whole file it stops at the first blank line."""

import json
import re
from collections.abc import Iterator, Sequence
from io import StringIO
from itertools import islice
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io.extxyz import key_val_str_to_dict, read_xyz, write_xyz

from eform.errors import InputError, printable
from eform.io.fixed import fix, fixed_flags
from eform.io.units import unit_size
from eform.structure.checks import MAX_ATOMS

# `move_mask` is Cartesian. This key says that it follows the cell's axes, as VASP's flags do.
MASK_AXES = "move_mask_axes"

# ASE takes text that consists of such words for numbers, even in quotes.
_NUMBER_OR_FLAG = re.compile(
    r"[-+]?(\.?\d[\d_.]*(e[-+]?\d+)?|nan|inf(inity)?)|t|f|true|false", re.I
)
_LENGTH_UNIT = re.compile(r"(length|distance|pos|positions?)[-_]?units?", re.I)


def split_extxyz(text: str) -> Iterator[list[str]]:
    """Each frame's lines: the count, the comment, and the atoms."""
    lines = (match[0] for match in re.finditer(r"\S[^\n]*", text))
    for number, count in enumerate(lines, 1):
        if not count.strip().isdecimal():
            raise InputError(f"frame {number} does not start with a number of atoms")
        if int(count) > MAX_ATOMS:
            raise InputError(f"frame {number} has {int(count):,} atoms; the limit is {MAX_ATOMS:,}")
        comment = next(lines, "")
        # Where the comment was blank, that line was the first atom.
        head = ["", comment] if re.fullmatch(r"\w+(\s+[-+.\deE]+){3,}\s*", comment) else [comment]
        yield [count, *head, *islice(lines, max(int(count) + 1 - len(head), 0))]


def parse_extxyz(lines: list[str]) -> Atoms:
    count, comment, *sites = lines
    if len(sites) != int(count):
        raise InputError(f"it counts {int(count)} atoms, but gives {len(sites)} positions")
    frame = StringIO("\n".join([count, _respelt(comment), *sites, ""]))
    try:
        atoms: Atoms = next(read_xyz(frame, 0, _comment_values))
    except KeyError as error:
        raise InputError(f"{error} is not an element") from error
    for key in [key for key in atoms.info if _LENGTH_UNIT.fullmatch(key)]:
        size = unit_size(str(atoms.info.pop(key)), "length")
        atoms.positions, atoms.cell = size * atoms.positions, size * atoms.cell.array
    along_cell = atoms.info.pop(MASK_AXES, None) == "cell"
    if atoms.constraints and atoms.cell.rank == 3:
        fix(atoms, _move_mask_flags(atoms), cartesian=not along_cell)
    return atoms


def _respelt(comment: str) -> str:
    """ASE reads its keys in one letter case only. Beside `Lattice`, `lattice` is the user's."""
    for key in ("Lattice", "Properties", "pbc"):
        if not re.search(spelling := rf"\b{key}(?=\s*=)", comment):
            comment = re.sub(spelling, key, comment, flags=re.I)
    comment = re.sub(r"\bProperties\s*=\s*\S+", _respelt_columns, comment)
    flags = r"""\bpbc\s*=\s*["'{\[][A-Za-z, ]+"""
    return re.sub(flags, lambda match: "pbc" + match[0][3:].title(), comment)


def _respelt_columns(match: re.Match[str]) -> str:
    columns = re.sub(r"(?i)\b(species|pos)(?=:)", lambda name: name[0].lower(), match[0])
    return re.sub(r"\bz(?=:)|:[sril]:(?=\d)", lambda part: part[0].upper(), columns)


def _comment_values(comment: str) -> dict[str, Any]:
    """ASE insists on nine numbers under two keys, so it is shown them under other names."""
    six = r"""(?<!\S)(stress|virial)(?=\s*=\s*["'{\[]\s*(?:[-+.\w]+[\s,]+){5}[-+.\w]+\s*["'}\]])"""
    values = key_val_str_to_dict(re.sub(six, r"\1:6", comment))
    return {key.removesuffix(":6"): value for key, value in values.items()}


def _move_mask_flags(atoms: Atoms) -> np.ndarray:
    """ASE makes a constraint for each atom, even for the free ones."""
    flags = np.zeros((len(atoms), 3), dtype=bool)
    for constraint in atoms.constraints:
        flags[constraint.index] |= getattr(constraint, "mask", True)
    return flags


def _mask_is_cartesian(atoms: Atoms) -> bool | None:
    """Whether flags that hold the constraints are Cartesian; None if no flags can."""
    from ase.constraints import FixScaled

    scaled = any(isinstance(c, FixScaled) and not c.mask.all() for c in atoms.constraints)
    return next((axes for axes in (not scaled, scaled) if fixed_flags(atoms, axes)[1]), None)


def format_extxyz(structures: Sequence[Atoms]) -> str:
    text = StringIO()
    for original in structures:
        atoms = original.copy()
        results = getattr(original.calc, "results", {})
        atoms.info = {
            _safe_key(key): _safe_value(value)
            for key, value in original.info.items()
            if key not in results and str(key).lower() not in ("lattice", "properties", MASK_AXES)
        }
        for name, array in list(atoms.arrays.items()):
            if name in results:
                del atoms.arrays[name]
            elif array.dtype.kind in "UO" and array.ndim == 1:
                atoms.arrays[name] = np.array([_safe_key(word) for word in array])
        if atoms.constraints:
            cartesian = _mask_is_cartesian(original) is not False
            fix(atoms, fixed_flags(original, cartesian)[0], cartesian=True)
            atoms.info.update({} if cartesian else {MASK_AXES: "cell"})
        if results:
            atoms.calc = SinglePointCalculator(atoms)
            atoms.calc.results.update(results)
        write_xyz(text, atoms)
    return text.getvalue()


def _safe_key(key: object) -> str:
    return re.sub(r"[\s=\\\0-\x1f]", "_", printable(str(key))) or "_"


def _safe_value(value: Any) -> Any:
    """ASE escapes quotes, but not backslashes or line breaks. As JSON, those read back too."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "UO":
        value = value.tolist()
    if isinstance(value, str):
        value = printable(value)
        is_text = not all(map(_NUMBER_OR_FLAG.fullmatch, re.findall(r"[^\s,]+", value)))
        if is_text and value.isprintable() and not re.search("=|^_JSON ", value):
            return value.replace("\\", "\\\\")
    elif not isinstance(value, dict | list | tuple):
        return value
    # An escaped `=` can never be taken for the start of a key.
    text = json.dumps(value, default=_as_json).replace("=", "\\u003d")
    return "_JSON " + text.replace("\\", "\\\\")


def _as_json(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
