"""The Materials Project's corrections to a DFT energy: pymatgen's schemes of 2019 and 2020.

They are applied here, as pymatgen would take longer than the network. Tests hold them to it.
"""

import math
import warnings
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from ase.data import chemical_symbols

from eform.potential.reference_data import by_number, table
from eform.structure.neighbors import pairs_within
from eform.structure.record import Crystal

HYDROGEN, OXYGEN, SULPHUR = 1, 8, 16
# The longest O–H bond of a hydroxide, and O–O bonds of a superoxide and a peroxide, in Å.
HYDROXIDE, SUPEROXIDE, PEROXIDE = 1.05 * 0.93, 1.05 * 1.35, 1.05 * 1.49
# With no structure, this much oxygen and fluorine for each sulphur means a sulphate or the like.
SULPHATE_RATIO = 2.5
OXIDES_BY_FORMULA = {
    **{(metal, 1, 1): "peroxide" for metal in ("Li", "Na", "K", "Rb", "Cs")},
    **{(metal, 1, 2): "peroxide" for metal in ("Be", "Mg", "Ca", "Sr", "Ba")},
    **{(metal, 1, 2): "superoxide" for metal in ("Li", "Na", "K", "Rb", "Cs")},
    **dict.fromkeys([("Li", 1, 3), ("Na", 1, 3), ("K", 1, 3), ("Na", 1, 5)], "ozonide"),
}
ANIONS = ("Br", "I", "Se", "Si", "Sb", "Te", "H", "N", "F", "Cl")  # besides O and S, in 2020


class Chemistry(NamedTuple):
    """All that the corrections depend on. `counts` is the reduced formula."""

    counts: tuple[tuple[str, int], ...]
    oxide: str
    is_sulphate: bool


def chemistry_of(crystal: Crystal | np.ndarray) -> Chemistry:
    """From a crystal or, without its O–O and S–O bonds, from its atomic numbers alone."""
    numbers = crystal.numbers if isinstance(crystal, Crystal) else np.asarray(crystal)
    found = Counter(numbers.tolist())
    units = math.gcd(*found.values())
    counts = dict(sorted((chemical_symbols[z], count // units) for z, count in found.items()))
    is_sulphate = "S" in counts and most_electronegative(counts) != "S"
    if isinstance(crystal, Crystal):
        oxide = _oxide_by_bonds(crystal) if "O" in counts else "oxide"
        is_sulphate = is_sulphate and _has_sulphate(crystal)
    else:
        others = [(symbol, count) for symbol, count in counts.items() if symbol != "O"]
        formula = (*others[0], counts.get("O", 0)) if len(others) == 1 else ("", 0, 0)
        oxide, ligands = OXIDES_BY_FORMULA.get(formula, "oxide"), found[OXYGEN] + found[9]
        is_sulphate = is_sulphate and ligands >= SULPHATE_RATIO * found[SULPHUR]
    return Chemistry(tuple(counts.items()), oxide, is_sulphate)


def _oxide_by_bonds(crystal: Crystal) -> str:
    first, second, _, distance = pairs_within(crystal, PEROXIDE)
    partner = np.where(crystal.numbers[first] == OXYGEN, crystal.numbers[second], 0)
    if (distance[partner == HYDROGEN] < HYDROXIDE).any() or not (partner == OXYGEN).any():
        return "oxide"
    bonded = first[(partner == OXYGEN) & (distance < SUPEROXIDE)]
    if not len(bonded):
        return "peroxide"
    return "ozonide" if len(bonded) > len(set(bonded)) else "superoxide"


def _has_sulphate(crystal: Crystal) -> bool:
    """Whether some sulphur's nearest neighbours, up to four, are more electronegative than it."""
    pairs, pull = pairs_within(crystal, 4.0), by_number("electronegativity")
    pairs = pairs.select(crystal.numbers[pairs.receiver] == SULPHUR)
    pairs = pairs.select(np.lexsort((pairs.distance, pairs.receiver)))
    for own in np.split(np.arange(len(pairs.sender)), np.flatnonzero(np.diff(pairs.receiver)) + 1):
        nearest = pairs.sender[own[pairs.distance[own] < pairs.distance[own[:1]] + 0.4][:4]]
        if len(nearest) and pull[crystal.numbers[nearest]].mean() > pull[SULPHUR] + 1e-9:
            return True
    return False


def most_electronegative(symbols: Iterable[str]) -> str:
    return sorted(symbols, key=lambda symbol: table("electronegativity").get(symbol, 0))[-1]


def hubbard_metals(symbols: Iterable[str]) -> list[str]:
    """Those that the Materials Project computes with +U, in a compound of these elements."""
    symbols = list(symbols)
    is_ionic = most_electronegative(symbols) in ("O", "F")
    return [symbol for symbol in symbols if is_ionic and symbol in table("mp2020")["hubbard"]]


@lru_cache(maxsize=100_000)
def element_corrections(chemistry: Chemistry, scale: str) -> dict[str, float]:
    """What the scheme `mp2019` or `mp2020` adds for each atom of an element, in eV.

    The gases' part of the 2019 scheme is among the elements' fitted shifts.
    """
    counts, scheme = dict(chemistry.counts), table(scale)
    if len(counts) == 1:
        return {}
    added = {metal: scheme["hubbard"][metal] for metal in hubbard_metals(counts)}
    if "O" in counts:
        added["O"] = scheme["anions"][chemistry.oxide]
    if "S" in counts and not chemistry.is_sulphate:
        added["S"] = scheme["anions"]["S"]
    if scale == "mp2020":
        added |= {anion: scheme["anions"][anion] for anion in _anions(chemistry.counts)}
    return added


def correction(chemistry: Chemistry, scale: str) -> float:
    """What the scheme adds to a compound's DFT energy, in eV/atom."""
    counts = dict(chemistry.counts)
    added = element_corrections(chemistry, scale)
    return sum(counts[symbol] * energy for symbol, energy in added.items()) / sum(counts.values())


def _anions(formula: tuple[tuple[str, int], ...]) -> list[str]:
    """The most electronegative element, and any other with a negative oxidation state."""
    counts = dict(formula)
    top = most_electronegative(counts)
    present = [symbol for symbol in ANIONS if symbol in counts]
    if set(present) <= {top} or (len(counts) == 2 and top in ("O", "F")):
        return [top] if top in present else []
    from pymatgen.core import Composition  # it takes seconds

    try:
        with warnings.catch_warnings(action="ignore"):
            guesses = Composition(counts).oxi_state_guesses(max_sites=-20)
    except ValueError:  # too many atoms in the formula
        guesses = ()
    states = guesses[0] if guesses else {}
    return [symbol for symbol in present if symbol == top or states.get(symbol, 0) < 0]
