"""SHELX `.res`, as AIRSS and refinements write it. ASE and pymatgen ignore its symmetry."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import takewhile

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols
from ase.geometry import cellpar_to_cell

from eform.errors import InputError
from eform.io import formula
from eform.io.orbits import METRIC_TOLERANCE, combine, expand, metric_misfit, parse_operations
from eform.structure.checks import MAX_ATOMS

_A, _B, _C = "x,y+1/2,z+1/2", "x+1/2,y,z+1/2", "x+1/2,y+1/2,z"
_RHOMBOHEDRAL = ("x+2/3,y+1/3,z+1/3", "x+1/3,y+2/3,z+2/3")
# By the size of LATT: P, I, R, F, A, B and C.
_CENTRINGS = [(), ("x+1/2,y+1/2,z+1/2",), _RHOMBOHEDRAL, (_A, _B, _C), (_A,), (_B,), (_C,)]
# An instruction has four letters, or is REM; an atom's name is shorter or holds a digit.
_ATOM = re.compile(r"(?!REM\b|[A-Z]{4}\b|L\.S\.|Q\d)[A-Z]\S*\s+\d+(\s+[-+.\dE]+){3}", re.I)


def split_res(text: str) -> Iterator[str]:
    """AIRSS joins many structures into one file."""
    parts = re.split(r"(?im)^[ \t]*(?=TITL\b)", text)
    return (part for part in parts if re.search(r"(?im)^[ \t]*CELL\s", part))


def parse_res(text: str) -> Atoms:
    text = re.sub(r"(?im)^[ \t]*(REM|TITL)\b.*|!.*", "", text)
    lines = [line.strip() for line in re.sub(r"=[ \t]*\n", " ", text).split("\n") if line.strip()]
    lines = list(takewhile(lambda line: not re.match(r"(?i)(END|HKLF)\b", line), lines))

    def given(instruction: str) -> list[list[str]]:
        return [line.split()[1:] for line in lines if line.split()[0].upper() == instruction]

    cell = cellpar_to_cell([float(word) for word in given("CELL")[0][-6:]])
    # A name may carry a charge, and be followed by its scattering factors.
    names = [w.rstrip("+-0123456789") for words in given("SFAC") for w in words]
    symbols = [name.capitalize() for name in names if re.match(r"[^-+.\d]", name)]
    symbols = ["H" if symbol == "D" else symbol for symbol in symbols]
    if unknown := [symbol for symbol in symbols if not atomic_numbers.get(symbol)]:
        raise InputError(f"{unknown[0]!r} is not an element")
    sites = [line.split() for line in lines if _ATOM.match(line)]
    if not 0 < len(sites) <= MAX_ATOMS:
        raise InputError(f"it lists {len(sites):,} sites; 1 to {MAX_ATOMS:,} are allowed")
    if stray := [site[0] for site in sites if not 0 < int(site[1]) <= len(symbols)]:
        raise InputError(f"site {stray[0]} has no element in SFAC")
    numbers = np.array([atomic_numbers[symbols[int(site[1]) - 1]] for site in sites])
    free = [float(word) for words in given("FVAR") for word in words]
    fields = np.array([[_value(word, free) for word in [*site, "1"][2:6]] for site in sites])
    lattice = int(given("LATT")[0][0]) if given("LATT") else 1
    operations = parse_operations(("x,y,z", *("".join(words) for words in given("SYMM"))))
    if lattice > 0:
        operations = combine(parse_operations(("x,y,z", "-x,-y,-z")), operations)
    operations = combine(parse_operations(("x,y,z", *_CENTRINGS[abs(lattice) - 1])), operations)
    if metric_misfit(cell, operations) > METRIC_TOLERANCE:
        raise InputError("the cell contradicts the symmetry that LATT and SYMM give")
    orbits = expand(numbers, fields[:, :3], cell, operations)
    # SHELX scales the occupancy of a special position by its share of the general one.
    shares = np.bincount(orbits.site, minlength=len(sites)) / len(operations)
    full = (abs(fields[:, 3] - 1) < 1e-3) | (abs(fields[:, 3] - shares) < 1e-4 + 1e-3 * shares)
    if len(partial := np.union1d(np.flatnonzero(~full), orbits.split)):
        raise InputError(f"site {sites[partial[0]][0]} is disordered: give an ordered structure")
    for unit in given("UNIT"):
        _check_unit(numbers[orbits.site], symbols, unit)
    return Atoms(numbers[orbits.site], orbits.fractional @ cell, cell=cell, pbc=True)


def _value(word: str, free: list[float]) -> float:
    """10 + p is p, held fixed; 10 m + p is p times free variable m, and negative, its rest."""
    variable = round(float(word) / 10)
    share = float(word) - 10 * variable
    if abs(variable) < 2:
        return share
    return share * (free[abs(variable) - 1] - (variable < 0))


def _check_unit(numbers: np.ndarray, symbols: list[str], unit: list[str]) -> None:
    stated: dict[str, float] = defaultdict(float)
    for symbol, count in zip(symbols, map(float, unit), strict=False):
        if count:
            stated[symbol] += count
    found = Counter(chemical_symbols[number] for number in numbers)
    if stated and not formula.formula_units(found, stated):
        raise InputError(
            f"its sites give {formula.spelt(found)}, but UNIT says {formula.spelt(stated)}: "
            "add the missing atoms, or correct UNIT"
        )
