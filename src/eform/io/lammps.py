"""LAMMPS's data and dump files. ASE parses them, but takes type 1 for hydrogen if in doubt."""

import re
from io import StringIO

import numpy as np
from ase import Atoms
from ase.data import atomic_masses, atomic_numbers
from ase.io.lammpsdata import read_lammps_data
from ase.io.lammpsrun import read_lammps_dump_text

from eform.errors import InputError, require

MASS_TOLERANCE = 0.06  # atomic mass units; cobalt and nickel differ by 0.24
LONGEST_CARBON_BOND = 1.7  # Å
_NAMED_TYPE = re.compile(r"^[ \t]*(\d+)[ \t]+(?:[\d.]+[ \t]*#[ \t]*)?([A-Z][a-z]?)[ \t]*$", re.M)


def parse_data(text: str) -> Atoms:
    read = read_lammps_data(StringIO(text), read_image_flags=False, atom_style=_atom_style(text))
    # Types are named in their own section, or in comments beside the masses.
    named = {int(kind): atomic_numbers.get(name, 0) for kind, name in _NAMED_TYPE.findall(text)}
    numbers = np.array([named.get(kind, 0) for kind in read.arrays["type"].tolist()])
    if read.has("masses") and (by_mass := _by_mass(read.get_masses())).any():
        numbers = np.where(by_mass, by_mass, numbers)
    require(
        bool(numbers.all()), "it does not name its elements: give each type its true mass in Masses"
    )
    return Atoms(numbers, read.positions, cell=read.cell, pbc=True)


def _atom_style(text: str) -> str | None:
    """The style, where ASE cannot tell it. Nor would ASE notice atoms beyond the count."""
    count = re.search(r"\n[ \t]*(\d+)[ \t]+atoms\b", text)
    section = re.search(r"\n[ \t]*Atoms\b(.*)((?:\s*\n[ \t]*\d.*)+)", text)
    if not count or not section:
        raise InputError("it needs a count of atoms, and a section Atoms")
    rows = [line.partition("#")[0].split() for line in section[2].split("\n") if line.strip()]
    require(len(rows) == int(count[1]), f"it counts {count[1]} atoms, but gives {len(rows)}")
    if section[1].strip(" \t#") or len(rows[0]) not in (6, 9):
        return None
    # The third column is a charge or, after a molecule's number, a type.
    if all(row[2].isdecimal() and int(row[2]) for row in rows):
        raise InputError("its style is ambiguous: write `Atoms # charge` or `Atoms # molecular`")
    return "charge"


def split_dump(text: str) -> list[str]:
    """Each frame, below the units if the file states them."""
    head, *frames = re.split("(?=ITEM: TIMESTEP)", text)
    return [head + frame for frame in frames]


def parse_dump(frame: str) -> Atoms:
    head, _, table = frame.partition("ITEM: ATOMS")
    columns, *rows = map(str.split, table.partition("ITEM:")[0].strip().split("\n"))
    count = int(head.partition("NUMBER OF ATOMS")[2].split()[0])
    require(len(rows) == count, f"it counts {count} atoms, but gives {len(rows)} positions")
    units = re.search(r"ITEM: UNITS\s+(\w+)", head)
    read = read_lammps_dump_text(StringIO(frame), units=units[1] if units else "metal")
    # Until it is told the elements, LAMMPS calls every type C.
    all_carbon, types = set(read.symbols) == {"C"}, set(read.arrays.get("type", ()))
    is_default = all_carbon and (len(types) > 1 or not _has_carbon_bonds(read))
    is_named = "element" in columns and not is_default
    if "mass" in columns:
        masses = np.array([float(row[columns.index("mass")]) for row in rows])
        by_mass = set(_by_mass(masses))
        is_denied = all_carbon and by_mass != {0}
        is_named = by_mass == set(read.numbers) or (is_named and not is_denied)
    if not is_named:
        raise InputError(
            "it does not name its elements: dump `mass`, or `element` after dump_modify element"
        )
    atoms = Atoms(read.numbers, read.positions, cell=read.cell, pbc=read.pbc)
    if read.calc:  # whose energy of zero is ASE's invention
        atoms.arrays["forces"] = read.calc.results["forces"]
    return atoms


def _has_carbon_bonds(atoms: Atoms) -> bool:
    sample = range(0, len(atoms), -(-len(atoms) // 8))
    distances = (atoms.get_distances(one, range(len(atoms)), mic=True) for one in sample)
    return any((each < LONGEST_CARBON_BOND).sum() > 1 for each in distances)


def _by_mass(masses: np.ndarray) -> np.ndarray:
    """Atomic numbers, or 0 where a mass is no element's. Masses of 1 throughout are stand-ins."""
    masses = masses.round(4)  # ASE has converted them
    distinct, which = np.unique(masses, return_inverse=True)
    gaps = np.abs(distinct[:, None] - atomic_masses[1:])
    # A whole number is rounded: 56 is iron, but 59 may be cobalt or nickel.
    fits = np.where(distinct % 1, gaps.min(axis=1) < MASS_TOLERANCE, (gaps < 0.5).sum(axis=1) == 1)
    fits &= (masses != 1).any()
    return np.asarray(np.where(fits, gaps.argmin(axis=1) + 1, 0)[which])
