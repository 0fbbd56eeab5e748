"""POSCAR and CONTCAR, parsed by ASE once they are tidy.

Where the line of elements is missing, pymatgen invents H, He, ... and ASE guesses from the title.
"""

import re
from io import StringIO

from ase import Atoms
from ase.data import atomic_numbers
from ase.io.vasp import read_vasp_configuration

from eform.crystal.checks import MAX_ATOMS
from eform.errors import InputError


def parse_poscar(text: str) -> Atoms:
    raw = [line for line in text.split("\n") if line.strip()]
    lines = raw[:1] + [bare for line in raw[1:] if (bare := re.split("[#!]", line)[0].strip())]
    if len(lines) < 8:
        raise InputError("it is too short for a POSCAR")
    if lines[4][0].isalpha():  # the title was blank
        lines.insert(0, "")
    if not lines[5][0].isalpha():  # VASP 4, where by custom the title lists the elements
        lines.insert(5, lines[0])
        if len(lines[5].split()) != len(lines[6].split()) or not all(
            word.capitalize() in atomic_numbers for word in lines[5].split()
        ):
            raise InputError("it does not name its elements: add them above the line of counts")
    # VASP 6 writes `Na_pv/6a2f546d`.
    symbols = [re.split("[_/.]", word)[0].capitalize() for word in lines[5].split()]
    if unknown := [symbol for symbol in symbols if not atomic_numbers.get(symbol)]:
        raise InputError(f"{unknown[0]!r} is not an element")
    counts = [int(word) for word in lines[6].split()]
    if len(counts) != len(symbols):
        raise InputError(f"it names {len(symbols)} elements, but gives {len(counts)} counts")
    if min(counts) < 0 or not 0 < sum(counts) <= MAX_ATOMS:
        raise InputError(f"it counts {sum(counts):,} atoms; 1 to {MAX_ATOMS:,} are allowed")
    selective = lines[7][0] in "sS"
    first = 9 if selective else 8
    sites, rest = lines[first : first + sum(counts)], lines[first + sum(counts) :]
    if len(sites) < sum(counts):
        raise InputError(f"it counts {sum(counts)} atoms, but gives {len(sites)} positions")
    if not lines[first - 1][0].isalpha():
        raise InputError("the line that says Direct or Cartesian is missing")
    # Velocities come after a blank line or a heading, and one for each atom.
    if 0 < len(_leading_vectors(rest)) < sum(counts):
        raise InputError(f"it counts {sum(counts)} atoms, but gives more positions")
    header = ["title", *lines[1:5], " ".join(symbols), *lines[6:first]]
    atoms: Atoms = read_vasp_configuration(StringIO("\n".join(header + sites).replace("−", "-")))
    return atoms


def _leading_vectors(lines: list[str]) -> list[str]:
    headings = (index for index, line in enumerate(lines) if line[0].isalpha())
    return lines[: next(headings, len(lines))]
