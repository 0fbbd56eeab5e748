"""Where a model leaves its domain: open space, far-off volumes, crushed bonds, lost structures."""

import math
from collections.abc import Mapping

import numpy as np
from ase.data import covalent_radii
from ase.geometry import minkowski_reduce

from eform.structure.neighbors import pairs_within
from eform.structure.record import Crystal

# Å without an atom. Layered crystals leave 3 to 6, and a slab is given 10 or more.
VACUUM = 8.0
# Of the sum of two atoms' covalent radii. The shortest bonds in Matbench are just above it.
SHORTEST_BOND = 0.6
# Past these, a relaxation has ended in another crystal.
MAX_VOLUME_FACTOR = 1.6
MAX_SHAPE_FACTOR = 1.35
MAX_DISPLACEMENT = 0.3  # root mean square, in units of the cube root of the volume per atom

NOT_BULK = "this is a slab or a molecule, and the model was calibrated on bulk crystals"
TOO_DENSE = "the volume is far below that of the model's training crystals of these elements"
TOO_OPEN = "the volume is far above that of the model's training crystals of these elements"
TOO_CLOSE = "two atoms are closer than in the model's training crystals"
OUT_OF_DOMAIN = (TOO_DENSE, TOO_OPEN, NOT_BULK, TOO_CLOSE)
YTTERBIUM = (
    "ytterbium is divalent here: the model's labels used the Yb_2 pseudopotential, so its energy "
    "does not compare with those from Yb_3, which the Materials Project uses today"
)
PARTLY_OXIDISED = (
    "its metal is only partly oxidised, so this energy is an estimate without +U: the Materials "
    "Project would add +U to every atom of that metal, and get a higher one"
)
ANOTHER_STRUCTURE = "it relaxed to another structure"


class OutOfDomainWarning(UserWarning):
    """The structure is unlike those on which the model's errors were measured."""


def has_vacuum(crystal: Crystal) -> bool:
    """Whether an axis is open, or an empty layer at least `VACUUM` thick lies along a cell face."""
    if not all(crystal.pbc.tolist()):
        return True
    if max(math.hypot(*vector) for vector in crystal.cell.tolist()) < VACUUM:
        return False
    inverse = np.linalg.inv(crystal.cell)
    heights = np.sort(crystal.positions @ inverse % 1, axis=0)
    gaps = np.maximum(
        (heights[1:] - heights[:-1]).max(axis=0, initial=0), heights[0] + 1 - heights[-1]
    )
    return bool((gaps**2 >= VACUUM**2 * (inverse**2).sum(axis=0)).any())


def has_crushed_bond(crystal: Crystal) -> bool:
    """A network can have a deep false minimum there, at an ordinary volume."""
    radii = SHORTEST_BOND * covalent_radii[crystal.numbers]
    pairs = pairs_within(crystal, 2 * radii.max())
    return bool((pairs.distance < radii[pairs.receiver] + radii[pairs.sender]).any())


def outside_domain(
    crystal: Crystal, calibration: Mapping[str, np.ndarray], bonds: bool = True
) -> str | None:
    """A note if the structure is unlike the rows that the model was calibrated on.

    Looking at its `bonds` costs a neighbour search.
    """
    note = _unusual_cell(crystal, calibration)
    if not note and bonds and "crushed" not in calibration and has_crushed_bond(crystal):
        return TOO_CLOSE
    return note


def _unusual_cell(crystal: Crystal, calibration: Mapping[str, np.ndarray]) -> str | None:
    if has_vacuum(crystal):
        return None if "slabs" in calibration else NOT_BULK
    if "volumes" not in calibration:
        return None
    least, most = calibration["volumes"].take(crystal.numbers, axis=1).sum(axis=1).tolist()
    volume = crystal.volume
    return TOO_DENSE if volume < least else TOO_OPEN if volume > most else None


def relaxed_elsewhere(start: Crystal, end: Crystal) -> str | None:
    """A note if `end`, the relaxed `start` with its atoms in the same order, is another crystal."""
    before, after = start.volume, end.volume
    if not (before and after):
        return None
    deformation = np.linalg.solve(start.cell, end.cell)
    stretches = np.linalg.svd(deformation, compute_uv=False)
    cell = minkowski_reduce(end.cell, end.pbc)[0]
    moves = (end.positions - start.positions @ deformation) @ np.linalg.inv(cell)
    moves = (moves - np.rint(moves - moves[0]) * end.pbc) @ cell
    moved = math.sqrt(np.square(moves - moves.mean(axis=0)).sum(axis=1).mean())
    if max(after / before, before / after) > MAX_VOLUME_FACTOR:
        cause = f"its volume changed by {after / before - 1:+.0%}"
    elif stretches[0] / stretches[-1] > MAX_SHAPE_FACTOR:
        cause = f"one direction grew by {stretches[0] / stretches[-1] - 1:.0%} against another"
    elif moved > MAX_DISPLACEMENT * (after / len(end)) ** (1 / 3):
        cause = f"its atoms moved by {moved:.1f} Å"
    else:
        return None
    return f"{ANOTHER_STRUCTURE}: {cause}"
