"""One crystal's result for each check of potentials.py, from any ASE calculator."""

from itertools import pairwise
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.data import covalent_radii
from ase.md.langevin import Langevin
from ase.md.velocitydistribution import MaxwellBoltzmannDistribution
from common import perturbed

import eform
from eform.labelling.disturb import closest_contact
from eform.potential.scales import convert, elemental_energy
from eform.relax.ase_optimizers import RelaxSettings, relax
from eform.structure.record import as_crystal

COLLAPSED = 0.5  # of the sum of two covalent radii
DIMER_LENGTHS = (0.5, 0.45, 0.4, 0.35, 0.3, 0.25, 0.2)  # likewise
DYNAMICS_ATOMS = 16  # at least
STEPS_BETWEEN_LOOKS = 5


def force_error(frame: Atoms, calculator: Any) -> float:
    return float(np.abs(calculator.get_forces(frame.copy()) - frame.get_forces()).mean())


def moduli(atoms: Atoms, calculator: Any, relax_ions: bool) -> list[float]:
    """The bulk and shear moduli in GPa, with the settings of matcalc's benchmark."""
    from matcalc import ElasticityCalc

    result = ElasticityCalc(
        calculator, fmax=0.05, units_GPa=True, relax_deformed_structures=relax_ions
    ).calc(atoms.copy())
    return [float(result[f"{name}_modulus_vrh"]) for name in ("bulk", "shear")]


def heat_capacity(atoms: Atoms, calculator: Any, supercell_length: float) -> float:
    """At 300 K, in J/K for a mole of cells, as in matcalc's benchmark but for the supercell."""
    from matcalc import PhononCalc

    phonons = PhononCalc(
        calculator,
        fmax=0.05,
        min_length=supercell_length,
        symprec=1e-3,  # or a relaxation's rounding hides the symmetry, at six displacements an atom
        t_min=300,
        t_max=300,
        write_phonon=False,
    )
    return float(phonons.calc(atoms.copy())["thermal_properties"]["heat_capacity"][0])


def formation_energy(atoms: Atoms, calculator: Any, scale: str, seed: int | None = None) -> float:
    """In eV/atom; with a seed, after rattling by 0.05 Å and relaxing."""
    start = atoms if seed is None else perturbed(atoms, 1, 0.05, np.random.default_rng(seed))
    end = relax(
        start, calculator, "sp" if seed is None else "full", RelaxSettings("BFGS", 0.02, 100)
    )
    crystal = as_crystal(end.atoms)
    if isinstance(calculator, eform.Calculator):
        return convert(end.energy, crystal, calculator.predictor.model.target.scale, scale)
    if type(calculator).__name__ == "CHGNetCalculator":  # it learnt corrected total energies
        return convert(end.energy - elemental_energy(crystal.numbers), crystal, "mp2020", scale)
    return convert(end.energy, crystal, "total", scale)


def closest_approach(atoms: Atoms, calculator: Any, picoseconds: float) -> float:
    """The least distance over the sum of covalent radii, in Langevin dynamics at 1,000 K."""
    atoms, rng = atoms.copy(), np.random.default_rng(0)
    while len(atoms) < DYNAMICS_ATOMS:
        atoms *= 1 + (np.arange(3) == atoms.cell.lengths().argmin())
    atoms.calc = calculator
    femtoseconds = 1 if 1 in atoms.numbers else 2
    MaxwellBoltzmannDistribution(atoms, temperature_K=1000, rng=rng)
    dynamics = Langevin(
        atoms, femtoseconds * units.fs, temperature_K=1000, friction=0.01 / units.fs, rng=rng
    )
    closest = 1.0
    for _ in range(round(1000 * picoseconds / femtoseconds / STEPS_BETWEEN_LOOKS)):
        dynamics.run(STEPS_BETWEEN_LOOKS)
        closest = min(closest, closest_contact(as_crystal(atoms)).ratio)
        if closest < COLLAPSED:
            break
    return closest


def dimer_repels(pair: Atoms, calculator: Any) -> bool:
    """Whether the force pushes apart, and the energy rises inwards, at every length."""
    energies = []
    for share in DIMER_LENGTHS:
        length = share * covalent_radii[pair.numbers].sum()
        dimer = Atoms(pair.numbers, [(0, 0, 0), (length, 0, 0)], cell=[20, 20, 20], pbc=True)
        if not calculator.get_forces(dimer)[1, 0] > 0:
            return False
        energies.append(calculator.get_potential_energy(dimer))
    return all(inner > outer for outer, inner in pairwise(energies))
