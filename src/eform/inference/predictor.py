"""Formation energies of many structures."""

from collections.abc import Iterable, Iterator
from os import PathLike
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.data import chemical_symbols

from eform.crystal.checks import check_elements
from eform.crystal.graph import CrystalGraph, Nodes, find_nodes, graph_arrays
from eform.crystal.record import Crystal, as_crystal
from eform.errors import InputError, one_line
from eform.model.ensemble import load_ensemble
from eform.model.file import Model, ModelPath, load_model
from eform.model.network import energy_per_atom, network_inputs
from eform.parallel import chunks

DTYPES = {"float32": torch.float32, "float64": torch.float64}
# Small batches stay in a processor's cache.
BATCH_ATOMS = {"cpu": 384, "cuda": 16_384}


class Predictor:
    """A model, ready on one device."""

    def __init__(self, model: Model, device: str = "cpu", dtype: str = "float32") -> None:
        if dtype not in DTYPES:
            raise InputError(f"dtype must be float32 or float64, not {dtype!r}")
        try:
            self.device = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"device {device!r} cannot be used: {one_line(error)}") from error
        self.model, self.dtype = model, DTYPES[dtype]
        self.network = model.network.to(self.device, self.dtype).requires_grad_(False)
        self.batch_atoms = BATCH_ATOMS.get(self.device.type, BATCH_ATOMS["cpu"])
        self._known = frozenset(model.elements)

    @property
    def elements(self) -> list[str]:
        return [chemical_symbols[number] for number in self.model.elements]

    def predict(self, structures: Iterable[Any]) -> np.ndarray:
        """The formation energy of each pymatgen or ASE structure, in eV/atom."""
        if isinstance(structures, Atoms | Crystal) or hasattr(structures, "lattice"):
            structures = [structures]
        return self.energies(self._all_nodes(structures))

    def outcomes(self, crystals: Iterable[Crystal]) -> Iterator[float | InputError]:
        """Like `predict`, but a refused crystal gives its error, and the others go on."""
        for chunk in chunks(crystals, self.batch_atoms * 8, len):
            found: list[Nodes | InputError] = []
            for crystal in chunk:
                try:
                    found.append(self.nodes(crystal))
                except InputError as error:
                    found.append(error)
            energies = iter(self.energies(n for n in found if isinstance(n, Nodes)).tolist())
            yield from (next(energies) if isinstance(n, Nodes) else n for n in found)

    def nodes(self, crystal: Crystal) -> Nodes:
        """Check a crystal and find its neighbours. Every refusal of input happens here."""
        nodes = find_nodes(crystal, self.model.graph)
        check_elements(crystal, self._known)
        return nodes

    def graph(self, crystals: list[Nodes]) -> CrystalGraph:
        graph = CrystalGraph.from_arrays(graph_arrays(crystals, self.model.graph), self.dtype)
        return graph if self.device.type == "cpu" else graph.to(self.device)

    @torch.no_grad()
    def energies(self, crystals: Iterable[Nodes]) -> np.ndarray:
        """Like `predict`, from the results of `nodes`."""
        energies: list[float] = []
        for graph in self.graphs(crystals):
            atomic = self.network(*network_inputs(graph), len(graph.nodes))
            energies += energy_per_atom(atomic.double(), graph).tolist()
        return np.array(energies)

    def graphs(self, crystals: Iterable[Nodes]) -> Iterator[CrystalGraph]:
        """The crystals, in order, in graphs of a size that suits the device."""
        return map(self.graph, chunks(crystals, self.batch_atoms, lambda n: len(n.numbers)))

    def _all_nodes(self, structures: Iterable[Any]) -> Iterator[Nodes]:
        for index, structure in enumerate(structures):
            try:
                yield self.nodes(as_crystal(structure))
            except InputError as error:
                raise type(error)(f"structure {index + 1}: {error}") from error


def load(
    model: ModelPath | Iterable[ModelPath] = None, device: str = "cpu", dtype: str = "float32"
) -> Predictor:
    """Load a model file or a run folder; with neither, the shipped model. A list is an ensemble."""
    if model is None or isinstance(model, str | PathLike):
        return Predictor(load_model(model), device, dtype)
    return Predictor(load_ensemble(list(model)), device, dtype)
