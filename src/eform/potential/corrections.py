"""The Materials Project's corrections to a DFT energy, from pymatgen's schemes of 2019 and 2020."""

import math
import warnings
from collections import Counter
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ase.data import chemical_symbols
from pymatgen.analysis import compatibility
from pymatgen.analysis.structure_analyzer import oxide_type, sulfide_type
from pymatgen.core import Composition, Structure
from pymatgen.io.vasp.sets import MPRelaxSet

from eform.structure.record import Crystal

PEROXIDE_CUTOFF = 1.05  # as both schemes call `oxide_type`
MORE_ELECTRONEGATIVE_THAN_SULPHUR = {"N", "O", "F", "Cl", "Br", "I", "Kr", "Xe"}
# With no structure, this much oxygen and fluorine for each sulphur means a sulphate or the like.
SULPHATE_RATIO = 2.5
MAX_ATOMS = 2000  # pymatgen compares all pairs, so a larger crystal is judged by its formula


class Chemistry(NamedTuple):
    """All that the corrections depend on. An `oxide` of None is judged from the formula."""

    counts: tuple[tuple[str, int], ...]
    oxide: str | None
    sulphide: str


def chemistry_of(crystal: Crystal | np.ndarray) -> Chemistry:
    """From a crystal or, without its O–O and S–O bonds, from its atomic numbers alone."""
    numbers = crystal.numbers if isinstance(crystal, Crystal) else np.asarray(crystal)
    counts = {chemical_symbols[number]: n for number, n in Counter(numbers.tolist()).items()}
    may_be_sulphate = "S" in counts and not MORE_ELECTRONEGATIVE_THAN_SULPHUR.isdisjoint(counts)
    oxide, sulphate = None, False
    if not (isinstance(crystal, Crystal) and crystal.pbc.all() and len(crystal) <= MAX_ATOMS):
        ligands = counts.get("O", 0) + counts.get("F", 0)
        sulphate = may_be_sulphate and ligands >= SULPHATE_RATIO * counts["S"]
    elif "O" in counts or may_be_sulphate:
        structure = Structure(crystal.cell, numbers, crystal.positions, coords_are_cartesian=True)
        oxide = oxide_type(structure, PEROXIDE_CUTOFF)
        # pymatgen raises an IndexError for a sulphur atom with no neighbour.
        with warnings.catch_warnings(action="ignore"), suppress(IndexError):
            sulphate = may_be_sulphate and sulfide_type(structure) is None
    units = math.gcd(*counts.values())
    reduced = tuple(sorted((symbol, count // units) for symbol, count in counts.items()))
    return Chemistry(reduced, oxide, "sulfate" if sulphate else "sulfide")


@lru_cache(maxsize=100_000)
def correction(chemistry: Chemistry, scale: str) -> float:
    """What the scheme `mp2019` or `mp2020` adds to a compound's DFT energy, in eV/atom."""
    composition = Composition(dict(chemistry.counts))
    # They warn whenever they must guess, and guessing is what we ask of them.
    with warnings.catch_warnings(action="ignore"):
        hubbards = _hubbards(composition)
        entry = compatibility.ComputedEntry(
            composition,
            0.0,
            parameters={"run_type": "GGA+U" if hubbards else "GGA", "hubbards": hubbards},
            data={"oxide_type": chemistry.oxide, "sulfide_type": chemistry.sulphide},
        )
        if scale == "mp2019":
            added = sum(part.get_correction(entry).nominal_value for part in _scheme_2019())
        else:
            added = sum(adjustment.value for adjustment in _scheme_2020().get_adjustments(entry))
    return float(added / composition.num_atoms)


@cache
def needs_hubbard(symbols: tuple[str, ...]) -> bool:
    """Whether the Materials Project computes a compound of these elements with +U."""
    with warnings.catch_warnings(action="ignore"):
        hubbards = _hubbards(Composition(dict.fromkeys(symbols, 1)))
    return any(hubbards.get(symbol) for symbol in symbols)


def _hubbards(composition: Composition) -> dict[str, float]:
    anion = sorted(composition.elements, key=lambda element: element.X)[-1].symbol
    return dict(MPRelaxSet.CONFIG["INCAR"]["LDAUU"].get(anion, {}))


@cache
def _scheme_2019() -> list[Any]:
    """Its third part, which moves the gases, is among the fitted shifts of the elements."""
    settings = str(Path(compatibility.MODULE_DIR) / "MPCompatibility.yaml")
    return [
        compatibility.AnionCorrection(settings),
        compatibility.UCorrection(settings, MPRelaxSet, "Advanced"),
    ]


@cache
def _scheme_2020() -> Any:
    # The database corrects polyanions too, such as the Te of Cs2Te5.
    return compatibility.MaterialsProject2020Compatibility(
        check_potcar=False, strict_anions="no_check"
    )
