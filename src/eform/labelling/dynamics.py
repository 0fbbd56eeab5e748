"""Moving atoms with an ASE calculator: a few steps of relaxation, or hot dynamics."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from ase.stress import full_3x3_to_voigt_6_stress
from ase.units import kB

from eform.labelling.recipe import VOIGT
from eform.relax.lbfgs import PreconLBFGS
from eform.relax.options import RelaxOptions
from eform.structure.record import Crystal

FMAX = 0.02  # eV/Å
THERMAL_STEP = 0.08  # Å that a coordinate moves in one step of dynamics
MELTING_STEPS, STEPS_BETWEEN = 24, 6


class Labels(NamedTuple):
    """A cell's total energy in eV, forces [n, 3] in eV/Å, and Voigt stress [6] in eV/Å³."""

    energy: float
    forces: np.ndarray
    stress: np.ndarray


def evaluate(calculator: Any, crystal: Crystal) -> Labels:
    # Only the first call is given the atoms, as ASE is slow to compare them.
    energy = float(calculator.get_potential_energy(crystal.to_atoms()))
    forces, stress = calculator.get_forces(), calculator.get_stress()
    return Labels(
        energy, forces, stress if stress.shape == (6,) else full_3x3_to_voigt_6_stress(stress)
    )


class Steps:
    """A relaxation whose caller supplies the labels of each `crystal`."""

    def __init__(self, start: Crystal, fix_cell: bool) -> None:
        self._optimizer = PreconLBFGS(start.to_atoms(), RelaxOptions(FMAX, fix_cell=fix_cell))

    @property
    def crystal(self) -> Crystal:
        return self._optimizer.crystal

    def advance(self, labels: Labels) -> bool:
        """Whether there was a step left to take."""
        virial = labels.stress[VOIGT] * self.crystal.volume
        return self._optimizer.advance(labels.energy, labels.forces, virial) is None


def relax(start: Crystal, calculator: Any, most_steps: int, fix_cell: bool = False) -> Crystal:
    steps = Steps(start, fix_cell)
    for _ in range(most_steps):
        if not steps.advance(evaluate(calculator, steps.crystal)):
            break
    return steps.crystal


def melt(
    crystal: Crystal, calculator: Any, kelvin: float, random: np.random.Generator
) -> Iterator[Crystal]:
    """Snapshots of dynamics that starts three times as hot.

    Masses do not change which structures occur, so all atoms have the same, and steps are long.
    """
    velocities = random.normal(0, THERMAL_STEP, crystal.positions.shape)
    for step in count(1):
        heat = kB * kelvin * (3 if step < 0.6 * MELTING_STEPS else 1)
        forces = calculator.get_forces(crystal.to_atoms())
        velocities += np.clip(forces * THERMAL_STEP**2 / heat, -0.3, 0.3)
        velocities -= velocities.mean(axis=0)
        velocities *= THERMAL_STEP / velocities.std()
        crystal = replace(crystal, positions=crystal.positions + velocities)
        if step >= MELTING_STEPS and step % STEPS_BETWEEN == 0:
            yield crystal
