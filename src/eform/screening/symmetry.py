"""The symmetry of a relaxed crystal, which still holds a little of its rattle."""

from eform.errors import InputError
from eform.potential.predictor import Predictor
from eform.structure.record import Crystal
from eform.structure.symmetry import (
    MAX_SYMMETRY_ATOMS,
    PROTOTYPE_TOLERANCE,
    group_and_size,
    idealised,
)

# A relaxation stops before soft modes have shed all of the rattle, which hides their symmetry.
LOOSE_TOLERANCES = (0.2, 0.1)  # Å
SAME_ENERGY = 5e-4  # eV/atom


def space_group(crystal: Crystal) -> int | None:
    return group_and_size(crystal)[0] if _can_search(crystal) else None


def without_rattle(predictor: Predictor, crystal: Crystal) -> Crystal:
    """The crystal without any small distortion that gains it no energy."""
    if not _can_search(crystal):
        return crystal
    symmetry = group_and_size(crystal)
    for tolerance in LOOSE_TOLERANCES:
        if (ideal := idealised(crystal, tolerance)) is None:
            continue
        if group_and_size(ideal) == symmetry:
            break
        before, after = predictor.evaluate([crystal, ideal])
        if isinstance(before, InputError) or isinstance(after, InputError):
            continue
        if after.value < before.value + SAME_ENERGY:
            return ideal
    return crystal


def symmetrised(crystal: Crystal, group: int | None) -> Crystal:
    """The primitive cell, with the symmetry of the table's space group made exact."""
    for tolerance in (PROTOTYPE_TOLERANCE, *LOOSE_TOLERANCES) if group else ():
        if (ideal := idealised(crystal, tolerance)) is not None and space_group(ideal) == group:
            return ideal
    return crystal


def _can_search(crystal: Crystal) -> bool:
    return bool(crystal.pbc.all()) and len(crystal) <= MAX_SYMMETRY_ATOMS
