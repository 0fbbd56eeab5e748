"""Energy scales, and the way from one to another.

`total` is the uncorrected DFT energy per atom, with the Materials Project's settings. A formation
energy is that, plus its scheme's correction, less the energies of its elements on that scale.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
from ase.data import atomic_numbers, chemical_symbols

from eform.errors import InputError, require
from eform.potential.target import Target
from eform.structure.record import MAX_ATOMIC_NUMBER, Crystal

SCALES = ("mp2019", "mp2020", "total")
# Each element's energy on the 2019 scale, less today's. `benchmarks/scales.py --fit` writes it.
SHIFTS_FILE = Path(__file__).with_name("scale_shifts.json")
# matcalc lacks it. This is the Materials Project's value with the Yb_2 pseudopotential, in eV.
YTTERBIUM = -1.5396
UNSTATED = (
    "the model's labels are on an unstated energy scale, which cannot be converted: train it "
    f"with data.scale= one of {', '.join(SCALES)}"
)


def check_scale(scale: str | None) -> None:
    require(scale in SCALES, f"the scale must be one of {', '.join(SCALES)}, not {scale!r}")


def output_scale(target: Target, asked: str | None) -> str | None:
    """The scale of a model's outputs: the one asked for or else its own, which may be None."""
    if asked is None or asked == target.scale:
        return target.scale
    check_scale(asked)
    target.require_energy("an energy scale")
    require(target.scale in SCALES, UNSTATED)
    return asked


def convert(
    value: float, crystal: Crystal | np.ndarray, source: str | None, target: str | None
) -> float:
    """An energy in eV/atom on the scale `target`, from the same on `source`.

    In place of a crystal, its atomic numbers will do; that is quicker, but peroxides and sulphates
    are then judged from the formula alone.
    """
    if source == target:
        return value
    require("own" not in (source, target), UNSTATED)
    check_scale(source)
    check_scale(target)
    numbers = crystal.numbers if isinstance(crystal, Crystal) else np.asarray(crystal)
    if (source == "total") != (target == "total"):
        reference = elemental_energy(numbers)
        value += reference if target == "total" else -reference
    if (numbers == numbers[0]).all():
        return value  # no scheme corrects an element, and its ground state is at zero on each
    # Imported here, since pymatgen takes seconds.
    from eform.potential.corrections import chemistry_of, correction

    chemistry = chemistry_of(crystal)
    for scale, sign in ((source, -1), (target, 1)):
        if scale != "total":
            value += sign * correction(chemistry, scale)
        if scale == "mp2019":
            value -= sign * float(element_shifts()[numbers].mean())
    return value


def elemental_energy(numbers: np.ndarray) -> float:
    """The mean DFT energy of these atoms in their elements' ground states, in eV/atom."""
    energies = elemental_energies()[numbers]
    if np.isnan(energies).any():
        symbols = ", ".join(chemical_symbols[z] for z in np.unique(numbers[np.isnan(energies)]))
        raise InputError(f"the Materials Project has no DFT energy of {symbols} for scale total")
    return float(energies.mean())


@cache
def elemental_energies() -> np.ndarray:
    """Each element's lowest DFT energy in eV/atom, by atomic number; NaN where there is none."""
    from eform.data.corpus import matcalc_corpus

    energies = np.full(MAX_ATOMIC_NUMBER + 1, np.nan)
    energies[atomic_numbers["Yb"]] = YTTERBIUM
    for polymorph in matcalc_corpus().polymorphs:
        number = polymorph.crystal.numbers[0]
        energies[number] = np.fmin(energies[number], polymorph.energy)
    return energies


@cache
def element_shifts() -> np.ndarray:
    """In eV, by atomic number."""
    shifts = np.zeros(MAX_ATOMIC_NUMBER + 1)
    for symbol, shift in json.loads(SHIFTS_FILE.read_bytes())["shifts"].items():
        shifts[atomic_numbers[symbol]] = shift
    return shifts
