"""Fixed coordinates: ASE's constraints, and the flags by which files keep them."""

import numpy as np
from ase import Atoms

SAME_DIRECTION = 0.1  # radians; a relaxation shears the cell a little


def fix(atoms: Atoms, flags: np.ndarray, cartesian: bool = False) -> None:
    """Hold only coordinates where `flags` [n, 3] is true: along the cell's axes, or x, y and z."""
    atoms.set_constraint()
    if not flags.any():
        return
    from ase.constraints import FixAtoms, FixCartesian, FixScaled  # slow to import

    partly = FixCartesian if cartesian else FixScaled
    constraints = []
    for mask in np.unique(flags[flags.any(axis=1)], axis=0):
        indices = np.flatnonzero((flags == mask).all(axis=1))
        constraints.append(FixAtoms(indices) if mask.all() else partly(indices, mask))
    atoms.set_constraint(constraints)


def fixed_flags(atoms: Atoms, cartesian: bool) -> tuple[np.ndarray, bool]:
    """Flags [n, 3] for the chosen axes, and whether they hold every constraint."""
    from ase.constraints import FixAtoms, FixCartesian, FixedLine, FixedPlane, FixScaled

    scaled = np.linalg.inv(atoms.cell.array).T
    normals = np.eye(3) if cartesian else scaled / np.linalg.norm(scaled, axis=1, keepdims=True)
    flags, complete = np.zeros((len(atoms), 3), dtype=bool), True
    for constraint in atoms.constraints:
        # The directions in which the atoms cannot move.
        if isinstance(constraint, FixAtoms):
            blocked = np.eye(3)
        elif isinstance(constraint, FixScaled | FixCartesian):
            blocked = (scaled if isinstance(constraint, FixScaled) else np.eye(3))[constraint.mask]
        elif isinstance(constraint, FixedPlane):
            blocked = constraint.dir[None]
        elif isinstance(constraint, FixedLine):
            blocked = np.linalg.svd(constraint.dir[None])[2][1:]
        else:
            complete = False
            continue
        if len(blocked):
            outside = normals - normals @ np.linalg.pinv(blocked) @ blocked
            mask = np.linalg.norm(outside, axis=1) < SAME_DIRECTION
            flags[constraint.index] |= mask
            complete &= bool(mask.sum() == len(blocked))
    return flags, complete
