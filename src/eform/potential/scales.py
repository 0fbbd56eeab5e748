"""Energy scales, and the way from one to another.

`total` is the uncorrected DFT energy per atom, with the Materials Project's settings. A formation
energy is that, plus its scheme's correction, less the energies of its elements on that scale.

`mixed` is `total` with the one correction that lets GGA and GGA+U energies be compared. Networks
learn it in place of `total`, where a metal atom costs 2 to 4 eV more as soon as its cell holds
oxygen: they would put that into the bonds, and one O atom on nickel would cost 30 eV.
"""

import math

import numpy as np
from ase.data import atomic_numbers, chemical_symbols

from eform.errors import InputError, require
from eform.potential.corrections import chemistry_of, element_corrections
from eform.potential.reference_data import by_number, table
from eform.potential.target import TOTALS, Target
from eform.structure.record import MAX_ATOMIC_NUMBER, Crystal

SCALES = ("mp2019", "mp2020", "total")
CONVERTIBLE = (*SCALES, "mixed")
UNSTATED = (
    "the model's labels are on an unstated energy scale, which cannot be converted: train it "
    f"with data.scale= one of {', '.join(SCALES)}"
)
# An element is an impurity or an adsorbate below this share of the commonest one's atoms.
DILUTE = 1 / 8
MOLECULAR = {1, 6, 7, 8, 9, 17}  # a compound that is mostly these is no host with impurities
# With fewer O and F atoms than this for each atom of the +U metals, those are still a metal.
OXIDISED = 1 / 2
HUBBARD = np.array([table("mp2020")["hubbard"].get(symbol, 0.0) for symbol in chemical_symbols])


def check_scale(scale: str | None) -> None:
    require(scale in SCALES, f"the scale must be one of {', '.join(SCALES)}, not {scale!r}")


def output_scale(target: Target, asked: str | None) -> str | None:
    """The scale asked for, if the labels convert to it. None or `own` means the labels' scale."""
    if asked in (None, "own", target.scale):
        return target.scale
    check_scale(asked)
    target.require_energy("an energy scale")
    require(target.scale in CONVERTIBLE, UNSTATED)
    return asked


def convert(
    value: float, crystal: Crystal | np.ndarray, source: str | None, target: str | None
) -> float:
    """A crystal's energy in eV/atom on the scale `target`, from the same on `source`.

    In place of a crystal, its atomic numbers will do; peroxides and sulphates are then judged from
    the formula alone.
    """
    if source == target:
        return value
    numbers = crystal.numbers if isinstance(crystal, Crystal) else np.asarray(crystal)
    if "mixed" in (source, target) and is_partly_oxidised(numbers):  # it has no +U on any scale
        return value + float(element_offsets(numbers, source, target)[numbers].mean())
    return value + float(_offsets(crystal, source, target)[numbers].mean())


def element_offsets(numbers: np.ndarray, source: str | None, target: str | None) -> np.ndarray:
    """What each atom gains from `source` to `target` in a simulation: in eV, by atomic number.

    It depends on the composition alone, so it exerts no force and cannot jump as atoms move. The
    schemes were made for bulk compounds: to them, one O atom on a nickel slab makes all of it an
    oxide, with 2 eV more for each Ni atom. Here the host keeps the offsets that it has alone.
    """
    if source == target:
        return np.zeros(MAX_ATOMIC_NUMBER + 1)
    counts = np.bincount(numbers, minlength=MAX_ATOMIC_NUMBER + 1)
    is_host = counts >= DILUTE * counts.max()
    if MOLECULAR.issuperset(np.flatnonzero(is_host)):
        is_host[:] = True
    offsets = np.where(
        is_host,
        _offsets(numbers[is_host[numbers]], source, target),
        _offsets(numbers, source, target),
    )
    if is_partly_oxidised(numbers) or counts[[8, 9]].sum() < DILUTE * counts.max():
        metals = np.flatnonzero(counts * HUBBARD)
        offsets[metals] = [_offsets(np.array([metal]), source, target)[metal] for metal in metals]
    return offsets


def is_partly_oxidised(numbers: np.ndarray) -> bool:
    return oxidation(numbers) < OXIDISED


def oxidation(numbers: np.ndarray) -> float:
    """The O and F atoms for each atom of the +U metals; infinite where no +U is used."""
    metals = np.count_nonzero(HUBBARD[numbers])
    anions = metals and np.count_nonzero((numbers == 8) | (numbers == 9))
    return float(anions / metals) if anions else math.inf


def _offsets(crystal: Crystal | np.ndarray, source: str | None, target: str | None) -> np.ndarray:
    """As the schemes have them, in eV by atomic number."""
    require("own" not in (source, target), UNSTATED)
    for scale in {source, target} - {"mixed"}:
        check_scale(scale)
    numbers = crystal.numbers if isinstance(crystal, Crystal) else np.asarray(crystal)
    offsets = np.zeros(MAX_ATOMIC_NUMBER + 1)
    if sign := (target in TOTALS) - (source in TOTALS):
        elemental_energy(numbers)  # refuses an element that has none
        offsets += elemental_energies() * sign
    if (numbers == numbers[0]).all():
        return offsets  # no scheme corrects an element, and its ground state is at zero on each
    # The bonds matter only to a formation energy, and finding them is slow.
    chemistry = None if {source, target} <= set(TOTALS) else chemistry_of(crystal)
    for scale, sign in ((source, -1), (target, 1)):
        if scale == "mixed" and oxidation(numbers) < math.inf:
            offsets[numbers] += sign * HUBBARD[numbers]
        if chemistry and scale not in TOTALS:
            for symbol, energy in element_corrections(chemistry, scale).items():
                offsets[atomic_numbers[symbol]] += sign * energy
        if scale == "mp2019":  # each element's energy on that scale, less today's
            offsets -= sign * np.nan_to_num(by_number("shifts"))
    return offsets


def elemental_energy(numbers: np.ndarray) -> float:
    """The mean DFT energy of these atoms in their elements' ground states, in eV/atom."""
    energies = elemental_energies()[numbers]
    if np.isnan(energies).any():
        symbols = ", ".join(chemical_symbols[z] for z in np.unique(numbers[np.isnan(energies)]))
        raise InputError(f"the Materials Project has no DFT energy of {symbols} for scale total")
    return float(energies.mean())


def elemental_energies() -> np.ndarray:
    """Each element's lowest DFT energy in eV/atom, by atomic number; NaN where there is none."""
    return by_number("energies")
