"""Label one parent at rest, and its disturbed frames."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from eform.errors import one_line
from eform.labelling.chemistry import Chemistry
from eform.labelling.descent import relax_by_student, settle
from eform.labelling.disturb import Disturber, closest_contact
from eform.labelling.recipe import Recipe
from eform.structure.record import Crystal

MAX_FORCE = 200.0  # eV/Å
MAX_STRESS = 10.0  # eV/Å³
MAX_RISE, MAX_FALL = 25.0, 2.0  # eV/atom, from the parent
MAX_SUBSTITUTED_FALL = 15.0
REPULSIVE_RATIO = 0.55  # of the sum of two covalent radii
SETTLED_SHARE = 0.5
STUDENT_STARTS = ("small", "small", "medium", "medium", "substituted")
STUDENT_STEPS = (4, 6, 9, 14, 25)  # the first few find most of a false minimum


class Frame(NamedTuple):
    """The teacher's energy in eV/atom, forces [n, 3] in eV/Å, and Voigt stress [6] in eV/Å³."""

    recipe: Recipe
    energy: float
    forces: np.ndarray
    stress: np.ndarray


@dataclass
class Family:
    """The parent at rest comes first. `dropped` counts the lost frames by their reason."""

    frames: list[Frame] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    error: str = ""


@dataclass(frozen=True)
class Labeller:
    """`teacher` and `student` are ASE calculators. `mix` gives each kind's share."""

    teacher: Any
    student: Any
    chemistry: Chemistry
    mix: Mapping[str, float]

    def family(self, parent: Crystal, count: int, seed: tuple[int, int]) -> Family:
        random, family = np.random.default_rng(seed), Family()
        if not self._add(family, parent, Recipe.unchanged("rest", len(parent))):
            family.dropped["parent not labelled"] += count
            return family
        disturber = Disturber(parent, self.chemistry, random)
        shares = np.array(list(self.mix.values()))
        kinds = random.choice(list(self.mix), count, p=shares / shares.sum()).tolist()
        while kinds:
            recipe = self._draw(disturber, kinds.pop())
            if recipe is None:
                family.dropped["no allowed frame"] += 1
            elif self._add(family, parent, recipe) and recipe.kind == "substituted":
                # A guessed volume is far from the minimum, where new crystals are judged.
                settled = settle(recipe, parent, *family.frames[-1][2:])
                if kinds and random.random() < SETTLED_SHARE and disturber.allows(settled):
                    kinds.pop()
                    self._add(family, parent, settled)
        return family

    def _draw(self, disturber: Disturber, kind: str) -> Recipe | None:
        if kind != "student":
            return disturber.draw(kind) or disturber.draw("medium")
        start = disturber.draw(str(disturber.random.choice(STUDENT_STARTS)))
        steps = int(disturber.random.choice(STUDENT_STEPS))
        try:
            ended = start and relax_by_student(start, disturber.parent, self.student, steps)
        except (ValueError, ArithmeticError):  # it collapsed the cell, or lacks an element
            return start
        return ended if ended and disturber.allows(ended) else start

    def _add(self, family: Family, parent: Crystal, recipe: Recipe) -> bool:
        crystal = recipe.build(parent)
        atoms = crystal.to_atoms()
        atoms.calc = self.teacher
        try:
            energy = float(atoms.get_potential_energy()) / len(atoms)
            frame = Frame(recipe, energy, atoms.get_forces(), atoms.get_stress())
        except Exception as error:
            family.dropped["teacher failed"] += 1
            family.error = one_line(error)
            return False
        if reason := absurdity(frame, crystal, (family.frames or [frame])[0].energy):
            family.dropped[reason] += 1
            return False
        family.frames.append(frame)
        return True


def absurdity(frame: Frame, crystal: Crystal, parent_energy: float) -> str | None:
    """Why a label cannot be believed, if it cannot. NaN fails every test."""
    fall = MAX_SUBSTITUTED_FALL if frame.recipe.elements.any() else MAX_FALL
    if not -fall < frame.energy - parent_energy < MAX_RISE:
        return "absurd energy"
    if not (np.abs(frame.forces).max() < MAX_FORCE and np.abs(frame.stress).max() < MAX_STRESS):
        return "absurd force or stress"
    ratio, first, second, vector = closest_contact(crystal)
    if ratio < REPULSIVE_RATIO and (frame.forces[second] - frame.forces[first]) @ vector < 0:
        return "overlapping atoms attract"
    return None
