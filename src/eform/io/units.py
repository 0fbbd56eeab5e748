"""Units as files and people spell them."""

import re
import unicodedata
from functools import lru_cache

from ase import units

from eform.errors import InputError

_ENERGIES = {
    "ev": 1.0,
    "mev": 1e-3,
    "ry|ryd|rydbergs?": units.Rydberg,
    "ha|hartrees?|eh|au": units.Hartree,
    "kcal/?mol": units.kcal / units.mol,
    "kj/?mol": units.kJ / units.mol,
}
_LENGTHS = {"a|aa|ang|angs|angstroms?": 1.0, "bohrs?|au|a0": units.Bohr, "nm": 10.0}
_PASCALS = {"gpa": 1e9, "mpa": 1e6, "pa": 1, "kb|kbars?": 1e8, "bars?": 1e5, "atm": 101_325}
_GRADIENTS = {"forces": "", "stress": "3"}  # an energy over a length to this power
EXAMPLES = {
    "energy": "eV, meV, Ry, hartree, kcal/mol or kJ/mol",
    "forces": "eV/A, Ry/bohr, hartree/bohr or kcal/mol/A",
    "stress": "eV/A3, GPa, kbar, bar or Ry/bohr3",
    "length": "A, bohr or nm",
}


@lru_cache(maxsize=256)
def unit_size(unit: str, quantity: str) -> float:
    """One `unit` of energy, forces, stress or length, in eV and Å."""
    text = _plain(unit)
    if text in ("au", "atomic", "atomicunits") and quantity != "length":
        text = "ha" if quantity == "energy" else f"ha/bohr{_GRADIENTS[quantity]}"
    for spelling, size in _sizes(quantity).items():
        if re.fullmatch(spelling, text):
            return float(size)
    raise InputError(f"{unit!r} is no known unit of {quantity}, as {EXAMPLES[quantity]} are")


def _plain(unit: str) -> str:
    """Such as `ev/a3`, for `eV Å⁻³`, `eV*A**-3` or `eV per Å^3`."""
    text = unicodedata.normalize("NFKD", unit).lower().replace("−", "-").replace("**", "^")
    text = re.sub(r"[ *·]+([a-z\u030a]+)\^?-(?:1|(3))", r"/\1\2", text)
    text = re.sub(r"mol[ *·]+(?=[a-z])", "mol/", text)
    return re.sub(r"[^a-z0-9/]", "", re.sub(r"[ _]per[ _]", "/", text))


def _sizes(quantity: str) -> dict[str, float]:
    """By a pattern of each unit's spellings."""
    if quantity not in _GRADIENTS:
        return _ENERGIES if quantity == "energy" else _LENGTHS
    power = _GRADIENTS[quantity]
    sizes = {
        f"({energy})/({length}){power}": size / span ** int(power or 1)
        for energy, size in _ENERGIES.items()
        for length, span in _LENGTHS.items()
    }
    pressures = {name: size * units.Pascal for name, size in _PASCALS.items()}
    return sizes | pressures if quantity == "stress" else sizes
