"""Label one parent at rest, and its disturbed frames."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from eform.errors import one_line
from eform.labelling import invented
from eform.labelling.chemistry import Chemistry
from eform.labelling.disturb import FLOORS, Disturber
from eform.labelling.dynamics import Labels, Steps, evaluate, melt, relax
from eform.labelling.geometry import closest_contact, log_uniform
from eform.labelling.recipe import Recipe
from eform.potential.domain import OutOfDomainWarning
from eform.structure.record import Crystal

MAX_FORCE = 200.0  # eV/Å
MAX_STRESS = 10.0  # eV/Å³
MAX_RISE, MAX_FALL = 25.0, 2.0  # eV/atom, from the parent
MAX_SUBSTITUTED_FALL = 15.0
REPULSIVE_RATIO = 0.55  # of the sum of two covalent radii
FAR_FROM_REST = 0.2  # the logarithm of a ratio of volumes
STUDENT_KINDS = ("student", "analogue", "search", "liquid")
# The first few steps find most of a false minimum.
STUDENT_STEPS = {"student": (4, 6, 9, 14), "analogue": (2, 3, 4), "search": (6, 12, 24)}
UNMOVED = {"analogue": "substituted", "search": "hot", "liquid": "hot"}
FIXED_CELL_KINDS = ("vacancy", "interstitial", "surface", "adsorbate", "molecule")
SETTLING_KINDS = ("substituted", "analogue", "search", "vacancy", "interstitial", "adsorbate")
SNAPSHOTS = 6  # of one liquid
# A calculator may collapse a cell, or lack an element.
BREAKDOWNS = (ValueError, ArithmeticError)


class Frame(NamedTuple):
    """The teacher's energy in eV/atom, forces [n, 3] in eV/Å, and Voigt stress [6] in eV/Å³."""

    recipe: Recipe
    energy: float
    forces: np.ndarray
    stress: np.ndarray


@dataclass
class Family:
    """The parent at rest comes first. `dropped` counts the lost frames by their reason.

    `invented` is the name and the crystal of a parent that is no row of the data set.
    """

    frames: list[Frame] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    error: str = ""
    invented: tuple[str, Crystal] | None = None


@dataclass(frozen=True)
class Labeller:
    """`teacher` and `student` are ASE calculators. conf/label.yaml explains the last three."""

    teacher: Any
    student: Any
    chemistry: Chemistry
    mix: Mapping[str, float]
    settled: float = 0.5
    student_starts: Sequence[str] = ("small",)

    def family(
        self, parent: Crystal | tuple[int, str] | None, count: int, seed: tuple[int, int]
    ) -> Family:
        """`parent` is a crystal, an atomic number with a lattice, or None for a molecule."""
        random, family = np.random.default_rng(seed), Family()
        # Frames outside a model's domain are the ones wanted.
        with warnings.catch_warnings(action="ignore", category=OutOfDomainWarning):
            crystal = (
                parent if isinstance(parent, Crystal) else self._invent(family, parent, random)
            )
            if crystal and self._add(family, crystal, Recipe.unchanged("rest", len(crystal))):
                self._fill(family, Disturber(crystal, self.chemistry, random), count)
            else:
                family.dropped["parent not labelled"] += count
        return family

    def _invent(
        self, family: Family, wanted: tuple[int, str] | None, random: np.random.Generator
    ) -> Crystal | None:
        try:
            if wanted:
                family.invented = invented.simple_crystal(*wanted, self.teacher)
            else:
                family.invented = invented.molecule(self.chemistry, self.teacher, random)
        except Exception as error:
            family.error = one_line(error)
            return None
        return family.invented[1]

    def _fill(self, family: Family, disturber: Disturber, count: int) -> None:
        kinds, shares = list(self.mix), np.array(list(self.mix.values()))
        shares = shares / np.where(np.array(kinds) == "liquid", SNAPSHOTS, 1)
        drawn = disturber.random.choice(kinds, count, p=shares / shares.sum()).tolist()
        labelled = (one for kind in drawn for one in self._label(family, disturber, kind))
        for _ in islice(labelled, count):
            pass

    def _label(self, family: Family, disturber: Disturber, kind: str) -> Iterator[None]:
        """Add the frames of one draw, and yield after each, whether it was kept or dropped."""
        parent, random = disturber.parent, disturber.random
        recipes: Sequence[Recipe | None] = self._draw(disturber, kind)
        for recipe in recipes or [disturber.draw("medium")]:
            if recipe is None:
                family.dropped["no allowed frame"] += 1
            labels = recipe and self._add(family, parent, recipe)
            yield
        if not (recipe and recipe.kind in SETTLING_KINDS and random.random() < self.settled):
            return
        # A guess is far from the minimum, where crystals and defects are judged.
        with suppress(*BREAKDOWNS):
            steps = Steps(recipe.build(parent), recipe.kind in FIXED_CELL_KINDS)
            while labels and steps.advance(labels):
                settled = replace(recipe.reaching(parent, steps.crystal, 0.01), kind="settled")
                if not disturber.allows(settled):
                    return
                labels = self._add(family, parent, settled)
                yield
                if random.random() >= self.settled:
                    return

    def _draw(self, disturber: Disturber, kind: str) -> list[Recipe]:
        parent, random = disturber.parent, disturber.random
        start = disturber.draw(
            str(random.choice(self.student_starts)) if kind == "student" else kind
        )
        if start is None or kind not in STUDENT_KINDS:
            return [start] if start else []
        ends: list[Recipe] = []
        with suppress(*BREAKDOWNS):
            if kind == "liquid":
                kelvin = log_uniform(random, 800, 5000)
                melting = islice(melt(start.build(parent), self.student, kelvin, random), SNAPSHOTS)
                ends = [start.reaching(parent, snapshot, 0.1) for snapshot in melting]
            else:
                steps, fix_cell = random.choice(STUDENT_STEPS[kind]), start.kind in FIXED_CELL_KINDS
                end = relax(start.build(parent), self.student, steps, fix_cell)
                ends = [replace(start.reaching(parent, end, 0.01), kind=kind)]
        if kind == "analogue":  # it has kept its symmetry, and so would have hardly any forces
            start, *ends = (disturber.rattle(one, 0.003, 0.04) for one in (start, *ends))
        # Where the student fails, its start is still worth a label, under a name that is true.
        unmoved = replace(start, kind=UNMOVED.get(start.kind, start.kind))
        return list(filter(disturber.allows, ends)) or [unmoved]

    def _add(self, family: Family, parent: Crystal, recipe: Recipe) -> Labels | None:
        crystal = recipe.build(parent)
        try:
            labels = evaluate(self.teacher, crystal)
        except Exception as error:
            family.dropped["teacher failed"] += 1
            family.error = one_line(error)
            return None
        frame = Frame(recipe, labels.energy / len(crystal), labels.forces, labels.stress)
        if reason := absurdity(frame, crystal, (family.frames or [frame])[0].energy):
            family.dropped[reason] += 1
            return None
        family.frames.append(frame)
        return labels


def absurdity(frame: Frame, crystal: Crystal, parent_energy: float) -> str | None:
    """Why a label cannot be believed, if it cannot. NaN fails every test."""
    fall = MAX_SUBSTITUTED_FALL if frame.recipe.elements.any() else MAX_FALL
    if not -fall < frame.energy - parent_energy < MAX_RISE:
        return "absurd energy"
    if not (np.abs(frame.forces).max() < MAX_FORCE and np.abs(frame.stress).max() < MAX_STRESS):
        return "absurd force or stress"
    if frame.recipe.kind == "scaled":
        swelling = np.log(np.linalg.det(frame.recipe.deformation))
        if abs(swelling) > FAR_FROM_REST and swelling * frame.stress[:3].sum() < 0:
            return "pressure of the wrong sign"
    if frame.recipe.kind in FLOORS or frame.recipe.kind == "rest":  # the others keep their distance
        ratio, first, second, vector = closest_contact(crystal)
        if ratio < REPULSIVE_RATIO and (frame.forces[second] - frame.forces[first]) @ vector < 0:
            return "overlapping atoms attract"
    return None
