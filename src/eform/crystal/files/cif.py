"""CIF, parsed by gemmi.

ASE drops all but one element of a mixed site. pymatgen skips blocks that it cannot read and moves
coordinates that are near a fraction. Both guess the origin of a space group that has two.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import gemmi
import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols
from ase.geometry import cellpar_to_cell

from eform.crystal.checks import MAX_ATOMS
from eform.crystal.files.cif_symmetry import candidate_operations, expand
from eform.crystal.record import OCCUPANCY_TOLERANCE
from eform.errors import InputError

# A text field is matched too, so that a `data_` line inside one starts no block.
_TEXT_FIELD_OR_HEADER = re.compile(r"^;.*?^;|^[ \t]*(data_)[^\n]*", re.M | re.S | re.I)
_SITE_COLUMNS = ["fract_x", "fract_y", "fract_z", "?label", "?type_symbol", "?occupancy"]


def split_cif(text: str) -> Iterator[str]:
    """The blocks that describe a structure; journals put a block of citations first."""
    headers = [match for match in _TEXT_FIELD_OR_HEADER.finditer(text) if match[1]]
    ends = [end for _, end in pairwise([*(header.start() for header in headers), len(text)])]
    for header, end in zip(headers, ends, strict=True):
        body = text[header.end() : end]
        if re.search(
            r"^\s*_(atom_site|cell)[_.]", _TEXT_FIELD_OR_HEADER.sub("", body), re.M | re.I
        ):
            yield body


def parse_cif(body: str) -> Atoms:
    plain = unicodedata.normalize("NFKC", body).replace("−", "-").encode("ascii", "replace")
    # Newer dictionaries write `_cell.length_a`.
    plain = re.sub(rb"(?m)^(\s*_\w+)\.", rb"\1_", plain)
    block = gemmi.cif.read_string(b"data_block" + plain + b"\n").sole_block()
    parameters = _cell_parameters(block)
    cell = cellpar_to_cell(parameters)
    numbers, fractional, guessed = _sites(block)
    options = candidate_operations(block, parameters)
    structures = [expand(numbers, fractional, cell, operations) for operations in options.values()]
    if len({len(atoms) for atoms in structures}) > 1:
        structures = [atoms for atoms in structures if _fits_formula(atoms, block, whole=True)]
    if not structures or not all(_alike(structures[0], other) for other in structures[1:]):
        raise InputError(
            f"the symmetry is ambiguous ({' or '.join(options)}): list its operations in the file"
        )
    if guessed and _fits_formula(structures[0], block, whole=False) is False:
        raise InputError(
            f"the site labels read as {structures[0].get_chemical_formula()}, against the "
            "file's formula: add _atom_site_type_symbol"
        )
    return structures[0]


def _cell_parameters(block: gemmi.cif.Block) -> list[float]:
    lengths = [block.find_value(f"_cell_length_{axis}") or "?" for axis in "abc"]
    angles = [
        block.find_value(f"_cell_angle_{name}") or "90" for name in ("alpha", "beta", "gamma")
    ]
    parameters = [gemmi.cif.as_number(gemmi.cif.as_string(value)) for value in lengths + angles]
    if not np.isfinite(parameters).all():
        raise InputError("the structure has no cell: a length or an angle is missing or no number")
    cosines = np.cos(np.radians(parameters[3:]))
    if min(parameters) <= 0 or 1 - cosines @ cosines + 2 * cosines.prod() < 1e-10:
        raise InputError("the cell is degenerate: its lengths and angles enclose no volume")
    return parameters


def _sites(block: gemmi.cif.Block) -> tuple[np.ndarray, np.ndarray, bool]:
    """Atomic numbers, fractional coordinates, and whether the elements come from labels."""
    table = block.find("_atom_site_", _SITE_COLUMNS)
    if not 0 < len(table) <= MAX_ATOMS:
        raise InputError(
            f"it lists {len(table):,} sites with fractional coordinates; "
            f"1 to {MAX_ATOMS:,} are allowed"
        )
    xs, ys, zs, labels, kinds, shares = (
        [gemmi.cif.as_string(value) for value in table.column(index)]
        if table.has_column(index)
        else [""] * len(table)
        for index in range(len(_SITE_COLUMNS))
    )
    names = [label or kind for label, kind in zip(labels, kinds, strict=True)]
    numbers = np.array([_element(kind or name) for kind, name in zip(kinds, names, strict=True)])
    fractional = np.array([[gemmi.cif.as_number(x) for x in axis] for axis in (xs, ys, zs)]).T
    occupancy = np.array([gemmi.cif.as_number(share or "1") for share in shares])
    if len(unreadable := np.flatnonzero(~np.isfinite(fractional.sum(axis=1) + occupancy))):
        raise InputError(f"site {names[unreadable[0]]} has a value that is not a number")
    present = occupancy != 0
    if len(partial := np.flatnonzero(present & (abs(occupancy - 1) > OCCUPANCY_TOLERANCE))):
        site = np.flatnonzero(np.abs(fractional - fractional[partial[0]]).max(axis=1) < 1e-3)
        mix = ", ".join(f"{chemical_symbols[numbers[i]]} {occupancy[i]:g}" for i in site)
        name = "/".join(dict.fromkeys(names[i] for i in site))
        raise InputError(f"site {name} is disordered ({mix}): give an ordered structure")
    if any(gemmi.cif.as_number(n) > 0 for n in block.find_values("_atom_site_attached_hydrogens")):
        raise InputError("it counts hydrogen atoms without giving their positions")
    return numbers[present], fractional[present], not all(kinds)


def _element(name: str) -> int:
    """From `Na1+`, `NA2` or `O_a`."""
    letters = re.match(r"[A-Za-z]*", name)
    symbol = letters[0].capitalize() if letters else ""
    if not (number := atomic_numbers.get("H" if symbol in ("D", "T") else symbol, 0)):
        raise InputError(f"site {name!r} names no known element")
    return int(number)


def _fits_formula(atoms: Atoms, block: gemmi.cif.Block, whole: bool) -> bool | None:
    """Compare with the stated formula: its elements or, if `whole`, its counts in the cell."""
    text = gemmi.cif.as_string(block.find_value("_chemical_formula_sum") or "?")
    if " " in text or text.islower():
        text = text.title()
    stated: Counter[str] = Counter()
    for symbol, count in re.findall(r"([A-Z][a-z]?)(\d*)", text):
        stated[symbol] += int(count or 1)
    if not stated:
        return None
    found = Counter(atoms.get_chemical_symbols())
    if not whole:
        return set(found) == set(stated)
    units = gemmi.cif.as_number(block.find_value("_cell_formula_units_Z") or "?")
    return dict(found) == {symbol: count * units for symbol, count in stated.items()}


def _alike(first: Atoms, second: Atoms) -> bool:
    """Whether the first atom has the same surroundings in both."""
    if len(first) != len(second):
        return False
    distances = [np.sort(a.get_distances(0, range(len(a)), mic=True)) for a in (first, second)]
    return bool(np.allclose(distances[0], distances[1], atol=1e-3))
