"""Frames on the way down: a step along the teacher's forces, or the end of a student's descent."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from eform.labelling.recipe import VOIGT, Recipe
from eform.structure.record import Crystal

# Rather stiff for a solid, so that a step seldom overshoots.
SPRING = 10.0  # eV/Å²
BULK_ENERGY, SHEAR_ENERGY = 14.0, 9.0  # a modulus times the volume of an atom, eV


def settle(recipe: Recipe, parent: Crystal, forces: np.ndarray, stress: np.ndarray) -> Recipe:
    """One step towards the minimum, for a frame with no vacancy; `stress` is in Voigt's order."""
    frame = recipe.build(parent)
    virial = stress[VOIGT] * frame.volume / len(frame)
    mean = np.trace(virial) / 3 * np.eye(3)
    strain = np.clip(-mean / (3 * BULK_ENERGY) - (virial - mean) / (2 * SHEAR_ENERGY), -0.08, 0.08)
    moves = recipe.displacements + np.clip(forces / SPRING, -0.15, 0.15)
    settled = recipe.deformed(recipe.deformation @ (np.eye(3) + strain)).displaced(moves, 0.003)
    return replace(settled, kind="settled")


def relax_by_student(recipe: Recipe, parent: Crystal, student: Any, steps: int) -> Recipe:
    """Where the student takes a frame with no vacancy: its false minima get the true forces."""
    from scipy.linalg import polar

    from eform.potential.domain import OutOfDepthWarning
    from eform.relax.lbfgs import Descent
    from eform.relax.options import RelaxOptions

    options = RelaxOptions(fmax=0.02, steps=steps)
    descent, end = Descent(recipe.build(parent).to_atoms(), options), None
    while end is None:
        atoms = descent.crystal.to_atoms()
        atoms.calc = student
        # Frames that the student doubts are the ones wanted.
        with warnings.catch_warnings(action="ignore", category=OutOfDepthWarning):
            virial = atoms.get_stress(voigt=False) * atoms.get_volume()
        end = descent.advance(atoms.get_potential_energy(), atoms.get_forces(), virial)
    atoms = end.atoms
    cell = recipe.supercell @ parent.cell
    _, stretch = polar(np.linalg.solve(cell, atoms.cell.array), side="left")
    ended = replace(recipe.deformed(stretch), kind="student", move_step=0)
    unmoved = ended.build(parent)
    moves = atoms.get_scaled_positions(wrap=False) @ unmoved.cell - unmoved.positions
    return ended.displaced(moves, 0.002)
