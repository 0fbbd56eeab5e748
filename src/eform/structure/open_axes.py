"""Tell a slab or a molecule from a crystal whose `pbc` was forgotten."""

from dataclasses import replace

import numpy as np
from ase.data import covalent_radii

from eform.errors import InputError
from eform.structure.checks import check_geometry
from eform.structure.neighbors import pairs_within
from eform.structure.record import Crystal

# Two atoms touch within the sum of these, in Å: a long bond, or the gap between graphite's layers.
CONTACT_RADII = np.maximum(1.3 * covalent_radii, 1.75)
CONTACT_RADII[[18, 36, 54, 86]] = 2.4  # the noble gases' crystals have no bonds
OVERLAP = 0.6  # of the sum of covalent radii: no crystal has closer atoms


def check_open_axes(crystal: Crystal) -> None:
    """Refuse an open axis along which the atoms would go on as a crystal, if it were periodic."""
    for axis in np.flatnonzero(~crystal.pbc & crystal.cell.any(axis=1)).tolist():
        if _fills(crystal, axis):
            raise InputError(
                f"the atoms fill the cell along its vector {'abc'[axis]}, where pbc is False: for "
                "a crystal, set pbc=True; for a slab or a molecule, add vacuum, as with "
                f"atoms.center(vacuum=5, axis={axis})"
            )


def _fills(crystal: Crystal, axis: int) -> bool:
    closed = replace(crystal, pbc=np.asarray(crystal.cell.any(axis=1)))
    try:
        check_geometry(closed)
    except InputError:  # the cell is a mere placeholder
        return False
    across = np.linalg.pinv(crystal.cell)[:, axis]
    heights = crystal.positions @ across
    gap = (1 - np.ptp(heights)) / np.linalg.norm(across)
    reach = 2 * CONTACT_RADII[crystal.numbers].max()
    if gap > reach or abs(gap) < 1e-6:  # ASE gives its clusters their bounding box as a cell
        return False
    first, second, vector, distance = pairs_within(closed, reach)
    crosses = np.abs(vector @ across - (heights[second] - heights[first])) > 0.5
    pair, distance = crystal.numbers[np.array([first, second])[:, crosses]], distance[crosses]
    overlaps = (distance < OVERLAP * covalent_radii[pair].sum(axis=0)).any()
    return bool(not overlaps and (distance < CONTACT_RADII[pair].sum(axis=0)).any())
