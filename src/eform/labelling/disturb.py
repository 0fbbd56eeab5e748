"""The ways to disturb a parent. Each draws a recipe; lengths are in Å."""

from dataclasses import dataclass, replace

import numpy as np
from ase.data import covalent_radii

from eform.labelling.chemistry import Chemistry
from eform.labelling.geometry import (
    closest_contact,
    compact_supercell,
    find_hole,
    find_layers,
    log_uniform,
)
from eform.labelling.recipe import CUTS, GAP_STEP, RATTLE_STEP, REMOVED, SEEDS, Recipe
from eform.labelling.slabs import adsorb, cut_slab
from eform.structure.record import Crystal

DRAWN_KINDS = (
    *("small", "phonon", "scaled", "medium", "hot", "close", "substituted"),
    *("vacancy", "interstitial", "layered", "surface", "adsorbate", "molecule", "dimer"),
)
# The least distance of two atoms, over the sum of their covalent radii.
FLOORS = {"close": 0.33, "dimer": 0.3}
USUAL_FLOOR = 0.6
MIN_VOLUME = 2.5  # Å³ an atom
DIMER_BOX = 11.0
SMALL_ATOMS = [1, 1, 1, 3, 5, 6, 7, 8]  # the usual interstitials
ATTEMPTS = 8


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

    def rattle(self, recipe: Recipe, low: float, high: float) -> Recipe:
        """The deviation of each coordinate is drawn between `low` and `high`."""
        size = round(self._spread(low, high) / RATTLE_STEP)
        return replace(recipe, rattle=size, seed=int(self.random.integers(SEEDS)))

    def _small(self) -> Recipe:
        strain = self._spread(0.003, 0.025)
        volume = np.exp(self.random.normal(0, 2.5 * strain))
        return self.rattle(self._strain(self._repeat("small"), strain, volume), 0.01, 0.08)

    def _phonon(self) -> Recipe:
        """Each has a supercell of its own, and so other wavevectors."""
        recipe = self._enlarge("phonon", 20, 64)
        recipe = self._strain(recipe, 0.0, np.exp(self.random.normal(0, 0.015)))
        return self.rattle(recipe, 0.015, 0.1)

    def _scaled(self) -> Recipe:
        """Mostly near the parent's volume, but from 0.58 to 1.8 times it."""
        volume = np.exp(self.random.uniform(-0.55, 0.6) * self.random.choice([0.25, 1]))
        strain = self.random.choice([0, 0, 0.03, 0.1])
        return self._strain(Recipe.unchanged("scaled", len(self.parent)), strain, volume)

    def _medium(self) -> Recipe:
        strain, volume = self.random.uniform(0.01, 0.06), np.exp(self.random.normal(0, 0.1))
        return self.rattle(self._strain(self._repeat("medium"), strain, volume), 0.08, 0.2)

    def _hot(self) -> Recipe:
        recipe = self._repeat("hot")
        if self.random.random() < 0.35:
            recipe = self._substitute(recipe, similar=False)
        strain, volume = self.random.uniform(0.02, 0.08), self.random.uniform(0.58, 1.3)
        # Atoms swing less in a compressed cell, and in a dense crystal.
        room = min(self.parent.volume / len(self.parent) / 20, 1.0) ** (1 / 3) * min(volume, 1.0)
        return self.rattle(self._strain(recipe, strain, volume), 0.18 * room, 0.5 * room)

    def _close(self) -> Recipe:
        """One atom is pushed into its nearest neighbour."""
        recipe = self._repeat("close", least=2)
        if self.random.random() < 0.5:
            recipe = self._substitute(recipe, similar=False)
        recipe = self.rattle(self._strain(recipe, 0.03, self._spread(0.85, 1.2)), 0.1, 0.1)
        atom = int(self.random.integers(len(recipe.moves)))
        contact, moves = closest_contact(recipe.build(self.parent), atom), recipe.displacements
        moves[atom] += contact.vector * (1 - self.random.uniform(0.38, 0.7) / contact.ratio)
        return recipe.displaced(moves, 0.02)

    def _substituted(self) -> Recipe:
        recipe = self._strain(self._analogue(), 0.012, np.exp(self.random.normal(0, 0.025)))
        return self.rattle(replace(recipe, kind="substituted"), 0.01, 0.08)

    def _vacancy(self) -> Recipe:
        recipe = self._enlarge("vacancy", 8, 56)
        recipe.elements[self.random.integers(len(recipe.elements))] = REMOVED
        return self.rattle(self._strain(recipe, 0.005, 1.0), 0.005, 0.12)

    def _interstitial(self) -> Recipe:
        recipe = self.rattle(self._enlarge("interstitial", 8, 48), 0.005, 0.12)
        guests = (self.parent.numbers, SMALL_ATOMS, self.chemistry.elements)
        guest = self.random.choice(guests[self.random.choice(3, p=[0.5, 0.35, 0.15])], 1)
        hole = find_hole(recipe.build(self.parent), int(self._spread(30, 300)), self.random)
        return recipe.with_atoms(guest, hole[None])

    def _layered(self) -> Recipe:
        """Without layers, this makes stacking faults and cracks."""
        width, basis, middle = find_layers(self.parent)
        if self.random.random() < 0.3 or width < 0:
            basis, middle = basis * [[1], [1], [2]], middle / 2
        recipe = replace(
            Recipe.unchanged("layered", len(self.parent), basis),
            cut=int(middle * CUTS),
            slide=self.random.integers(CUTS, size=2) * self.random.integers(2),
        )
        room, choice = np.clip(width, 0, 2.5), self.random.random()
        if choice < 0.35:  # a strain across the layers changes every gap at once
            normal = np.linalg.inv(basis @ self.parent.cell)[:, 2]
            across = self.random.uniform(-0.05 - 0.09 * room, 0.06) / (normal @ normal)
            recipe = recipe.deformed(np.eye(3) + across * np.outer(normal, normal))
        else:
            gap = (
                self.random.uniform(-0.3 - 0.4 * room, 0.8) if choice < 0.85 else self._spread(1, 4)
            )
            recipe = replace(recipe, gap=round(gap / GAP_STEP))
        return self.rattle(recipe, 0.005, 0.06)

    def _surface(self) -> Recipe:
        """Narrow gaps are cracks."""
        gap, width = self._spread(0.7, 14), self.random.uniform(2, 5.5)
        slab = cut_slab("surface", self.parent, gap, width, self.random)
        return self.rattle(self._strain(slab, 0.01, 1.0), 0.01, 0.15)

    def _adsorbate(self) -> Recipe:
        gap, width = self.random.uniform(10, 16), self.random.uniform(3.5, 6)
        slab = cut_slab("adsorbate", self.parent, gap, width, self.random)
        placed = adsorb(slab.build(self.parent), self.chemistry.elements, self.random)
        return self.rattle(slab.with_atoms(*placed), 0.01, 0.08)

    def _molecule(self) -> Recipe:
        """For a parent that is a molecule in a box: all bonds stretch, and its atoms swing."""
        recipe = Recipe.unchanged("molecule", len(self.parent))
        scale = np.exp(self.random.uniform(-0.05, 0.15) * self.random.choice([0.2, 1]))
        return self.rattle(recipe.deformed(np.eye(3) * scale), 0.01, 0.15)

    def _dimer(self) -> Recipe:
        """Two atoms alone, mostly so close that they repel."""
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
        moves[1] = length * direction / np.linalg.norm(direction) - apart
        return recipe.displaced(moves, 0.01)

    # The next three are only where a student starts.

    def _analogue(self) -> Recipe:
        return self._substitute(self._repeat("analogue", 0.3), self.random.random() < 0.75)

    def _liquid(self) -> Recipe:
        recipe = self._enlarge("liquid", 12, 40)
        if self.random.random() < 0.35:
            recipe = self._substitute(recipe, similar=False)
        return self.rattle(self._strain(recipe, 0.02, self.random.uniform(0.65, 1.4)), 0.1, 0.2)

    def _search(self) -> Recipe:
        """The atoms at random places in a random cell."""
        recipe = self._enlarge("search", 3, 12)
        if self.random.random() < 0.5:
            recipe = self._substitute(recipe, self.random.random() < 0.5)
        frame = recipe.build(self.parent)
        cell = np.eye(3) + self.random.normal(0, 0.15, (3, 3))
        cell *= (self._spread(1.0, 1.4) * frame.volume / abs(np.linalg.det(cell))) ** (1 / 3)
        positions = np.zeros((len(frame), 3))
        for atom in range(1, len(frame)):
            placed = Crystal(frame.numbers[:atom], positions[:atom], cell)
            positions[atom] = find_hole(placed, 20, self.random)
        return recipe.reaching(self.parent, Crystal(frame.numbers, positions, cell), 0.05)

    def _enlarge(self, kind: str, least: int, most: int) -> Recipe:
        """A compact supercell of about so many atoms."""
        copies = max(self._spread(least, most) / len(self.parent), 1)
        supercell = compact_supercell(self.parent.cell, copies, self.random)
        return Recipe.unchanged(kind, len(self.parent), supercell)

    def _repeat(self, kind: str, chance: float = 0.75, least: int = 1) -> Recipe:
        """Often a supercell of a tiny parent, whose rattles then have other wavevectors than 0."""
        atoms = len(self.parent)
        if atoms <= 4 and self.random.random() < chance / (3 if atoms == 4 else 1):
            least = max(least, atoms + 1, int(self.random.integers(2, 8)))
        copies, supercell = -(-least // atoms), np.eye(3, dtype=int)
        for factor in (2, 2, 3, 5, 7):
            if copies % factor == 0:
                copies //= factor
                lengths = np.linalg.norm(supercell @ self.parent.cell, axis=1)
                axis = np.argmin(lengths * self.random.uniform(1, 1.5, 3))
                step = np.eye(3, dtype=int)
                step[:, axis] = np.array([-1, 0, 0, 1])[self.random.integers(4, size=3)]
                step[axis, axis] = factor
                supercell = step @ supercell
        return Recipe.unchanged(kind, atoms, supercell)

    def _substitute(self, recipe: Recipe, similar: bool) -> Recipe:
        """Replace all atoms of one or two elements, or a single atom, and rescale the volume."""
        before = np.resize(self.parent.numbers, len(recipe.elements))
        present = self.random.permutation(np.unique(before))
        for element in present[: 1 if self.random.random() < 0.6 else 2]:
            sites = self.random.permutation(np.flatnonzero(before == element))
            if len(present) == 1 or self.random.random() < 0.15:
                sites = sites[: self.random.integers(1, len(sites) // 2 + 2)]
            recipe.elements[sites] = self.chemistry.replacement(element, similar, self.random)
        after = np.where(recipe.elements, recipe.elements, before)
        return recipe.deformed(np.eye(3) * self.chemistry.volume_ratio(before, after) ** (1 / 3))

    def _strain(self, recipe: Recipe, strain: float, volume: float) -> Recipe:
        """`strain` is the deviation of a component, and `volume` a ratio."""
        shear = self.random.normal(0, strain, (3, 3))
        shape = np.eye(3) + (shear + shear.T) / 2
        shape *= (volume / np.linalg.det(shape)) ** (1 / 3)
        return recipe.deformed(recipe.deformation @ shape, strain / 2)

    def _spread(self, low: float, high: float) -> float:
        return log_uniform(self.random, low, high)
