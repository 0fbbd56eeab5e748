"""The model as an ASE calculator."""

import copy
import threading
import warnings
from collections.abc import Iterable, Sequence
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators import calculator

from eform.errors import InputError, require
from eform.potential.dispersion import dispersion_offsets
from eform.potential.domain import OutOfDomainWarning
from eform.potential.file import ModelPath
from eform.potential.predictor import Predictor, load
from eform.potential.scales import element_offsets
from eform.structure.open_axes import check_open_axes
from eform.structure.record import Crystal, Prediction, as_crystal

LOADING = ("model", "device", "dtype", "engine", "dispersion", "network")
SETTINGS = (*LOADING, "scale", "compile", "untrained_forces")
ASE_KEYWORDS = ("restart", "ignore_bad_restart_file", "label", "atoms", "directory")
EXTRAS = ("std", "energy_std", "notes")
AT_REST = 0.25  # eV/Å: above the usual ends of a relaxation
SAME_ZERO = 0.02  # eV/atom
OTHER_ZERO = (
    "the calculator's energy is {:+.2f} eV/atom from that of eform.predict, as its scale must not "
    "depend on bonds or impurities: compare it only within this composition, or use scale='own'"
)
VOIGT = np.array([0, 4, 8, 5, 2, 1])


class Results(dict[str, Any]):
    """ASE's properties, and by name also `std` (eV/atom), `energy_std` (eV) and `notes`.

    Those are not listed among the keys: ASE refuses names that it does not know, in
    `get_properties` and in `SinglePointCalculator(atoms, **results)`. The error bar is found when
    it is read, as the steps of dynamics need none.
    """

    predictor: Predictor
    crystal: Crystal
    notes: tuple[str, ...]
    std: float | None = None

    def __missing__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        if name == "notes":
            return self.notes
        if self.std is None:
            self.std = _evaluate(self.predictor, self.crystal, forces=False, std=True).std
        return self.std * (1 if name == "std" else len(self.crystal))

    def __contains__(self, name: object) -> bool:
        return super().__contains__("energies" if name in EXTRAS else name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


class Calculator(calculator.Calculator):
    """Energy (eV), forces (eV/Å) and stress (eV/Å³). `results["std"]` is the error bar in eV/atom.

    `model` is a name, a model file, a run folder, a list of them to average, or what `eform.load`
    gave; with none, the default model. `scale` is total, mp2020, mp2019, or own for the one that
    it learnt; the default is total for `universal`, and own otherwise. `dispersion="d3"` adds
    van der Waals forces. `engine` is auto, native or torch, and `compile` makes PyTorch's calls
    faster after a minute or so. A model that learnt energies alone gives its derivatives only with
    `untrained_forces`, unless its network is not eform's. `network` is the class of a network of
    your own. Threads may share a calculator: they take turns.
    """

    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress"]  # noqa: RUF012
    _atoms: Atoms | None
    _crystal: Crystal
    _unfinished: bool

    def __init__(
        self,
        model: ModelPath | Iterable[ModelPath] | Predictor = None,
        device: str = "cpu",
        dtype: str = "float32",
        compile: bool = False,
        engine: str = "auto",
        *,
        scale: str | None = None,
        dispersion: str | None = None,
        network: Any = None,
        untrained_forces: bool = False,
        **kwargs: Any,
    ) -> None:
        _refuse_unknown(name for name in kwargs if name not in ASE_KEYWORDS)
        self._lock = threading.RLock()
        loading = model, device, dtype, engine, dispersion, network
        self._load(dict(zip(SETTINGS, (*loading, scale, compile, untrained_forces), strict=True)))
        super().__init__(**kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.RLock())

    def _load(self, settings: dict[str, Any]) -> None:
        if isinstance(predictor := settings["model"], Predictor):
            given = tuple(settings[name] for name in LOADING[1:])
            message = f"give {', '.join(LOADING[1:])} to eform.load, whose model this is"
            require(given == ("cpu", "float32", "auto", None, None), message)
        else:
            if not (settings["model"] is None or isinstance(settings["model"], str | PathLike)):
                settings["model"] = list(settings["model"])
            predictor = load(*(settings[name] for name in LOADING))
        predictor.target.require_energy("the calculator")
        self.scale = predictor.scale_for(settings["scale"] or predictor.model.calculator_scale)
        if settings["compile"] and predictor.engine == "torch":
            for member in predictor.members:
                member.engine.network.compile(dynamic=True)  # type: ignore[attr-defined]
        has_learnt = predictor.model.provenance.get("relaxes")
        self._has_forces = has_learnt or settings["untrained_forces"] or predictor.model.other_kinds
        self.predictor, self._settings = predictor, settings
        self._system: tuple[bytes, ...] = ()

    def set(self, **kwargs: Any) -> dict[str, Any]:
        """Change any of the constructor's settings, and return those that have changed."""
        _refuse_unknown(name for name in kwargs if name not in SETTINGS)
        with self._lock:
            changed = {name: new for name, new in kwargs.items() if new != self._settings[name]}
            if changed:
                self._load(self._settings | changed)
                self.reset()
        return changed

    def _get_name(self) -> str:
        return "eform"

    @property
    def atoms(self) -> Atoms | None:
        """A copy of the last atoms. It costs a tenth of a call, so it is finished when read."""
        with self._lock:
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
        with self._lock:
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
        with self._lock:
            if name not in EXTRAS:
                return super().get_property(name, atoms, allow_calculation)
            if super().get_property("energy", atoms, allow_calculation) is None:
                return None
            if name != "notes" and (cause := self.predictor.why_no_std):
                warnings.warn(cause, stacklevel=2)
            return self.results[name]

    def calculate_properties(self, atoms: Atoms, properties: Sequence[str]) -> Any:
        with self._lock:
            return super().calculate_properties(atoms, properties)

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] | None = ("energy",),
        system_changes: Sequence[str] = tuple(calculator.all_changes),
    ) -> None:
        """One pass gives every property, whichever were asked for."""
        with self._lock:
            self.results: dict[str, Any] = {}
            if atoms is None and (atoms := self.atoms) is None:
                raise InputError("the calculator has no atoms")
            if not self._has_forces and {"forces", "stress"}.intersection(properties or ()):
                self.predictor.require_forces("a force")
            if isinstance(charge := atoms.info.get("charge"), Real) and charge:
                raise InputError(
                    f"the model knows only neutral systems, and atoms.info has charge={charge}: "
                    "delete that key for the neutral one"
                )
            crystal = as_crystal(atoms)
            self._remember(atoms, crystal)
            self.results = self._results(crystal)

    def _results(self, crystal: Crystal) -> Results:
        found = _evaluate(self.predictor, crystal, forces=bool(self._has_forces), std=False)
        energies = found.energies + self._offsets_for(crystal)
        energy = float(energies.sum())
        results = Results(energy=energy, free_energy=energy, energies=energies)
        if self._has_forces:
            results["forces"] = found.forces
            if volume := crystal.volume:
                results["stress"] = found.virial.take(VOIGT) / volume
        results.predictor, results.crystal = self.predictor, crystal
        # A search for crushed bonds would slow dynamics, and only one at rest is a false minimum.
        is_at_rest = not self._has_forces or np.abs(results["forces"]).max() < AT_REST
        results.notes = (*self.predictor.notes(crystal, bonds=is_at_rest), *self._scale_notes)
        for note in results.notes:
            warnings.warn(note, OutOfDomainWarning, stacklevel=1)
        return results

    def _offsets_for(self, crystal: Crystal) -> np.ndarray:
        """Each atom's step to the scale. A new system is checked once: its atoms may then roam."""
        open_vectors = crystal.cell[~crystal.pbc]
        system = (crystal.numbers.tobytes(), crystal.pbc.tobytes(), open_vectors.tobytes())
        if system != self._system:
            check_open_axes(crystal)
            scales = self.predictor.target.scale, self.scale
            offsets = element_offsets(crystal.numbers, *scales)
            if self.predictor.dispersion:
                offsets = offsets + dispersion_offsets(*scales)
            self._system, self._offsets = system, offsets[crystal.numbers]
            gap = self._offsets.mean() - self.predictor.on_scale(0.0, crystal, self.scale)
            self._scale_notes = [OTHER_ZERO.format(gap)] if abs(gap) > SAME_ZERO else []
        return self._offsets


def _evaluate(predictor: Predictor, crystal: Crystal, forces: bool, std: bool) -> Prediction:
    (outcome,) = predictor.evaluate([crystal], forces, std)
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _refuse_unknown(names: Iterable[str]) -> None:
    if unknown := ", ".join(names):
        raise InputError(f"the calculator has no setting {unknown}; it has {', '.join(SETTINGS)}")
