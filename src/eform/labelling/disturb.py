"""The ways to disturb a parent. Each draws a recipe; lengths are in Å."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from ase.data import covalent_radii
from vesin import NeighborList

from eform.labelling.chemistry import Chemistry
from eform.labelling.recipe import CUTS, GAP_STEP, REMOVED, Recipe
from eform.structure.record import Crystal

DRAWN_KINDS = ("small", "medium", "hot", "close", "substituted", "vacancy", "surface", "dimer")
# The least distance of two atoms, over the sum of their covalent radii.
FLOORS = {"close": 0.33, "dimer": 0.3}
USUAL_FLOOR = 0.6
MIN_VOLUME = 2.5  # Å³ an atom
DIMER_BOX = 11.0
ATTEMPTS = 8


class Contact(NamedTuple):
    """The pair that is closest for its covalent radii; `vector` points from first to second."""

    ratio: float
    first: int
    second: int
    vector: np.ndarray


def closest_contact(crystal: Crystal, atom: int | None = None) -> Contact:
    """The closest pair of the crystal, or of those that begin at `atom`.

    The search is short: over the whole crystal, a ratio above 0.65 may come back too large.
    """
    radii = covalent_radii[crystal.numbers]
    search = NeighborList(cutoff=(1.3 if atom is None else 3.0) * radii.max(), full_list=True)
    first, second, vectors, lengths = search.compute(crystal.positions, crystal.cell, True, "ijDd")
    ratios = lengths / (radii[first] + radii[second])
    if atom is not None:
        ratios[(first != atom) | (second == atom)] = np.inf
    if not np.isfinite(ratios).any():
        return Contact(np.inf, 0, 0, np.zeros(3))
    pair = ratios.argmin()
    return Contact(float(ratios[pair]), int(first[pair]), int(second[pair]), vectors[pair])


@dataclass(frozen=True)
class Disturber:
    parent: Crystal
    chemistry: Chemistry
    random: np.random.Generator

    def draw(self, kind: str) -> Recipe | None:
        """A frame of this kind, or None if this parent gives none that is allowed."""
        for _ in range(ATTEMPTS):
            if self.allows(recipe := getattr(self, f"_{kind}")()):
                return recipe
        return None

    def allows(self, recipe: Recipe) -> bool:
        frame = recipe.build(self.parent)
        return (
            frame.volume > MIN_VOLUME * len(frame)
            and self.chemistry.allows(self.parent.numbers, frame.numbers)
            and closest_contact(frame).ratio >= FLOORS.get(recipe.kind, USUAL_FLOOR)
        )

    def _small(self) -> Recipe:
        strain = self._spread(0.003, 0.025)
        volume = np.exp(self.random.normal(0, 2.5 * strain))
        return self._shake(self._repeat("small"), self._spread(0.01, 0.08), strain, volume)

    def _medium(self) -> Recipe:
        strain, volume = self.random.uniform(0.01, 0.06), np.exp(self.random.normal(0, 0.1))
        return self._shake(self._repeat("medium"), self._spread(0.08, 0.2), strain, volume)

    def _hot(self) -> Recipe:
        recipe = self._repeat("hot")
        if self.random.random() < 0.35:
            recipe = self._substitute(recipe, similar=False)
        strain, volume = self.random.uniform(0.02, 0.08), self.random.uniform(0.58, 1.3)
        # Atoms swing less in a compressed cell, and in a dense crystal.
        room = min(self.parent.volume / len(self.parent) / 20, 1.0) ** (1 / 3) * min(volume, 1.0)
        return self._shake(recipe, room * self._spread(0.18, 0.5), strain, volume)

    def _close(self) -> Recipe:
        """One atom is pushed into its nearest neighbour."""
        recipe = self._repeat("close", least=2)
        if self.random.random() < 0.5:
            recipe = self._substitute(recipe, similar=False)
        recipe = self._shake(recipe, 0.1, 0.03, self._spread(0.85, 1.2))
        atom = int(self.random.integers(len(recipe.moves)))
        contact, moves = closest_contact(recipe.build(self.parent), atom), recipe.displacements
        moves[atom] += contact.vector * (1 - self.random.uniform(0.38, 0.7) / contact.ratio)
        return recipe.displaced(moves, 0.02)

    def _substituted(self) -> Recipe:
        recipe = self._substitute(self._repeat("substituted", 0.3), self.random.random() < 0.75)
        volume = np.exp(self.random.normal(0, 0.025))
        return self._shake(recipe, self._spread(0.01, 0.08), 0.012, volume)

    def _vacancy(self) -> Recipe:
        recipe = self._repeat("vacancy", least=int(self.random.integers(6, 15)))
        recipe.elements[self.random.integers(len(recipe.elements))] = REMOVED
        return self._shake(recipe, self._spread(0.02, 0.15), 0.01, 1.0)

    def _surface(self) -> Recipe:
        """A slab along a low-index plane; narrow gaps are cracks."""
        shear = np.eye(3, dtype=int)
        shear[:2, 2] = self.random.choice([-1, 0, 0, 0, 1], 2)
        supercell = shear[:, self.random.permutation(3)]
        spacing = 1 / np.linalg.norm(np.linalg.inv(supercell @ self.parent.cell)[:, 2])
        layers = np.ceil(self.random.uniform(4, 9) / spacing)
        supercell[2] *= int(np.clip(layers, 1, np.clip(16 // len(self.parent), 1, 8)))
        recipe = replace(
            Recipe.unchanged("surface", len(self.parent), supercell),
            cut=int(self.random.integers(CUTS)),
            gap=round(self._spread(0.7, 10.0) / GAP_STEP),
        )
        return self._shake(recipe, self._spread(0.02, 0.15), 0.015, 1.0)

    def _dimer(self) -> Recipe:
        """Two atoms alone, mostly on their repulsive wall."""
        supercell = np.diag([1, 1, 2 if len(self.parent) == 1 else 1])
        recipe = Recipe.unchanged("dimer", len(self.parent), supercell)
        recipe.elements[2:] = REMOVED
        if len(set(self.parent.numbers)) > 1:
            recipe.elements[:2] = self.random.choice(self.chemistry.elements, 2)
        width = 1 / np.linalg.norm(np.linalg.inv(self.parent.cell), axis=0).max()
        recipe = recipe.deformed(np.eye(3) * min(DIMER_BOX / width, 30))
        pair, direction = recipe.build(self.parent), self.random.normal(size=3)
        length = self._spread(0.35, 1.3) * covalent_radii[pair.numbers].sum()
        apart = pair.positions[1] - pair.positions[0]
        apart -= np.rint(apart @ np.linalg.inv(pair.cell)) @ pair.cell
        moves = recipe.displacements
        moves[1] = (length * direction / np.linalg.norm(direction) - apart) / 2
        moves[0] = -moves[1]
        return recipe.displaced(moves)

    def _repeat(self, kind: str, chance: float = 0.75, least: int = 1) -> Recipe:
        """Often a supercell of a tiny parent, whose rattles then have other wavevectors than 0."""
        atoms = len(self.parent)
        if atoms <= 4 and self.random.random() < chance / (3 if atoms == 4 else 1):
            least = max(least, atoms + 1, int(self.random.integers(2, 8)))
        copies, supercell = -(-least // atoms), np.eye(3, dtype=int)
        for factor in (2, 2, 2, 3, 3, 5, 7, 11, 13):
            if copies % factor == 0:
                copies //= factor
                lengths = np.linalg.norm(supercell @ self.parent.cell, axis=1)
                axis = np.argmin(lengths * self.random.uniform(1, 1.5, 3))
                step = np.eye(3, dtype=int)
                step[:, axis] = self.random.choice([-1, 0, 0, 1], 3)
                step[axis, axis] = factor
                supercell = step @ supercell
        return Recipe.unchanged(kind, atoms, supercell)

    def _substitute(self, recipe: Recipe, similar: bool) -> Recipe:
        """Replace all atoms of one or two elements, or a single atom, and rescale the volume."""
        before = recipe.build(self.parent).numbers
        present = self.random.permutation(np.unique(before))
        for element in present[: 1 if self.random.random() < 0.6 else 2]:
            sites = self.random.permutation(np.flatnonzero(before == element))
            if len(present) == 1 or self.random.random() < 0.15:
                sites = sites[: self.random.integers(1, len(sites) // 2 + 2)]
            recipe.elements[sites] = self.chemistry.replacement(element, similar, self.random)
        after = np.where(recipe.elements, recipe.elements, before)
        return recipe.deformed(np.eye(3) * self.chemistry.volume_ratio(before, after) ** (1 / 3))

    def _shake(self, recipe: Recipe, rattle: float, strain: float, volume: float) -> Recipe:
        """`rattle` and `strain` are deviations of components; `volume` is a ratio."""
        shear = self.random.normal(0, strain, (3, 3))
        shape = np.eye(3) + (shear + shear.T) / 2
        shape *= (volume / np.linalg.det(shape)) ** (1 / 3)
        moves = self.random.normal(0, rattle, recipe.moves.shape)
        moves[recipe.elements == REMOVED] = 0
        return recipe.deformed(recipe.deformation @ shape).displaced(moves, rattle / 3)

    def _spread(self, low: float, high: float) -> float:
        return float(np.exp(self.random.uniform(np.log(low), np.log(high))))
