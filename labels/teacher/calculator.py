"""The compiled network as an ASE calculator."""

from ctypes import c_double, c_int, c_void_p
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator, all_changes
from ase.data import chemical_symbols
from ase.stress import full_3x3_to_voigt_6_stress
from vesin import NeighborList

from labels.teacher.kernels import load_library
from labels.teacher.weights import layer_shapes, read_model


class FastNequix(Calculator):
    """Energy, forces and, given a cell, stress from a Nequix model file (`.nqx`). Needs g++."""

    implemented_properties = ("energy", "free_energy", "forces", "stress")

    def __init__(self, model_path: str | Path) -> None:
        super().__init__()
        self.weights_path = Path(model_path)
        config, self._offsets, self._weights = read_model(self.weights_path)
        self.cutoff = float(config["cutoff"])
        self.atomic_numbers = sorted(config["atomic_numbers"])
        self._species = np.full(len(chemical_symbols), -1, np.int64)
        self._species[self.atomic_numbers] = range(len(self.atomic_numbers))
        self._neighbours = NeighborList(cutoff=self.cutoff, full_list=False)
        self._evaluate = load_library(layer_shapes(config)).evaluate
        self._evaluate.argtypes = [c_void_p, c_double, c_int, c_void_p, c_int, *[c_void_p] * 4]
        self._evaluate.restype = c_double

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: list[str] | None = None,
        system_changes: list[str] = all_changes,
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        self.results = self.evaluate(self.atoms)

    def evaluate(self, atoms: Atoms) -> dict:
        """All results at once, without ASE's bookkeeping, which is slow beside a small cell."""
        species = self._species[atoms.numbers]
        if (species < 0).any():
            unknown = ", ".join(sorted(set(atoms.symbols[species < 0])))
            raise ValueError(f"{self.weights_path.name} does not know {unknown}.")
        cell = atoms.cell.array
        if not (np.isfinite(atoms.positions).all() and np.isfinite(cell).all()):
            raise ValueError("The positions and the cell must be finite.")
        pairs, vectors, lengths = self._neighbours.compute(atoms.positions, cell, atoms.pbc, "PDd")
        if not lengths.all():
            raise ValueError("Two atoms are in the same place.")
        pairs = np.ascontiguousarray(pairs, np.int64)
        forces, virial = np.zeros((len(atoms), 3)), np.zeros((3, 3))
        energy = self._evaluate(
            self._weights.ctypes.data,
            self.cutoff,
            len(atoms),
            species.ctypes.data,
            len(pairs),
            *(array.ctypes.data for array in (pairs, vectors, forces, virial)),
        )
        energy += float(self._offsets[species].sum())
        results = {"energy": energy, "free_energy": energy, "forces": forces}
        if volume := abs(np.linalg.det(cell)):
            results["stress"] = full_3x3_to_voigt_6_stress(virial) / volume
        return results
