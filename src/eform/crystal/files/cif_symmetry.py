"""From a CIF's listed sites to the whole cell."""

import re

import gemmi
import numpy as np
from ase import Atoms
from scipy.spatial import KDTree

from eform.crystal.checks import MAX_ATOMS
from eform.errors import InputError

MAX_OPERATIONS = 1536  # the largest space group, in a 2×2×2 supercell
SAME_SITE = 0.2  # Å; images of a site this close differ only by the rounding of its coordinates
_OPERATIONS = ("_space_group_symop_operation_xyz", "_symmetry_equiv_pos_as_xyz")
_HALL = ("_space_group_name_Hall", "_symmetry_space_group_name_Hall")
_NAME = ("_space_group_name_H-M_alt", "_symmetry_space_group_name_H-M")
_NUMBER = ("_space_group_IT_number", "_symmetry_Int_Tables_number")


def candidate_operations(block: gemmi.cif.Block, cell: list[float]) -> dict[str, list[gemmi.Op]]:
    """Each reading of the block's symmetry, by name. There are two where it leaves a choice."""
    listed = _values(block, _OPERATIONS)
    if len(listed) > MAX_OPERATIONS:
        raise InputError(f"it lists more than {MAX_OPERATIONS} symmetry operations")
    if len(listed) > 1:
        return {"as listed": [gemmi.Op(text.lower()) for text in listed]}
    if hall := _values(block, _HALL):
        named = {hall[0]: list(gemmi.symops_from_hall(hall[0]))}
    else:
        named = {group.xhm(): list(group.operations()) for group in _groups(block, cell)}
    if named and not listed:
        return named
    # Some writers name the group, list every atom, and give the identity alone.
    return {"P 1": [gemmi.Op("x,y,z")], **dict(list(named.items())[:1])}


def _groups(block: gemmi.cif.Block, cell: list[float]) -> list[gemmi.SpaceGroup]:
    names = _values(block, _NAME) or _values(block, _NUMBER)
    if not names:
        return []
    # ICSD marks the two origins with S and Z.
    name = re.sub(r"(?i) S$", ":1", re.sub(r"(?i) Z$", ":2", names[0].replace("_", "")))
    if name.isdigit() and 1 <= int(name) <= 230:
        name = gemmi.find_spacegroup_by_number(int(name)).hm
    group = gemmi.find_spacegroup_by_name(name, cell[3], cell[5])
    if group is None:
        raise InputError(f"the space group {names[0]!r} is unknown: list its operations")
    if group.ext not in "12" or ":" in name:
        return [group]
    code = _values(block, ("_space_group_IT_coordinate_system_code",))
    origins = code if code in (["1"], ["2"]) else ["1", "2"]
    return [gemmi.SpaceGroup(f"{group.hm}:{origin}") for origin in origins]


def _values(block: gemmi.cif.Block, tags: tuple[str, ...]) -> list[str]:
    """The values of the first of these synonyms that has any."""
    for tag in tags:
        texts = (gemmi.cif.as_string(value).strip() for value in block.find_values(tag))
        if values := [text for text in texts if text not in ("", "?")]:
            return values
    return []


def expand(
    numbers: np.ndarray, fractional: np.ndarray, cell: np.ndarray, operations: list[gemmi.Op]
) -> Atoms:
    if len(operations) == 1:
        return Atoms(numbers=numbers, scaled_positions=fractional, cell=cell, pbc=True)
    seitz = np.array([operation.float_seitz() for operation in operations])
    orbits, total = [], 0
    for site in fractional:
        images = seitz[:, :3, :3] @ site + seitz[:, :3, 3]
        gaps = images[None] - images[:, None]
        gaps -= gaps.round()
        same = np.linalg.norm(gaps @ cell, axis=2) < SAME_SITE
        centres = images + (gaps * same[..., None]).sum(axis=1) / same.sum(axis=1)[:, None]
        orbits.append(centres[same.argmax(axis=1) == np.arange(len(images))])
        if (total := total + len(orbits[-1])) > MAX_ATOMS:
            raise InputError(
                f"its symmetry gives more than {MAX_ATOMS:,} atoms, which is the limit"
            )
    numbers = np.repeat(numbers, [len(orbit) for orbit in orbits])
    fractional = np.concatenate(orbits) % 1 % 1  # the first wrap may round up to 1
    # A file may list several sites of one orbit; different elements never match.
    tree = KDTree(np.column_stack([fractional, numbers]), boxsize=[1, 1, 1, 0])
    kept = np.delete(np.arange(total), tree.query_pairs(1e-3, output_type="ndarray")[:, 1])
    return Atoms(numbers=numbers[kept], scaled_positions=fractional[kept], cell=cell, pbc=True)
