"""Slabs along low-index planes, and atoms or molecules on them. Lengths are in Å."""

from dataclasses import replace

import numpy as np
from ase.data import covalent_radii

from eform.labelling.geometry import PLANES, compact_supercell, random_rotation
from eform.labelling.invented import known_molecule
from eform.labelling.recipe import CUTS, GAP_STEP, Recipe
from eform.structure.record import Crystal

MOST_ATOMS = 20  # of a slab, unless its parent is larger
COMMON_ADATOMS = [1, 1, 1, 6, 7, 8, 8, 9, 16, 17]
IMAGES = np.indices((5, 5)).reshape(2, -1).T - 2


def cut_slab(
    kind: str, parent: Crystal, gap: float, width: float, random: np.random.Generator
) -> Recipe:
    """A slab 5 to 9 Å thick and about `width` wide. Densely packed planes are drawn more often."""
    spacings = 1 / np.linalg.norm(np.linalg.inv(PLANES @ parent.cell)[:, :, 2], axis=1)
    plane = random.choice(len(PLANES), p=spacings**3 / (spacings**3).sum())
    room = max(MOST_ATOMS // len(parent), 1)
    layers = int(np.clip(round(random.uniform(5, 9) / spacings[plane]), 1, min(room, 8)))
    copies = np.clip(width**2 * spacings[plane] / parent.volume, 1, room // layers)
    repeats = np.diag([1, 1, layers])
    repeats[:2, :2] = compact_supercell(PLANES[plane, :2] @ parent.cell, copies, random)
    slab = Recipe.unchanged(kind, len(parent), repeats @ PLANES[plane])
    return replace(slab, cut=int(random.integers(CUTS)), gap=round(gap / GAP_STEP))


def adsorb(
    slab: Crystal, elements: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers and positions of an adsorbate, lowered on to a top, bridge or hollow site."""
    inverse = np.linalg.inv(slab.cell)
    up = inverse[:, 2] / np.linalg.norm(inverse[:, 2])
    numbers, positions = _adsorbate(up, elements, random)
    fractions = slab.positions @ inverse
    fractions[:, :2] %= 1
    sites = ((IMAGES @ slab.cell[:2])[:, None] + fractions @ slab.cell).reshape(-1, 3)
    top = (sites @ up).max()
    point = random.random(2) @ slab.cell[:2] + top / (slab.cell[2] @ up) * slab.cell[2]
    nearest = np.linalg.norm(sites - point, axis=1).argsort()[: random.choice([1, 1, 2, 3, 3, 4])]
    positions = positions + sites[nearest].mean(axis=0) + random.normal(0, 0.1, 3)

    # One in seven is on its way off the surface.
    ratio = random.uniform(0.88, 1.18) if random.random() < 6 / 7 else random.uniform(1.2, 2.2)
    radii = np.resize(covalent_radii[slab.numbers], len(sites))
    apart = sites - positions[:, None]
    above = apart @ up
    slack = (ratio * (radii + covalent_radii[numbers, None])) ** 2 - (apart**2).sum(2) + above**2
    touching = np.where(slack > 0, above + np.sqrt(np.abs(slack)), -np.inf).max()
    return numbers, positions + max(touching, top - 0.5 - (positions @ up).min()) * up


def _adsorbate(
    up: np.ndarray, elements: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The atom that binds is at the origin. The rest mostly points away from the surface."""
    if random.random() < 0.35:
        kinds = COMMON_ADATOMS if random.random() < 0.75 else elements
        return random.choice(kinds, 1), np.zeros((1, 3))
    molecule = known_molecule(elements, 6, random)
    weights = np.where(molecule.numbers == 1, 0.1, 1.0)
    foot = random.choice(len(molecule), p=weights / weights.sum())
    positions = (molecule.positions - molecule.positions[foot]) @ random_rotation(random)
    if random.random() < 0.75 and (length := np.linalg.norm(axis := positions.sum(axis=0))) > 0.1:
        wanted = up + random.normal(0, 0.15, 3)
        mirror = axis / length - wanted / np.linalg.norm(wanted)
        positions -= 2 * np.outer(positions @ mirror, mirror) / (mirror @ mirror)
    return molecule.numbers, positions
