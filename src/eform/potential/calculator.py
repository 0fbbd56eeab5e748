"""The model as an ASE calculator."""

import copy
import warnings
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from ase import Atoms
from ase.calculators import calculator

from eform.errors import InputError
from eform.potential.ase_results import ERROR_BARS, ase_results
from eform.potential.domain import OutOfDepthWarning
from eform.potential.file import ModelPath
from eform.potential.members import Prediction
from eform.potential.predictor import Predictor, load
from eform.structure.record import Crystal, as_crystal

if TYPE_CHECKING:  # torch-geometric takes seconds to import
    from eform.network.graph import Nodes

CANNOT_RELAX = (
    "this model was trained on energies alone, so its forces will not relax a crystal: "
    "fine-tune it with experiment=relax"
)
SETTINGS = ("model", "device", "dtype", "compile", "engine")


class Calculator(calculator.Calculator):
    """Energy (eV, from the elements' reference states), forces (eV/Å) and stress (eV/Å³).

    `model` is a name, a model file, a run folder or a list of them to average; with none, the
    default model. `engine` is auto, native or torch. `compile` makes PyTorch's calls faster, after
    a minute or so of compiling; it needs g++. `results["std"]` is the error bar in eV/atom.
    """

    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress"]  # noqa: RUF012
    _atoms: Atoms | None
    _crystal: Crystal
    _unfinished: bool

    def __init__(
        self,
        model: ModelPath | Iterable[ModelPath] = None,
        device: str = "cpu",
        dtype: str = "float32",
        compile: bool = False,
        engine: str = "auto",
        **kwargs: Any,
    ) -> None:
        self._load(dict(zip(SETTINGS, (model, device, dtype, compile, engine), strict=True)))
        super().__init__(**kwargs)

    def _load(self, settings: dict[str, Any]) -> None:
        if not (settings["model"] is None or isinstance(settings["model"], str | PathLike)):
            settings["model"] = list(settings["model"])
        predictor = load(*(settings[name] for name in ("model", "device", "dtype", "engine")))
        predictor.require_energy("the calculator")
        if settings["compile"] and predictor.engine == "torch":
            for network in predictor.model.networks:
                network.compile(dynamic=True)
        self.predictor, self._settings = predictor, settings

    def set(self, **kwargs: Any) -> dict[str, Any]:
        """Change `model`, `device`, `dtype`, `compile` or `engine`, and return what has changed."""
        changed = {
            name: value
            for name, value in kwargs.items()
            if name in SETTINGS and value != self._settings[name]
        }
        if changed:
            self._load(self._settings | changed)
            self.reset()
        if unknown := {name: value for name, value in kwargs.items() if name not in SETTINGS}:
            message = f"the calculator ignores {', '.join(unknown)}; it takes {', '.join(SETTINGS)}"
            warnings.warn(message, stacklevel=2)
        return changed | dict(super().set(**unknown))

    def _get_name(self) -> str:
        return "eform"

    @property
    def atoms(self) -> Atoms | None:
        """A copy of the last atoms. It costs a tenth of a call, so it is finished when read."""
        if self._unfinished and self._atoms is not None:
            self._atoms = self._atoms.copy()
            self._atoms.cell, self._atoms.pbc = self._crystal.cell, self._crystal.pbc
            self._unfinished = False
        return self._atoms

    @atoms.setter
    def atoms(self, atoms: Atoms | None) -> None:
        self._atoms, self._unfinished = atoms, False

    def _remember(self, atoms: Atoms, crystal: Crystal) -> None:
        sketch = copy.copy(atoms)
        sketch.arrays = {name: array.copy() for name, array in atoms.arrays.items()}
        sketch.info = dict(atoms.info)
        self._atoms, self._crystal, self._unfinished = sketch, crystal, True

    def check_state(self, atoms: Atoms, tol: float = 0.0) -> list[str]:
        """What has changed. ASE's own version is slow, and compares things that we do not read."""
        if self._atoms is None:
            return list(calculator.all_changes)
        last = self._crystal if self._unfinished else self._atoms
        return [
            name
            for name in ("numbers", "positions", "cell", "pbc")
            if getattr(atoms, name)[:].tobytes() != getattr(last, name)[:].tobytes()
        ]

    def get_property(
        self, name: str, atoms: Atoms | None = None, allow_calculation: bool = True
    ) -> Any:
        if name in ERROR_BARS:
            if self.get_property("energy", atoms, allow_calculation) is None:
                return None
            if cause := self.predictor.why_no_std:
                warnings.warn(cause, stacklevel=2)
            return self.results[name]
        if allow_calculation and name in ("forces", "stress"):
            warn_unless_taught_to_relax(self.predictor)
        return super().get_property(name, atoms, allow_calculation)

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] | None = ("energy",),
        system_changes: Sequence[str] = tuple(calculator.all_changes),
    ) -> None:
        """One pass gives every property, whichever were asked for."""
        self.results: dict[str, Any] = {}
        if atoms is None and (atoms := self.atoms) is None:
            raise InputError("the calculator has no atoms")
        if properties and ("forces" in properties or "stress" in properties):
            warn_unless_taught_to_relax(self.predictor)
        crystal = as_crystal(atoms)
        self._remember(atoms, crystal)
        (outcome,) = self.predictor.evaluate([crystal], forces=True)
        if isinstance(outcome, InputError):
            raise outcome
        for doubt in self.predictor.doubts(crystal):
            warnings.warn(doubt, OutOfDepthWarning, stacklevel=1)
        self.results = ase_results(outcome, crystal)


def warn_unless_taught_to_relax(predictor: Predictor) -> None:
    predictor.require_energy("a force")
    if not predictor.model.provenance.get("relaxes"):
        warnings.warn(CANNOT_RELAX, stacklevel=1)


def crystal_results(
    predictor: Predictor, crystals: Iterable[Crystal], nodes: Iterable["Nodes"]
) -> Iterator[dict[str, Any]]:
    """ASE's `results` for each crystal, from what `Predictor.nodes` gave for it."""
    from eform.network.forces import respond

    predictor.require_energy("a force")
    remaining = iter(crystals)
    for graph in predictor.graphs(nodes):
        energies, forces, virials = (
            values.cpu().numpy().astype(float) for values in respond(predictor.network, graph)
        )
        start = 0
        for virial in virials:
            crystal = next(remaining)
            own = slice(start, start := start + len(crystal))
            mean, no_features = float(energies[own].mean()), energies[:0]
            one = Prediction(mean, energies[own], forces[own], virial, no_features)
            yield ase_results(one, crystal)
