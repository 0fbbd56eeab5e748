"""Extended XYZ, parsed by ASE frame by frame: on a whole file it stops at the first blank line."""

import re
from collections.abc import Iterator
from io import StringIO
from itertools import islice
from typing import Any

from ase import Atoms
from ase.io.extxyz import read_xyz

from eform.crystal.checks import MAX_ATOMS
from eform.errors import InputError

# ASE reads these in one letter case only.
_SPELLINGS: dict[str, Any] = {
    **{rf"\b{key}(?=\s*=)": key for key in ("Lattice", "Properties", "pbc")},
    **{rf"\b{column}(?=:)": column for column in ("species", "pos", "Z")},
    r"(?<=\w):[sril]:(?=\d)": lambda match: match[0].upper(),
    r"""\bpbc\s*=\s*["'{\[][a-z, ]+""": lambda match: "pbc" + match[0][3:].title(),
}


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
    for pattern, spelling in _SPELLINGS.items():
        comment = re.sub(pattern, spelling, comment, flags=re.I)
    try:
        atoms: Atoms = next(read_xyz(StringIO("\n".join([count, comment, *sites, ""])), 0))
    except KeyError as error:
        raise InputError(f"{error} is not an element") from error
    return atoms
