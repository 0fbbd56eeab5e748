"""Textbook cases: each gives one number from any ASE calculator.

Only the vacancy is relaxed. `kpts` is the mesh for DFT (textbook_pbe.py); potentials ignore it.
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms, units
from ase.build import add_adsorbate, bcc110, bulk, fcc111, molecule
from ase.collections import dcdft
from ase.optimize import BFGS

COMPUTED = Path(__file__).parent / "results" / "textbook_pbe.json"
FACES = {"Pt": (fcc111, 3.97), "Ni": (fcc111, 3.52), "Fe": (bcc110, 2.83)}
THZ = units.second / 1e12 / (2 * np.pi)  # for an angular frequency in ASE's units


def sampled(atoms: Atoms, *kpts: int) -> Atoms:
    atoms.info["kpts"] = kpts
    return atoms


def gas_energy(name: str, calculator: Any) -> float:
    return calculator.get_potential_energy(molecule(name, vacuum=7.0, pbc=True))


def oxidation(fuel: str, product: str, calculator: Any) -> float:
    shares = {product: 1, fuel: -1, "O2": -0.5}
    return sum(share * gas_energy(name, calculator) for name, share in shares.items())


def adsorption(
    adsorbate: Atoms, metal: str, site: str, height: float, gas: str, calculator: Any
) -> float:
    """On a 2×2×3 slab, by the adsorbate's first atom, against the same atoms of the gas."""
    face, a = FACES[metal]
    slab = face(metal, (2, 2, 3), a=a, vacuum=9.0, periodic=True)
    covered = slab.copy()
    add_adsorbate(covered, adsorbate, height, site)
    free = gas_energy(gas, calculator) * len(adsorbate) / len(molecule(gas))
    return calculator.get_potential_energy(covered) - calculator.get_potential_energy(slab) - free


def hcp_less_fcc(symbol: str, calculator: Any) -> float:
    """In meV/atom, both at fcc's PBE volume, and with the ideal c/a."""
    distance = np.cbrt(np.sqrt(2) * dcdft.data[symbol]["wien2k_volume"])
    fcc = sampled(bulk(symbol, "fcc", a=np.sqrt(2) * distance), 24, 24, 24)
    hcp = sampled(bulk(symbol, "hcp", a=distance, covera=np.sqrt(8 / 3)), 24, 24, 12)
    return 1000 * (calculator.get_potential_energy(hcp) / 2 - calculator.get_potential_energy(fcc))


def optical_phonon(symbol: str, a: float, calculator: Any) -> float:
    """At Γ in the diamond lattice, in THz. It is negative if imaginary."""
    step, bond, stiffness = 0.01, np.ones(3) / np.sqrt(3), 0.0
    for sign in (1, -1):
        atoms = sampled(bulk(symbol, "diamond", a=a), 10, 10, 10)
        atoms.positions[1] += sign * step * bond
        stiffness -= sign * calculator.get_forces(atoms)[1] @ bond / (2 * step)
    return np.sign(stiffness) * np.sqrt(2 * abs(stiffness) / atoms.get_masses()[0]) * THZ


def caesium_pressure(calculator: Any) -> float:
    atoms = sampled(bulk("Cs", "bcc", a=np.cbrt(2 * 117.0)), 12, 12, 12)
    return -calculator.get_stress(atoms)[:3].mean() / units.GPa


def graphite_pressure(calculator: Any) -> float:
    sites = [(0, 0, 0), (1 / 3, 2 / 3, 0), (0, 0, 0.5), (2 / 3, 1 / 3, 0.5)]
    atoms = Atoms("C4", scaled_positions=sites, cell=[2.45, 2.45, 6.2, 90, 90, 120], pbc=True)
    return -calculator.get_stress(sampled(atoms, 15, 15, 6))[2] / units.GPa


def lowest_mgb2_phonon(calculator: Any) -> float:
    """In THz, on a 6×6×2 mesh, leaving out the three translations. It is negative if imaginary."""
    from phonopy import Phonopy
    from phonopy.structure.atoms import PhonopyAtoms

    sites = [(0, 0, 0), (1 / 3, 2 / 3, 0.5), (2 / 3, 1 / 3, 0.5)]
    cell = Atoms(cell=[3.08, 3.08, 3.52, 90, 90, 120]).cell.array
    unit = PhonopyAtoms(symbols=["Mg", "B", "B"], cell=cell, scaled_positions=sites)
    phonons = Phonopy(unit, [6, 6, 2], primitive_matrix="P")
    phonons.generate_displacements(distance=0.01)
    phonons.forces = [
        calculator.get_forces(Atoms(s.numbers, s.positions, cell=s.cell, pbc=True))
        for s in phonons.supercells_with_displacements
    ]
    phonons.produce_force_constants()
    phonons.run_mesh([6, 6, 2], is_gamma_center=True)
    at_gamma, *others = phonons.mesh.frequencies
    return min(at_gamma[np.abs(at_gamma).argsort()[3:]].min(), np.min(others))


def vacancy_energy(perfect: Atoms, calculator: Any, rattle: float = 0.0) -> float:
    """In eV, with the ions relaxed in a fixed cell. A rattle lets the vacancy lose symmetry."""
    energy = calculator.get_potential_energy(perfect) / len(perfect)
    atoms = perfect[1:]
    atoms.rattle(rattle, seed=0)
    atoms.calc = calculator
    if not BFGS(atoms, logfile=None).run(fmax=0.01, steps=300):
        raise RuntimeError("the vacancy did not relax")
    return atoms.get_potential_energy() - len(atoms) * energy


def silicon_vacancy(calculator: Any) -> float:
    return vacancy_energy(bulk("Si", a=5.469, cubic=True).repeat(2), calculator, rattle=0.02)


class Case(NamedTuple):
    """`recalled` is an approximate PBE value from memory, for want of a computed one."""

    measure: Callable[[Any], float]
    recalled: float | None  # None: any positive value is right
    tolerance: float = 0.0
    cheap_in_dft: bool = True


CO = Atoms("CO", [(0, 0, 0), (0, 0, 1.15)])
CASES = {
    "H₂ + ½O₂ → H₂O, eV": Case(partial(oxidation, "H2", "H2O"), -2.5, 0.3),
    "CO + ½O₂ → CO₂, eV": Case(partial(oxidation, "CO", "CO2"), -3.3, 0.3),
    "CO on top of Pt(111), eV": Case(
        partial(adsorption, CO, "Pt", "ontop", 1.85, "CO"), -1.7, 0.25, False
    ),
    "H in the fcc hollow of Pt(111), eV": Case(
        partial(adsorption, Atoms("H"), "Pt", "fcc", 0.9, "H2"), -0.45, 0.25, False
    ),
    "O in the fcc hollow of Ni(111), eV": Case(
        partial(adsorption, Atoms("O"), "Ni", "fcc", 1.15, "O2"), -2.3, 0.25, False
    ),
    "CO on top of Fe(110), eV": Case(
        partial(adsorption, CO, "Fe", "ontop", 1.77, "CO"), -1.9, 0.25, False
    ),
    "silicon's optical phonon, THz": Case(partial(optical_phonon, "Si", 5.469), 15.1, 0.75),
    "diamond's optical phonon, THz": Case(partial(optical_phonon, "C", 3.572), 38.9, 1.95),
    "pressure in caesium at 117 Å³/atom, GPa": Case(caesium_pressure, 0.0, 0.2),
    "pressure across graphite at 3.10 Å, GPa": Case(graphite_pressure, 7.9, 3.95),
    "hcp less fcc aluminium, meV/atom": Case(partial(hcp_less_fcc, "Al"), 30.0, 10.0),
    "hcp less fcc copper, meV/atom": Case(partial(hcp_less_fcc, "Cu"), 8.0, 10.0),
    "hcp less fcc nickel, meV/atom": Case(partial(hcp_less_fcc, "Ni"), 25.0, 10.0),
    "MgB₂'s lowest phonon, THz": Case(lowest_mgb2_phonon, None, cheap_in_dft=False),
    "a vacancy in 64 atoms of silicon, eV": Case(silicon_vacancy, 3.6, 0.4, False),
}


def computed_references() -> dict[str, float]:
    return json.loads(COMPUTED.read_text(encoding="utf-8")) if COMPUTED.exists() else {}
