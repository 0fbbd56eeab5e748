"""Teachers for the labelling worker, which must be able to import them, and a data set for them."""

import os
import shutil
import time
from itertools import combinations

import numpy as np
from ase.build import bulk
from ase.calculators.calculator import Calculator
from vesin import ase_neighbor_list

METALS = {"Al": 4.0, "Ni": 3.5, "Cu": 3.6, "Pd": 3.9, "Ag": 4.1, "Pt": 3.9, "Au": 4.1}
REFERENCE = -0.05  # eV for each proton


class Soft(Calculator):
    """Repulsive pairs, and an energy for each element."""

    implemented_properties = ("energy", "forces", "stress")

    def calculate(self, atoms, *ignored):
        self.atoms = atoms.copy()
        first, vectors, lengths = ase_neighbor_list("iDd", atoms, 3.2)
        pulls = (-(3.2 - lengths) / lengths)[:, None] * vectors
        forces = np.zeros((len(atoms), 3))
        np.add.at(forces, first, pulls)
        self.results = {
            "energy": np.square(3.2 - lengths).sum() / 4 + REFERENCE * atoms.numbers.sum(),
            "forces": forces,
            "stress": (vectors.T @ pulls).ravel()[[0, 4, 8, 5, 2, 1]] / 2 / atoms.get_volume(),
        }


class Fragile(Soft):
    """Gold kills it, silver stalls it, nickel raises, and aluminium gets absurd forces."""

    def calculate(self, atoms, *ignored):
        element = atoms.symbols[0]
        if element == "Au":
            os._exit(1)
        if element == "Ag":
            time.sleep(600)
        if element == "Ni":
            raise KeyError("no nickel")
        super().calculate(atoms)
        if element == "Al":
            self.results["forces"] += 1e4


class Intruded(Soft):
    """While it works, another labeller's shard arrives in its folder."""

    def __init__(self, shard, folder):
        super().__init__()
        self.arrival = (shard, folder)

    def calculate(self, atoms, *ignored):
        shutil.copy(*self.arrival)
        super().calculate(atoms)


def formation_energy(atoms):
    """The scale of the data set's labels: `Soft`, with other references."""
    return (Soft().get_potential_energy(atoms) - 1.3 * REFERENCE * atoms.numbers.sum()) / len(atoms)


def alloy_rows():
    crystals = [bulk(metal, "fcc", a) for metal, a in METALS.items()]
    for first, second in combinations(METALS, 2):
        crystals.append(
            bulk(first + second, "cesiumchloride", (METALS[first] + METALS[second]) / 2.5)
        )
    return [
        {"id": f"alloy-{n}", "atoms": atoms, "e_form": formation_energy(atoms), "test_fold": n % 5}
        for n, atoms in enumerate(crystals)
    ]
