"""One crystal's result for each check of potentials.py and standard.py, from any ASE calculator."""

from itertools import pairwise
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.build import bulk
from ase.data import covalent_radii
from ase.md.langevin import Langevin
from ase.md.velocitydistribution import MaxwellBoltzmannDistribution
from common import perturbed
from textbook import vacancy_energy

import eform
from eform.labelling.geometry import closest_contact
from eform.potential.scales import convert, elemental_energy
from eform.relax.ase_optimizers import relax
from eform.relax.options import RelaxOptions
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
        start,
        calculator,
        "sp" if seed is None else "full",
        RelaxOptions(0.02, 100, optimizer="BFGS"),
    )
    crystal = as_crystal(end.atoms)
    if isinstance(calculator, eform.Calculator):
        return convert(end.value, crystal, calculator.scale, scale)
    if type(calculator).__name__ == "CHGNetCalculator":  # it learnt corrected total energies
        return convert(end.value - elemental_energy(crystal.numbers), crystal, "mp2020", scale)
    return convert(end.value, crystal, "total", scale)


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


def relaxed(atoms: Atoms, calculator: Any) -> Atoms:
    """The cell and ions, keeping the symmetry, and tightly enough for a noble gas's volume."""
    start = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=True)
    end = relax(start, calculator, "full", RelaxOptions(0.002, fix_symmetry=True, optimizer="BFGS"))
    if not end.converged:
        raise RuntimeError("the crystal did not relax")
    return end.atoms


def energy_and_volume(atoms: Atoms, calculator: Any) -> list[float]:
    """Of one atom, after relaxing."""
    atoms = relaxed(atoms, calculator)
    return [calculator.get_potential_energy(atoms) / len(atoms), atoms.get_volume() / len(atoms)]


def fcc_vacancy(primitive: Atoms, calculator: Any) -> float:
    """In eV, among 108 sites, at the calculator's own lattice constant."""
    a = np.cbrt(4 * relaxed(primitive, calculator).get_volume())
    return vacancy_energy(bulk(primitive.symbols[0], "fcc", a=a, cubic=True).repeat(3), calculator)


def pressure_error(frame: Atoms, calculator: Any) -> float:
    """In GPa, at DFT's geometry."""
    return (frame.get_stress() - calculator.get_stress(frame.copy()))[:3].mean() / units.GPa


def thermal_conductivity(crystal: Atoms, calculator: Any, mesh: int) -> float:
    """The lattice's, in W/m/K at 300 K, with isotopes, in the relaxation-time approximation.

    The supercells are those in the crystal's info. Wave-like (Wigner) transport is left out.
    """
    from phono3py import Phono3py
    from phonopy.structure.atoms import PhonopyAtoms

    def forces(supercells: list[PhonopyAtoms]) -> np.ndarray:
        cells = (Atoms(s.numbers, s.positions, cell=s.cell, pbc=True) for s in supercells)
        return np.array([calculator.get_forces(cell) for cell in cells], dtype=float)

    atoms = relaxed(crystal, calculator)
    phonons = Phono3py(
        PhonopyAtoms(list(atoms.symbols), cell=atoms.cell.array, positions=atoms.positions),
        supercell_matrix=crystal.info["fc3_supercell"],
        phonon_supercell_matrix=crystal.info["fc2_supercell"],
        primitive_matrix=crystal.info["primitive_matrix"],
    )
    phonons.generate_displacements(distance=0.03)
    phonons.generate_fc2_displacements(distance=0.03)
    phonons.forces = forces(phonons.supercells_with_displacements)
    phonons.phonon_forces = forces(phonons.phonon_supercells_with_displacements)
    phonons.produce_fc3()
    phonons.produce_fc2()
    phonons.symmetrize_fc3()
    phonons.symmetrize_fc2()
    phonons.mesh_numbers = [mesh] * 3
    phonons.init_phph_interaction()
    phonons.run_phonon_solver()
    if phonons.get_phonon_data()[0].min() < -0.01:
        raise RuntimeError("the crystal has imaginary modes")
    phonons.run_thermal_conductivity(temperatures=[300], is_isotope=True)
    return float(phonons.thermal_conductivity.kappa[0, 0, :3].mean())
