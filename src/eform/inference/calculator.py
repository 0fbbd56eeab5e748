"""The model as an ASE calculator."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ase import Atoms
from ase.calculators import calculator
from ase.stress import full_3x3_to_voigt_6_stress

from eform.crystal.graph import Nodes
from eform.crystal.record import Crystal, as_crystal
from eform.inference.predictor import Predictor, load
from eform.model.file import ModelPath
from eform.model.forces import respond

CANNOT_RELAX = (
    "this model was trained on energies alone, so its forces will not relax a crystal: "
    "fine-tune it with experiment=relax"
)


class Calculator(calculator.Calculator):
    """Energy (eV, from the elements' reference states), forces (eV/Å) and stress (eV/Å³).

    `model` is a model file, a run folder or a list of them to average; with none, the shipped
    model. `compile` makes calls faster, after a minute or so of compiling; it needs g++.
    """

    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress"]  # noqa: RUF012

    def __init__(
        self,
        model: ModelPath | Iterable[ModelPath] = None,
        device: str = "cpu",
        dtype: str = "float32",
        compile: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.predictor = load(model, device, dtype)
        if compile:
            self.predictor.network.compile(dynamic=True)

    def _get_name(self) -> str:
        return "eform"

    def check_state(self, atoms: Atoms, tol: float = 0.0) -> list[str]:
        """What has changed. ASE's own version is slow, and compares things that we do not read."""
        if self.atoms is None:
            return list(calculator.all_changes)
        return [
            name
            for name in ("numbers", "positions", "cell", "pbc")
            if getattr(atoms, name)[:].tobytes() != getattr(self.atoms, name)[:].tobytes()
        ]

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = tuple(calculator.all_changes),
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        if {"forces", "stress"} & set(properties):
            warn_unless_taught_to_relax(self.predictor)
        crystal = as_crystal(self.atoms)
        (self.results,) = crystal_results(
            self.predictor, [crystal], [self.predictor.nodes(crystal)]
        )


def warn_unless_taught_to_relax(predictor: Predictor) -> None:
    if not predictor.model.provenance.get("relaxes"):
        warnings.warn(CANNOT_RELAX, stacklevel=2)


def crystal_results(
    predictor: Predictor, crystals: Iterable[Crystal], nodes: Iterable[Nodes]
) -> Iterator[dict[str, Any]]:
    """ASE's `results` for each crystal. One without a whole cell has no stress."""
    remaining = iter(crystals)
    for graph in predictor.graphs(nodes):
        energies, forces, virials = (
            values.cpu().numpy().astype(float) for values in respond(predictor.network, graph)
        )
        start = 0
        for virial in virials:
            crystal = next(remaining)
            own = slice(start, start := start + len(crystal))
            energy = float(energies[own].sum())
            results = {"energies": energies[own], "forces": forces[own]}
            if volume := crystal.volume:
                results["stress"] = full_3x3_to_voigt_6_stress(virial / volume)
            yield {"energy": energy, "free_energy": energy, **results}
