"""A CIF's cell and symmetry operations, each of which may complete the other."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from math import cos, radians, sqrt
from typing import Any

import gemmi
import numpy as np
from ase.geometry import cellpar_to_cell

from eform.errors import InputError
from eform.io.cif_text import Block, number_at, values
from eform.io.orbits import IDENTITY, METRIC_TOLERANCE, combine, metric_misfit, parse_operations

AS_GIVEN = "P 1"  # the reading in which the listed sites are the whole cell
Readings = dict[str, np.ndarray]
_CELL = [f"_cell_length_{axis}" for axis in "abc"]
_CELL += [f"_cell_angle_{name}" for name in ("alpha", "beta", "gamma")]
_OPERATIONS: tuple[str, ...] = ("_space_group_symop_operation_xyz", "_symmetry_equiv_pos_as_xyz")
_OPERATIONS += tuple(f"{tag}_" for tag in _OPERATIONS)
_HALL = ("_space_group_name_Hall", "_symmetry_space_group_name_Hall")
_NAME = ("_space_group_name_H-M_alt", "_symmetry_space_group_name_H-M")
_NUMBER = ("_space_group_IT_number", "_symmetry_Int_Tables_number")
_RARE_NAME = tuple(f"_space_group_name_H-M{end}" for end in ("_full", "_ref", ""))
# Any of these says that the listed sites are not the whole cell.
_OTHER_SYMMETRY = re.compile(r"space_group.*(magn|ssg|bns)|magnetic_space_group|symop_ssg", re.I)


def cell_and_symmetry(block: Block) -> tuple[np.ndarray, Readings]:
    """The cell, and the operations of each reading of the symmetry: two if there is a choice."""
    given = np.array([number_at(block, tag) for tag in _CELL])
    missing = np.isnan(given)
    if not missing.any():
        return _cell(given), _readings(block, given)
    absent = [_CELL[index] for index in np.flatnonzero(missing)]
    if missing[:3].any() or values(block, *absent):
        raise InputError("the structure has no cell: a length or an angle is missing or no number")
    rhombohedral = 90 if missing[3] else given[3]
    for angles in ([90, 90, 90], [90, 90, 120], [rhombohedral] * 3):
        parameters = np.where(missing, [0, 0, 0, *angles], given)
        cell, readings = _cell(parameters), _readings(block, parameters)
        if fixes_angles(parameters, list(readings.values())[-1], np.flatnonzero(missing).tolist()):
            return cell, readings
    # By the dictionary, an angle that is left out is 90°. But a monoclinic one is just forgotten.
    parameters = np.where(missing, 90, given)
    cell, readings = _cell(parameters), _readings(block, parameters)
    left_out = not any(map(block.find_value, absent))
    if left_out and (AS_GIVEN in readings or number_at(block, "_cell_volume") > 1):
        return cell, readings
    raise InputError(
        f"the structure has no cell: its symmetry does not fix the missing {', '.join(absent)}"
    )


def _cell(parameters: np.ndarray) -> np.ndarray:
    """With a along x and b in the xy plane, as ASE has it; its function is a sixth of a read."""
    a, b, c, *angles = parameters.tolist()
    alpha, beta, gamma = (0.0 if angle == 90 else cos(radians(angle)) for angle in angles)
    squared_volume = 1 - alpha**2 - beta**2 - gamma**2 + 2 * alpha * beta * gamma
    if min(a, b, c, *angles) <= 0 or squared_volume < 1e-10:
        raise InputError("the cell is degenerate: its lengths and angles enclose no volume")
    sine = sqrt(1 - gamma**2)
    third = [c * beta, c * (alpha - beta * gamma) / sine, c * sqrt(squared_volume) / sine]
    return np.array([[a, 0, 0], [b * gamma, b * sine, 0], third])


def fixes_angles(
    parameters: np.ndarray, operations: np.ndarray, angles: Sequence[int] = (3, 4, 5)
) -> bool:
    """Whether the cell has this symmetry, and loses it with any change to these parameters."""
    if metric_misfit(_cell(parameters), operations) >= METRIC_TOLERANCE:
        return False
    for size in (1, 2, 3):
        for changed in combinations(angles, size):
            other = parameters.copy()
            other[list(changed)] *= 0.95
            if metric_misfit(cellpar_to_cell(other), operations) < METRIC_TOLERANCE:
                return False
    return True


def _readings(block: Block, parameters: np.ndarray) -> Readings:
    readings = {}
    if len(listed := values(block, *_OPERATIONS)) > 1:
        readings["as listed"] = parse_operations(tuple(listed))
    magnetic = [
        values(block, f"_space_group_symop_magn_{part}_xyz") for part in ("centering", "operation")
    ]
    if max(map(len, magnetic)) > 1:
        centrings, operations = (parse_operations(tuple(part or ["x,y,z"])) for part in magnetic)
        readings["as its magnetic operations say"] = combine(centrings, operations)
    if readings:
        return readings
    if hall := values(block, *_HALL):
        named = {hall[0]: _from_hall(hall[0])}
    else:
        named = {group.xhm(): _from_hall(group.hall) for group in _groups(block, parameters)}
    named = {name: operations for name, operations in named.items() if len(operations) > 1}
    if listed or any(magnetic):
        # Some writers name the group, list every atom, and give the identity alone.
        return {AS_GIVEN: IDENTITY, **dict(list(named.items())[:1])}
    if not named and (tag := _other_symmetry(block)):
        raise InputError(f"its symmetry is magnetic or modulated ({tag}): list its operations")
    return named or {AS_GIVEN: IDENTITY}


def _other_symmetry(block: Block) -> str | None:
    for item in block:
        pair: Any = item.pair  # gemmi's stubs give it no type
        tag, value = pair or (item.loop.tags[0] if item.loop else "", "")
        trivial = value.strip("'\"").replace(" ", "") in ("?", ".", "P1", "P1'", "1", "1.1")
        if _OTHER_SYMMETRY.search(tag) and not trivial:
            return str(tag)
    return None


@lru_cache(maxsize=256)
def _from_hall(symbol: str) -> np.ndarray:
    return np.array([operation.float_seitz() for operation in gemmi.symops_from_hall(symbol)])


def both_origins(block: Block, parameters: np.ndarray) -> list[np.ndarray]:
    """The operations at both origins, if the named group has two."""
    try:
        groups = _groups(block, parameters)
    except InputError:
        return []
    if not groups or groups[0].ext not in "12":
        return []
    return [_from_hall(gemmi.SpaceGroup(f"{groups[0].hm}:{origin}").hall) for origin in "12"]


def _groups(block: Block, parameters: np.ndarray) -> list[gemmi.SpaceGroup]:
    names = values(block, *_NAME, *_NUMBER, *_RARE_NAME)
    if not names or names[0] == "P 1":
        return []
    name = _plain_name(names[0])
    spellings = _spellings(name)
    found = (gemmi.find_spacegroup_by_name(text, *parameters[3::2]) for text in spellings)
    groups = [group for group in found if group is not None]
    if not groups:
        raise InputError(f"the space group {names[0]!r} is unknown: list its operations")
    group = groups[0]
    if group.crystal_system_str() == "monoclinic" and not names[0].isdigit():
        # A short symbol leaves the unique axis to the cell.
        cell = cellpar_to_cell(parameters)
        group = min(groups, key=lambda g: round(metric_misfit(cell, _from_hall(g.hall)), 3))
    if group.ext not in "12" or ":" in name:
        return [group]
    code = values(block, "_space_group_IT_coordinate_system_code")
    origins = code if code in (["1"], ["2"]) else ["1", "2"]
    return [gemmi.SpaceGroup(f"{group.hm}:{origin}") for origin in origins]


def _plain_name(name: str) -> str:
    """Without the marks that databases and people add."""
    if name.isdigit() and 1 <= int(name) <= 230:
        return str(gemmi.find_spacegroup_by_number(int(name)).hm)
    name = re.sub(r"(?i)[ ,]*\(?(no\.? ?|#)\d+\)?$| \(\d{2,3}\)$", "", name)
    name = re.sub(r"(?i)[ ,]*\(?\b(?:origin(?: choice)? ?|O)([12])\)?$", r":\1", name)
    name = re.sub(r"(?i)[ ,]*\((h|r)\w*(?: axes)?\)$", r":\1", name)
    name = re.sub(r"[_(){}$~]|<[^>]*>", "", name)
    # ICSD marks the two origins with S and Z.
    return re.sub(r"(?i) S$", ":1", re.sub(r"(?i) Z$", ":2", name))


def _spellings(name: str) -> list[str]:
    """The name, and what it may stand for among the names that gemmi knows."""
    lattice, rest = name[:1], name[1:].replace(" ", "").lower()
    if re.fullmatch(r"21?(/[a-z])?|[a-z]", rest):
        return [name, f"{lattice} 1 1 {rest}", f"{lattice} {rest} 1 1"]
    if full := re.fullmatch(r"(\d\d?/[a-z]|-3)(.+)", rest):
        # The full symbol names the two-fold axes as well as the planes.
        first, others = full[1], re.sub("21?/", "", full[2])
        may_shorten = first[0] == "2" or others.startswith(("-3", "3"))
        return [name, lattice + first + others] + [lattice + first[-1] + others] * may_shorten
    return [name]
