"""Compares FastNequix with the `nequix` package, and prints the largest differences.

    python -m labels.teacher.check nequix-oam-1.nqx [more model files]

Needs `nequix` with JAX. check.txt holds the output for the three teachers.
"""

import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import equinox
import jraph
import numpy as np
from ase import Atoms
from ase.build import add_adsorbate, bulk, fcc111, molecule
from ase.data import covalent_radii
from ase.stress import full_3x3_to_voigt_6_stress
from nequix.data import atomic_numbers_to_indices, dict_to_graphstuple, preprocess_graph
from nequix.model import load_model

from labels.teacher import FastNequix

PADDING = {"n_node": 24, "n_edge": 1600, "n_graph": 2}  # one shape, so that JAX compiles once


def cells(numbers: list[int]) -> Iterator[Atoms]:
    """Crystals, a slab and molecules, then strained and rattled cells that hold every element."""
    rng = np.random.default_rng(0)
    slab = fcc111("Pt", (2, 2, 3), vacuum=6.0)
    add_adsorbate(slab, "O", 1.2, "fcc")
    crystals = [
        bulk("Cu"),
        bulk("Cs"),
        bulk("C"),
        bulk("Si", cubic=True),
        bulk("MgO", "rocksalt", 3.6),
    ]
    for atoms in [*crystals, slab, *map(molecule, ["H", "H2", "H2O", "C6H6"])]:
        atoms.rattle(0.03, rng=rng)
        yield atoms
    for chosen in np.resize(rng.permutation(numbers), (2 * len(numbers) // 8, 8)):
        atoms = bulk("X", "sc", a=rng.uniform(1.6, 2.2) * covalent_radii[chosen].mean()).repeat(2)
        atoms.numbers = chosen
        atoms.set_cell(atoms.cell @ rng.normal(np.eye(3), 0.05), scale_atoms=True)
        atoms.rattle(0.15, rng=rng)
        yield atoms


def differences(path: Path) -> Iterator[tuple[float, float, float, float]]:
    """For each cell, the errors in energy per atom, force and stress, and the largest force."""
    fast = FastNequix(path)
    model, config = load_model(str(path))
    indices = atomic_numbers_to_indices(config["atomic_numbers"])
    for atoms in cells(fast.atomic_numbers):
        graph = preprocess_graph(atoms, indices, fast.cutoff, targets=False)
        graph["cell"] = atoms.cell.complete().astype(np.float32)
        padded = jraph.pad_with_graphs(dict_to_graphstuple(graph), **PADDING)
        energy, forces, stress = map(np.array, equinox.filter_jit(model)(padded))
        ours = fast.evaluate(atoms)
        stress = full_3x3_to_voigt_6_stress(stress[0])
        yield (
            abs(ours["energy"] - energy[0]) / len(atoms),
            np.abs(ours["forces"] - forces[: len(atoms)]).max(),
            np.abs(ours["stress"] - stress).max() if atoms.pbc.any() else 0.0,
            np.abs(forces).max(),
        )


def main() -> None:
    print(f"Largest differences from nequix {version('nequix')}\n")
    print("| model | cells | energy, eV/atom | force, eV/Å | stress, eV/Å³ | largest force, eV/Å |")
    print("|---|---|---|---|---|---|")
    for path in map(Path, sys.argv[1:]):
        rows = np.array(list(differences(path)))
        *errors, force = rows.max(axis=0)
        print(
            f"| {path.stem}", len(rows), *(f"{e:.1e}" for e in errors), f"{force:.0f} |", sep=" | "
        )


if __name__ == "__main__":
    main()
