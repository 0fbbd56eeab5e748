"""Parents that come from no data set: the elements' simple crystals, molecules and clusters."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.collections import g2
from ase.data import chemical_symbols, covalent_radii
from ase.units import GPa

from eform.errors import require
from eform.labelling.chemistry import Chemistry
from eform.labelling.dynamics import evaluate, relax
from eform.labelling.geometry import random_rotation
from eform.structure.record import Crystal, as_crystal

INVENTED_STEP = 1e-3  # Å; a shard stores such a parent in these
# Above zero, since a teacher may give a soft element no minimum at all.
REST_PRESSURE = 0.05 * GPa
CHECKED_VOLUMES = np.array([0.8, 0.9, 1.15, 1.3])
MOST_PRESSURE = 200 * GPa  # at the first of them; diamond and osmium have about 150
ORGANIC = {1, 6, 7, 8}


def _hexagonal(a: float, c: float, sites: Sequence[tuple[int, float]]) -> Atoms:
    """Each site is 0, 1 or 2 for the places A, B and C of a stacking, with its height."""
    scaled = [(place / 3, 2 * place / 3, height) for place, height in sites]
    return Atoms(scaled_positions=scaled, cell=[a, a, c, 90, 90, 120], pbc=True)


def _stacking(order: str) -> Atoms:
    sites = [("ABC".index(place), layer / len(order)) for layer, place in enumerate(order)]
    return _hexagonal(1, len(order) * (2 / 3) ** 0.5, sites)


_A15 = [(0, 0, 0), (2, 2, 2), *(np.roll((x, 0, 2), turn) for x in (1, 3) for turn in range(3))]
# In each, the nearest neighbours are 1 Å apart.
LATTICES = {
    "fcc": bulk("X", "fcc", 2**0.5),
    "bcc": bulk("X", "bcc", 2 / 3**0.5),
    "hcp": _stacking("AB"),
    "dhcp": _stacking("ABAC"),
    "6H": _stacking("ABCACB"),
    "9R": _stacking("ABABCBCAC"),
    "sc": bulk("X", "sc", 1.0),
    "sh": _hexagonal(1.05, 1, [(0, 0)]),
    "diamond": bulk("X", "diamond", 4 / 3**0.5),
    "lonsdaleite": _hexagonal(1.633, 8 / 3, [(1, 0), (1, 3 / 8), (2, 1 / 2), (2, 7 / 8)]),
    "beta-tin": Atoms(
        positions=[(0, 0, 0), (0, 0.965, 0.263)],
        cell=[(1.93, 0, 0), (0.965, 0.965, 0.526), (0, 0, 1.052)],
        pbc=True,
    ),
    "omega": _hexagonal(3**0.5, 1.061, [(0, 0), (1, 0.5), (2, 0.5)]),
    "A15": Atoms(positions=np.array(_A15) / 2, cell=[2, 2, 2], pbc=True),
    "graphite": _hexagonal(3**0.5, 4.72, [(0, 0), (1, 0), (0, 0.5), (2, 0.5)]),
}


def simple_crystal(number: int, lattice: str, teacher: Any) -> tuple[str, Crystal]:
    """An element in one of the LATTICES, at the volume where its pressure has gone."""
    from scipy.optimize import brentq

    unit = as_crystal(LATTICES[lattice])

    def scaled(bond: float) -> Crystal:
        return Crystal(np.full(len(unit), number), bond * unit.positions, bond * unit.cell)

    def pressure(bond: float) -> float:
        return float(-evaluate(teacher, scaled(bond)).stress[:3].mean() - REST_PRESSURE)

    # From a sound guess, since a teacher may have false minima at absurd densities.
    bond = max(2.1 * covalent_radii[number], 1.4)
    sign = 1 if pressure(bond) > 0 else -1
    while 0.9 < (further := bond * 1.06**sign) < 6:
        if sign * pressure(further) < 0:
            bond = brentq(pressure, bond, further, xtol=0.001)
            break
        bond = further
    # A teacher that never saw the like, as of solid argon or atomic nitrogen, gives noise.
    pressures = np.array([pressure(bond * volume ** (1 / 3)) for volume in CHECKED_VOLUMES])
    squeezed = np.append(pressures[CHECKED_VOLUMES < 1], 0)
    name = f"{chemical_symbols[number]}-{lattice}"
    require(
        np.diff(squeezed).max() < 0
        and squeezed[0] < MOST_PRESSURE
        and pressures[CHECKED_VOLUMES > 1].max() < 0,
        f"its pressure in {name} does not fall smoothly with volume",
    )
    return name, _rounded(scaled(bond))


def molecule(
    chemistry: Chemistry, teacher: Any, random: np.random.Generator
) -> tuple[str, Crystal]:
    """In a box: a G2 molecule, the same with another element, or a random cluster."""
    known, kind = known_molecule(chemistry.elements, 14, random), random.random()
    numbers, positions = known.numbers, known.positions
    if kind > 0.7:
        numbers, positions = _cluster(chemistry.elements, random)
    elif kind > 0.45:
        old = random.choice(numbers)
        numbers = np.where(numbers == old, chemistry.replacement(old, True, random), numbers)
        positions = positions * covalent_radii[numbers].sum() / covalent_radii[known.numbers].sum()
    positions = positions @ random_rotation(random)
    box = np.diag(np.ceil(np.ptp(positions, axis=0) + random.uniform(8, 12)))
    start = Crystal(numbers, positions - positions.mean(axis=0), box)
    end = relax(start, teacher, 8, fix_cell=True) if kind > 0.45 else start
    return str(Atoms(numbers).get_chemical_formula()), _rounded(end)


def known_molecule(elements: np.ndarray, most_atoms: int, random: np.random.Generator) -> Crystal:
    """One of the G2 set that ASE holds, or else a dimer. Small and organic ones come more often."""
    molecules, weights = _g2(frozenset(elements.tolist()), most_atoms)
    if not molecules:
        numbers = random.choice(elements, 2)
        return Crystal(numbers, np.outer([0, covalent_radii[numbers].sum()], [0, 0, 1]), np.eye(3))
    return molecules[random.choice(len(molecules), p=weights)]


@cache
def _g2(elements: frozenset[int], most_atoms: int) -> tuple[list[Crystal], np.ndarray]:
    found = [one for one in g2 if 1 < len(one) <= most_atoms and elements >= set(one.numbers)]
    weights = np.array([(4 if set(one.numbers) <= ORGANIC else 1) / len(one) ** 2 for one in found])
    return list(map(as_crystal, found)), weights / weights.sum()


def _cluster(elements: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each atom comes from a random side, until it touches one of the others."""
    kinds = random.choice(elements, random.integers(1, 3))
    if len(binders := np.intersect1d([1, 6, 7, 8, 9, 16, 17], elements)) and random.random() < 0.4:
        kinds[-1] = random.choice(binders)
    numbers = random.choice(kinds, round(2 * 7 ** random.random()))
    radii, positions = covalent_radii[numbers], np.zeros((len(numbers), 3))
    for atom in range(1, len(numbers)):
        side, placed = random_rotation(random)[0], positions[:atom]
        along = placed @ side
        slack = (radii[:atom] + radii[atom]) ** 2 - (placed**2).sum(axis=1) + along**2
        positions[atom] = side * (along + np.sqrt(np.abs(slack)))[slack > 0].max()
    return numbers, positions


def _rounded(crystal: Crystal) -> Crystal:
    lengths = INVENTED_STEP * np.rint(np.vstack([crystal.cell, crystal.positions]) / INVENTED_STEP)
    return Crystal(crystal.numbers, lengths[3:], lengths[:3])
