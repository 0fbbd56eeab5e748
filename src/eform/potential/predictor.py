"""A model's predictions for many structures."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols

from eform.errors import InputError, one_line, require
from eform.jobs.pool import chunks
from eform.potential import domain, scales
from eform.potential.dispersion import add_dispersion, check_dispersion, dispersion_offsets
from eform.potential.engines import Engine, choose_engine
from eform.potential.ensemble import parts_of, read_ensemble
from eform.potential.error_model import ErrorModel
from eform.potential.file import ModelPath, read_model
from eform.potential.model import Model, Weights
from eform.potential.seen import was_seen
from eform.potential.target import TOTALS, Target
from eform.potential.uncertainty import (
    NO_STD_OF_CLASS,
    OLDER_MODEL,
    OUT_OF_DOMAIN_STD,
    RELAXING_STD,
    TOO_FEW_ROWS,
)
from eform.structure.checks import check_cell, check_elements, check_geometry
from eform.structure.open_axes import check_open_axes
from eform.structure.record import Crystal, Prediction, as_crystal

# Small batches stay in a processor's cache.
CPU_BATCH_ATOMS, GPU_BATCH_ATOMS = 384, 16_384
BOND_ERROR = 0.015  # of its length, after a relaxation
Outcome = Prediction | InputError


class Member(NamedTuple):
    """One of a model's networks, in its engine."""

    engine: Engine
    target: Target
    errors: ErrorModel | None
    reference_energies: np.ndarray | None = None

    def evaluate(
        self, crystals: Sequence[Crystal], forces: bool = False, std: bool = False
    ) -> list[Outcome]:
        outcomes = self.engine.evaluate(crystals, forces)
        for crystal, one in zip(crystals, outcomes, strict=True):
            if isinstance(one, Prediction):
                one.value = self.target.pool(one.energies)
                if std and self.errors:
                    one.std = self.errors.std(crystal.numbers, one.energies, one.features)
                if self.reference_energies is not None:
                    one.energies = one.energies + self.reference_energies[crystal.numbers]
                    one.value = float(one.energies.mean())
        return outcomes


class Predictor:
    """A model, ready on one device. `engine` is auto, native or torch; `dispersion` may be d3."""

    def __init__(
        self,
        model: Model,
        device: str = "cpu",
        dtype: str = "float32",
        engine: str = "auto",
        dispersion: str | None = None,
    ) -> None:
        self.model, self.target, self.device, self.dtype = model, model.target, str(device), dtype
        self.dispersion = check_dispersion(dispersion, model.target)
        self.batch_atoms = GPU_BATCH_ATOMS if self.device.startswith("cuda") else CPU_BATCH_ATOMS
        self.members = [
            Member(
                choose_engine(network, part.graph, engine, self.device, dtype),
                part.target,
                ErrorModel.stored(part.calibration, index),
                part.reference_energies,
            )
            for part in parts_of(model)
            for index, network in enumerate(part.networks)
        ]
        self._arguments = model, self.device, dtype, engine, dispersion
        self._known = frozenset(model.elements)
        self._calibrations = [part.calibration for part in parts_of(model)]

    def __reduce__(self) -> tuple[Any, ...]:
        """An engine lives in one process, so a copy makes its own."""
        return type(self), self._arguments

    @property
    def elements(self) -> list[str]:
        return [chemical_symbols[number] for number in self.model.elements]

    @property
    def engine(self) -> str:
        """The engine in use: native or torch."""
        return self.members[0].engine.name

    @property
    def why_no_std(self) -> str | None:
        if all(member.errors for member in self.members):
            return None
        if self.target.is_class:
            return NO_STD_OF_CLASS
        return TOO_FEW_ROWS if all(self._calibrations) else OLDER_MODEL

    def predict(self, structures: Iterable[Any], scale: str | None = None) -> np.ndarray:
        """The value of each pymatgen or ASE structure: for an energy, in eV/atom on `scale`."""
        scale = self.scale_for(scale)
        return np.array([self.on_scale(p.value, one, scale) for one, p in self._all(structures)])

    def embed(self, structures: Iterable[Any]) -> np.ndarray:
        """Each structure's mean over atoms of the last hidden layer, [structures, width]."""
        self.model.require_own_network("embed")
        features = [prediction.features for _, prediction in self._all(structures)]
        width = sum(Weights.of(network).settings["width"] for network in self.model.networks)
        return np.reshape(features, (-1, width))

    def assess(
        self, crystals: Sequence[Crystal], scale: str | None = "own", look_up: bool = True
    ) -> list[Outcome]:
        """What a table says of each crystal: its value on `scale`, its error bar and its notes.

        `look_up` fills in `seen`, which costs a symmetry search.
        """
        scale = self.scale_for(scale)
        try:
            outcomes = list(self.results(crystals))
        except (ArithmeticError, MemoryError) as error:  # it must cost its own row alone
            if len(crystals) == 1:
                return [InputError(f"it cannot be evaluated: {one_line(error)}")]
            return [self.assess([crystal], scale, look_up)[0] for crystal in crystals]
        for index, (crystal, found) in enumerate(zip(crystals, outcomes, strict=True)):
            if isinstance(found, InputError):
                continue
            try:
                check_open_axes(crystal)
                require(math.isfinite(found.value), "the prediction is not finite")
                outcomes[index] = Prediction(
                    value=self.on_scale(found.value, crystal, scale),
                    std=found.std,
                    seen=self.seen(crystal) if look_up else None,
                    notes=self.notes(crystal),
                )
            except InputError as error:
                outcomes[index] = error
        return outcomes

    def results(self, crystals: Iterable[Crystal], forces: bool = False) -> Iterator[Outcome]:
        """Like `evaluate`, for any number of crystals. Memory stays flat."""
        for chunk in chunks(crystals, self.batch_atoms * 8, len):
            yield from self.evaluate(chunk, forces)

    def evaluate(
        self, crystals: Sequence[Crystal], forces: bool = False, std: bool = True
    ) -> list[Outcome]:
        """Each crystal's prediction on the networks' scale, or its refusal.

        The steps of a relaxation or of dynamics save time by asking for no `std`.
        """
        if forces:
            self.target.require_energy("a force")
        refusals = [self._refusal(crystal) for crystal in crystals]
        known = [one for one, refusal in zip(crystals, refusals, strict=True) if not refusal]
        passes = [member.evaluate(known, forces, std) for member in self.members]
        outcomes = list(map(_mean, *passes)) if len(passes) > 1 else passes[0]
        for crystal, found in zip(known, outcomes, strict=True):
            if isinstance(found, Prediction):
                if std and not self.why_no_std and self._is_unlike_training(crystal):
                    found.std = max(found.std, self._wide_std)
                if self.dispersion:
                    add_dispersion(found, crystal, self.target.scale)
        remaining = iter(outcomes)
        return [refusal or next(remaining) for refusal in refusals]

    def scale_for(self, asked: str | None) -> str | None:
        """The scale that was asked for: None is the model's default, and `own` its networks'."""
        return scales.output_scale(self.target, asked or self.model.default_scale)

    def on_scale(self, value: float, crystal: Crystal, scale: str | None) -> float:
        """A value on `scale`, from the same on the networks' scale."""
        if scale == self.target.scale:
            return value
        if self.dispersion:
            value += dispersion_offsets(self.target.scale, scale)[crystal.numbers].mean()
        if domain.has_vacuum(crystal):  # a slab or a molecule gets what the calculator gives it
            offsets = scales.element_offsets(crystal.numbers, self.target.scale, scale)
            return float(value + offsets[crystal.numbers].mean())
        return float(scales.convert(value, crystal, self.target.scale, scale))

    def quantity(self, scale: str | None) -> str:
        """The name of the values in a table."""
        is_formation = self.target.scale in TOTALS and scale not in TOTALS
        return "e_form" if is_formation or self.model.stated_scale else self.target.name

    def require_forces(self, purpose: str) -> None:
        """The derivatives of a model that learnt energies alone have no minimum at a crystal."""
        self.target.require_energy(purpose)
        require(
            bool(self.model.provenance.get("relaxes")),
            f"{purpose} needs a model that has learnt forces, and this one was trained on "
            "energies alone: fine-tune it with experiment=relax, or use universal",
        )

    def relaxed_std(self, std: float) -> float:
        """The `std` of a crystal that the model relaxed, and so may have left in another place."""
        added = max(float(one.get("relaxing_std", RELAXING_STD)) for one in self._calibrations)
        return math.hypot(std, added)

    def correction_std(self, crystal: Crystal, scale: str | None) -> float:
        """Half of any jump in the corrections, where a relaxed O–O bond may be on its wrong side.

        The bond of Li₂O₂ is within 1% of the longest that counts as a peroxide's.
        """
        if scale == self.target.scale or atomic_numbers["O"] not in crystal.numbers:
            return 0.0
        shorter, longer = (
            replace(crystal, positions=factor * crystal.positions, cell=factor * crystal.cell)
            for factor in (1 - BOND_ERROR, 1 + BOND_ERROR)
        )
        return abs(self.on_scale(0.0, longer, scale) - self.on_scale(0.0, shorter, scale)) / 2

    def seen(self, crystal: Crystal) -> bool | None:
        """Whether a training row has this formula, space group and size; None if unknown."""
        return was_seen(crystal, self._calibrations)

    def notes(self, crystal: Crystal, bonds: bool = True) -> tuple[str, ...]:
        """The reasons to doubt the prediction for a crystal that the model has accepted."""
        notes = [domain.outside_domain(crystal, self._calibrations[0], bonds)]
        if self.model.has_old_ytterbium:
            is_ytterbium = crystal.numbers == atomic_numbers["Yb"]
            notes.append(domain.YTTERBIUM if 0 < is_ytterbium.sum() < len(crystal) else None)
        if self._is_partly_oxidised(crystal):
            notes.append(domain.PARTLY_OXIDISED)
        return tuple(filter(None, notes))

    def _is_unlike_training(self, crystal: Crystal) -> bool:
        is_outside = domain.outside_domain(crystal, self._calibrations[0]) is not None
        return is_outside or self._is_partly_oxidised(crystal)

    def _is_partly_oxidised(self, crystal: Crystal) -> bool:
        """A network on the `mixed` scale has learnt no such crystal with +U."""
        return self.target.scale == "mixed" and scales.is_partly_oxidised(crystal.numbers)

    @property
    def _wide_std(self) -> float:
        if self.target.is_energy:
            return OUT_OF_DOMAIN_STD
        return max(member.errors.widest for member in self.members if member.errors)

    def _refusal(self, crystal: Crystal) -> InputError | None:
        if self._known.issuperset(crystal.numbers.tolist()):
            return None
        try:
            check_geometry(crystal)
            check_elements(crystal, self._known)
        except InputError as error:
            return error
        return None

    def _all(self, structures: Iterable[Any]) -> Iterator[tuple[Crystal, Prediction]]:
        if isinstance(structures, Atoms | Crystal) or hasattr(structures, "lattice"):
            structures = [structures]
        for chunk in chunks(_crystals(structures), self.batch_atoms * 8, lambda one: len(one[1])):
            outcomes = self.evaluate([crystal for _, crystal in chunk], std=False)
            for (index, crystal), outcome in zip(chunk, outcomes, strict=True):
                if isinstance(outcome, InputError):
                    raise _numbered(outcome, index) from outcome
                for note in self.notes(crystal):
                    warnings.warn(note, domain.OutOfDomainWarning, stacklevel=2)
                yield crystal, outcome


def _mean(*outcomes: Outcome) -> Outcome:
    """An ensemble's prediction. Its variance is the members' mean, plus that of their values."""
    members = [one for one in outcomes if isinstance(one, Prediction)]
    if len(members) < len(outcomes):
        return next(one for one in outcomes if isinstance(one, InputError))
    together = Prediction(features=np.concatenate([member.features for member in members]))
    for name in ("value", "energies", "forces", "virial"):
        if getattr(members[0], name) is not None:
            setattr(together, name, sum(getattr(member, name) for member in members) / len(members))
    spread = np.var([member.value for member in members], ddof=1)
    together.std = math.sqrt(np.mean([member.std**2 for member in members]) + spread)
    return together


def _crystals(structures: Iterable[Any]) -> Iterator[tuple[int, Crystal]]:
    for index, structure in enumerate(structures):
        try:
            crystal = as_crystal(structure)
            check_cell(crystal)
            check_open_axes(crystal)
        except InputError as error:
            raise _numbered(error, index) from error
        yield index, crystal


def _numbered(error: InputError, index: int) -> InputError:
    return type(error)(f"structure {index + 1}: {error}")


def load(
    model: ModelPath | Iterable[ModelPath] = None,
    device: str = "cpu",
    dtype: str = "float32",
    engine: str = "auto",
    dispersion: str | None = None,
    network: Any = None,
) -> Predictor:
    """Load a model by name, file or run folder; with none, the default. A list is an ensemble.

    A model of your own network needs that class, or its name as `module.Class`, in `network`.
    """
    if model is None or isinstance(model, str | PathLike):
        return Predictor(read_model(model, network), device, dtype, engine, dispersion)
    return Predictor(read_ensemble(list(model), network), device, dtype, engine, dispersion)
