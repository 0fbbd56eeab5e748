"""POSCAR and CONTCAR.

Where the line of elements is missing, pymatgen invents H, He, ... and ASE guesses from the title.
Neither reads every flag that VASP does, and each takes longer to import than a prediction takes.
"""

import re
from collections.abc import Iterator
from itertools import pairwise, takewhile

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers

from eform.errors import InputError
from eform.io.fixed import fix
from eform.structure.checks import MAX_ATOMS

GROUPS_PER_LINE = 20  # VASP wraps the elements and the counts after so many
_FLAG = re.compile(r"\.?(t|f|true|false)\.?", re.I)
_NUMBER = re.compile(r"[-+]?[.\d]+([ed][-+]?\d+)?", re.I)
# A title, the scale, three vectors, any elements, the counts, and the kind of coordinates.
_HEAD = re.compile(
    r"^.*\n[ \t]*-?[.\d]+[ \t]*\n(?:[ \t]*[-+.\d].*\n){3}(?:[ \t]*[A-Z].*\n)?"
    r"[ \t]*\d[ \t\d]*\n[ \t]*[SDCK]",
    re.M | re.I,
)


def split_poscar(text: str) -> Iterator[str]:
    """USPEX joins many structures into one file."""
    first_head = len("\n".join(text.split("\n", 7)[:7]))
    starts = [head.start() for head in _HEAD.finditer(text, first_head)]
    return (text[start:end] for start, end in pairwise([0, *starts, len(text)]))


def parse_poscar(text: str) -> Atoms:
    text = "\n".join(map(str.strip, text.replace("−", "-").split("\n")))
    raw = list(filter(None, text.split("\n")))
    raw = raw[:1] + [line for line in raw[1:] if line[0] not in "#!"]
    if len(raw) < 8:
        raise InputError("it is too short for a POSCAR")
    if raw[4][0].isalpha() or _is_untitled_vasp4(raw):
        raw.insert(0, "")
    lines = [re.split("[#!]", line)[0].split() for line in raw]
    names, counts, mode = _groups(lines)
    selective = mode < len(lines) and lines[mode][0][0] in "sS"
    mode += selective
    first, last = mode + 1, mode + 1 + sum(counts)
    if len(sites := lines[first:last]) < sum(counts):
        raise InputError(f"it counts {sum(counts)} atoms, but gives {len(sites)} positions")
    if not lines[mode][0][0].isalpha():
        raise InputError("the line that says Direct or Cartesian is missing")
    if any("configuration=" in line for line in raw[last:]):
        raise InputError("it is an XDATCAR of several steps: give the run's CONTCAR or vasprun.xml")
    # More numbers can only be velocities: one for each atom, below a blank line or all zero.
    if more := list(takewhile(lambda words: not words[0][0].isalpha(), lines[last:])):
        is_apart = f"{raw[last - 1]}\n{raw[last]}" not in text
        if len(more) < len(sites) or (not is_apart and _vectors(more[: len(sites)]).any()):
            raise InputError(f"it counts {sum(counts)} atoms, but gives more positions")
    if not names:  # VASP 4
        names = _after_coordinates(raw[first:last], counts) or _from_title(raw[0], counts)
    numbers = np.repeat([_element(name) for name in names], counts)
    cell, positions = _vectors(lines[2:5]), _vectors(sites)
    scale = _scale(lines[1], cell)
    cell *= scale
    positions = positions * scale if lines[mode][0][0] in "cCkK" else positions @ cell
    atoms = Atoms(numbers, positions, cell=cell, pbc=True)
    if selective:
        fix(atoms, np.array([_fixed(index, words[3:6]) for index, words in enumerate(sites)]))
    return atoms


def _is_untitled_vasp4(raw: list[str]) -> bool:
    return bool(_NUMBER.fullmatch(raw[0])) and raw[5].lower().startswith(("dir", "cart", "sel"))


def _groups(lines: list[list[str]]) -> tuple[list[str], list[int], int]:
    """The elements' names if there are any, their counts, and the number of the next line."""
    named = list(takewhile(lambda words: words[0][0].isalpha(), lines[5:]))
    names = [name for words in named for name in words]
    counts: list[int] = []
    line = 5 + len(named)
    while line < len(lines) and not lines[line][0][0].isalpha():
        words = list(takewhile(lambda word: not word[0].isalpha(), lines[line]))
        counts += map(int, words)
        line += 1
        wrapped = len(named) > 1 or len(words) == GROUPS_PER_LINE
        if not wrapped or 0 < len(names) <= len(counts):
            break
    if names and len(counts) != len(names):
        raise InputError(f"it names {len(names)} elements, but gives {len(counts)} counts")
    if min(counts) < 0 or not 0 < sum(counts) <= MAX_ATOMS:
        raise InputError(f"it counts {sum(counts):,} atoms; 1 to {MAX_ATOMS:,} are allowed")
    return names, counts, line


def _after_coordinates(sites: list[str], counts: list[int]) -> list[str]:
    """Each group's element, if symbols follow the coordinates, bare or as comments."""
    symbols = []
    for line in sites:
        words = re.sub("[#!]", " ", line).split()[3:]
        if len(words) >= 3 and all(map(_FLAG.fullmatch, words[:3])):
            words = words[3:]
        letters = (re.split("[^A-Za-z]", word)[0].capitalize() for word in words)
        symbol = next(filter(None, letters), "")
        symbols.append(symbol if atomic_numbers.get(symbol) else "")
    groups = [set(symbols[a:b]) - {""} for a, b in pairwise(np.cumsum([0, *counts]))]
    if not all(groups):
        return []
    if mixed := [sorted(group) for group in groups if len(group) > 1]:
        raise InputError(
            f"the symbols after its coordinates put {' and '.join(mixed[0])} under one count: "
            "add the elements above the line of counts"
        )
    return [group.pop() for group in groups]


def _from_title(title: str, counts: list[int]) -> list[str]:
    """By custom, the title lists the elements."""
    words = title.split()
    if len(words) != len(counts) or not all(w.capitalize() in atomic_numbers for w in words):
        raise InputError("it does not name its elements: add them above the line of counts")
    return words


def _element(name: str) -> int:
    # VASP 6 writes `Na_pv/6a2f546d`, and people number magnetic sublattices: `Fe1 Fe2`.
    symbol = re.split(r"[_/.\d]", name)[0].capitalize()
    if not atomic_numbers.get(symbol):
        raise InputError(f"{symbol!r} is not an element")
    return int(atomic_numbers[symbol])


def _real(word: str) -> float:
    return float(word.lower().replace("d", "e"))


def _vectors(lines: list[list[str]]) -> np.ndarray:
    if short := [words for words in lines if len(words) < 3]:
        raise InputError(f"the line {' '.join(short[0])!r} needs three numbers")
    return np.array([[_real(word) for word in words[:3]] for words in lines])


def _scale(words: list[str], cell: np.ndarray) -> np.ndarray:
    """One factor, one for each Cartesian axis, or the volume as a negative number."""
    scale = np.array([_real(word) for word in takewhile(_NUMBER.fullmatch, words[:3])])
    if len(scale) == 1 and scale[0] < 0 and (volume := abs(np.linalg.det(cell))):
        return np.asarray(np.cbrt(-scale / volume))
    if len(scale) not in (1, 3) or (len(scale) == 3 and scale.min() <= 0):
        raise InputError("its second line needs one scale factor, or three positive ones")
    return scale


def _fixed(index: int, words: list[str]) -> list[bool]:
    """Fortran reads a logical value by its first letter, after an optional point."""
    letters = [word.lstrip(".")[:1].upper() for word in words]
    if len(letters) != 3 or not set(letters) <= {"T", "F"}:
        raise InputError(f"atom {index + 1} needs three flags, T or F, for selective dynamics")
    return [letter == "F" for letter in letters]
