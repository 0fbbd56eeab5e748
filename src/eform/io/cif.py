"""CIF and magnetic CIF: build the cell, then hold it against all else that the file states.

ASE drops all but one element of a mixed site. pymatgen skips blocks that it cannot read and moves
coordinates that are near a fraction. Both guess the origin of a space group that has two.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from math import isclose

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from ase.geometry import cell_to_cellpar

from eform.errors import InputError
from eform.io import formula
from eform.io.cif_sites import (
    Sites,
    candidates,
    check_hydrogen,
    check_labels,
    element_readings,
    ordered,
    read_sites,
)
from eform.io.cif_symmetry import AS_GIVEN, both_origins, cell_and_symmetry, fixes_angles
from eform.io.cif_text import Block, number_at, read_block, values
from eform.io.orbits import METRIC_TOLERANCE, Orbits, expand, metric_misfit

VOLUME_TOLERANCE = 0.02
AGREEMENT = 0.003  # of two numbers that are one, but for rounding
GRAMS_PER_CM3 = 1.66054  # in one atomic mass unit per Å³


@dataclass(frozen=True)
class _Reading:
    """One way to understand the file's symmetry and labels."""

    name: str
    atoms: Atoms
    orbits: Orbits
    operations: np.ndarray
    contradicts_cell: bool
    adds_atoms: bool

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(chemical_symbols[number] for number in self.atoms.numbers.tolist())


def parse_cif(body: str) -> Atoms:
    block = read_block(body)
    cell, symmetries = cell_and_symmetry(block)
    sites = ordered(read_sites(block, cell))
    text, stated = stated_formula(block, sites)
    # The first way to read the labels that gives the stated formula, under any of the symmetries.
    for numbers in element_readings(sites, {symbol for counts in stated for symbol in counts}):
        readings = [_read(name, numbers, sites, cell, ops) for name, ops in symmetries.items()]
        fitting = [reading for reading in readings if not stated or _units(reading, stated)]
        if fitting:
            break
    else:
        _check_cell(readings[-1])
        raise InputError(
            f"its sites give {formula.spelt(readings[0].counts)}, but its formula is "
            f"{formula.spelt(stated[0])} ({text}): look for atoms without a site, a site "
            "split by symmetry, or the wrong origin"
        )
    chosen = _choose(fitting, stated, number_at(block, "_cell_formula_units_Z"))
    _check_cell(chosen)
    _check_volume(block, chosen)
    if not stated:
        check_labels(sites, numbers, chosen.orbits, cell)
    elif chosen.adds_atoms:
        _check_units(block, chosen, sites, numbers, stated)
    if not stated or "H" not in chosen.counts:
        check_hydrogen(block, sites, "H" in chosen.counts)
    if len(split := chosen.orbits.split):
        raise InputError(
            f"site {sites.names[split[0]]} is split by symmetry into atoms that nearly coincide: "
            "give an ordered structure"
        )
    return chosen.atoms


def stated_formula(block: Block, sites: Sites) -> tuple[str, list[formula.Counts]]:
    """Its text, and what that may mean."""
    text = values(block, "_chemical_formula_sum", "_chemical_formula_structural")
    possible = {symbol for code in set(sites.codes) for symbol in candidates(code)}
    return (text[0], formula.readings(text[0], possible)) if text else ("", [])


def _read(
    name: str, numbers: np.ndarray, sites: Sites, cell: np.ndarray, operations: np.ndarray
) -> _Reading:
    if name == AS_GIVEN:
        orbits = Orbits(np.arange(len(numbers)), sites.fractional, np.empty(0, dtype=int))
    else:
        orbits = expand(numbers, sites.fractional, cell, operations)
    atoms = Atoms(numbers[orbits.site], orbits.fractional @ cell, cell=cell, pbc=True)
    # A file that lists every atom may keep the group's name from before a distortion.
    adds_atoms = len(atoms) > len(numbers)
    contradicts = adds_atoms and metric_misfit(cell, operations) > METRIC_TOLERANCE
    return _Reading(name, atoms, orbits, operations, contradicts, adds_atoms)


def _units(reading: _Reading, stated: list[formula.Counts]) -> float | None:
    return next(filter(None, (formula.formula_units(reading.counts, s) for s in stated)), None)


def _has_units(reading: _Reading, stated: list[formula.Counts], units: float) -> bool:
    return isclose(_units(reading, stated) or 0, units, rel_tol=0.01)


def _choose(readings: list[_Reading], stated: list[formula.Counts], units: float) -> _Reading:
    left = readings
    if stated and len({len(reading.atoms) for reading in left}) > 1:
        left = [r for r in left if not r.contradicts_cell] or left
        left = [r for r in left if _has_units(r, stated, units)] or left
    if not all(_alike(left[0].atoms, other.atoms) for other in left[1:]):
        names = " or ".join(reading.name for reading in left)
        raise InputError(f"the symmetry is ambiguous ({names}): list its operations in the file")
    return left[0]


def _alike(first: Atoms, second: Atoms) -> bool:
    """Whether the first atom has the same surroundings in both."""
    if len(first) != len(second):
        return False
    distances = [np.sort(a.get_distances(0, range(len(a)), mic=True)) for a in (first, second)]
    return bool(np.allclose(distances[0], distances[1], atol=1e-3))


def _check_volume(block: Block, reading: _Reading) -> None:
    """A volume that differs is passed over only where another fact shows that it is stale."""
    stated, volume = number_at(block, "_cell_volume"), reading.atoms.cell.array.diagonal().prod()
    # Programs write 0 or 1 for a volume that they do not know.
    if not (stated > 1 and abs(volume - stated) > VOLUME_TOLERANCE * stated + 0.5):
        return
    density = GRAMS_PER_CM3 * reading.atoms.get_masses().sum() / volume
    if isclose(number_at(block, "_exptl_crystal_density_diffrn"), density, rel_tol=AGREEMENT):
        return
    # These lengths at other angles: then the volume bears out the one, and the symmetry the other.
    box = reading.atoms.cell.lengths().prod()
    same_lengths = any(isclose(stated, box * sine, rel_tol=AGREEMENT) for sine in (1, 0.75**0.5))
    if not (same_lengths and fixes_angles(reading.atoms.cell.cellpar(), reading.operations)):
        raise InputError(
            f"its lengths and angles give a volume of {volume:.2f} Å³, but _cell_volume is "
            f"{stated:g}: correct the cell, or remove that line"
        )


def _check_cell(reading: _Reading) -> None:
    if reading.contradicts_cell:
        raise contradiction(reading.atoms.cell.array, reading.name)


def contradiction(cell: np.ndarray, group: str) -> InputError:
    parameters = " ".join(f"{value:g}" for value in cell_to_cellpar(cell))
    return InputError(
        f"the cell ({parameters}) contradicts the space group ({group}): correct its "
        "lengths and angles, or give the operations of this setting"
    )


def _check_units(
    block: Block, reading: _Reading, sites: Sites, numbers: np.ndarray, stated: list[formula.Counts]
) -> None:
    """Z is often that of another cell or formula, so a whole multiple alone proves nothing."""
    units, found = number_at(block, "_cell_formula_units_Z"), _units(reading, stated) or 1
    if not units > 0 or any(isclose(found, z, rel_tol=0.01) for z in (units, 1)):
        return
    ratio = max(found / units, units / found)
    cell = reading.atoms.cell
    moved = (
        _read("", numbers, sites, cell.array, operations)
        for operations in both_origins(block, cell.cellpar())
    )
    if abs(ratio - round(ratio)) > 0.01 or any(_has_units(r, stated, units) for r in moved):
        raise InputError(
            f"its sites give {formula.spelt(reading.counts)}, but its formula is {units:g} × "
            f"{formula.spelt(stated[0])}: look for atoms without a site, or the wrong origin"
        )
