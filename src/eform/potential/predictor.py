"""A model's predictions for many structures."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.data import chemical_symbols

from eform.errors import InputError, one_line
from eform.jobs.pool import chunks
from eform.potential import domain
from eform.potential.ensemble import load_ensemble, mean_network, parts_of
from eform.potential.file import Model, ModelPath, load_model
from eform.potential.graph_steps import GraphSteps
from eform.potential.members import Prediction, evaluate_together, members_of
from eform.potential.seen import is_among, structure_key
from eform.potential.uncertainty import RELAXING_STD
from eform.structure.checks import check_cell, check_elements, check_geometry
from eform.structure.record import Crystal, as_crystal
from eform.structure.symmetry import MAX_SYMMETRY_ATOMS

DTYPES = {"float32": torch.float32, "float64": torch.float64}
# Small batches stay in a processor's cache.
BATCH_ATOMS = {"cpu": 384, "cuda": 16_384}
OLDER_MODEL = (
    "the model has no calibration, as an earlier release trained it, so std, low, high and seen "
    "are empty: add one with `eform calibrate`"
)
TOO_FEW_ROWS = "the model had too few validation rows for error bars: std, low and high are empty"


class Predictor(GraphSteps):
    """A model, ready on one device. `engine` is auto, native or torch."""

    def __init__(
        self, model: Model, device: str = "cpu", dtype: str = "float32", engine: str = "auto"
    ) -> None:
        if dtype not in DTYPES:
            raise InputError(f"dtype must be float32 or float64, not {dtype!r}")
        try:
            self.device = torch.empty(0, device=device, dtype=DTYPES[dtype]).device
        except (RuntimeError, AssertionError, TypeError) as error:
            raise InputError(f"device {device!r} cannot be used: {one_line(error)}") from error
        self.model, self.target, self.dtype = model, model.target, DTYPES[dtype]
        with torch.inference_mode(False):
            self.network = mean_network(model.networks).to(self.device, self.dtype)
            self.network.requires_grad_(False)
        self.batch_atoms = BATCH_ATOMS.get(self.device.type, BATCH_ATOMS["cpu"])
        self.members = members_of(model, engine)
        self._engine_asked, self._known = engine, frozenset(model.elements)
        self._calibrations = [part.calibration for part in parts_of(model)]

    def __getstate__(self) -> dict[str, Any]:
        """A native engine lives in one process, so a copy makes its own."""
        return {name: value for name, value in vars(self).items() if name != "members"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.members = members_of(self.model, self._engine_asked)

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
        return TOO_FEW_ROWS if all(self._calibrations) else OLDER_MODEL

    def predict(self, structures: Iterable[Any]) -> np.ndarray:
        """The value of each pymatgen or ASE structure: for an energy, in eV/atom."""
        return np.array([prediction.value for prediction in self._all(structures)])

    def embed(self, structures: Iterable[Any]) -> np.ndarray:
        """Each structure's mean over atoms of the last hidden layer, [structures, width]."""
        width = sum(network.settings.width for network in self.model.networks)
        return np.reshape([one.features for one in self._all(structures)], (-1, width))

    def outcomes(self, crystals: Iterable[Crystal]) -> Iterator[float | InputError]:
        """Like `predict`, but a refused crystal gives its error, and the others go on."""
        return (one if isinstance(one, InputError) else one.value for one in self.results(crystals))

    def results(
        self, crystals: Iterable[Crystal], forces: bool = False
    ) -> Iterator[Prediction | InputError]:
        """Each crystal's whole prediction or its refusal, in order. Memory stays flat."""
        for chunk in chunks(crystals, self.batch_atoms * 8, len):
            yield from self.evaluate(chunk, forces)

    def evaluate(
        self, crystals: Sequence[Crystal], forces: bool = False
    ) -> list[Prediction | InputError]:
        """Like `results`, for crystals that are all at hand."""
        if forces:
            self.target.require_energy("a force")
        refusals = [self._refusal(crystal) for crystal in crystals]
        if not any(refusals):
            return evaluate_together(self.members, crystals, forces)
        known = [one for one, refusal in zip(crystals, refusals, strict=True) if not refusal]
        outcomes = iter(evaluate_together(self.members, known, forces) if known else ())
        return [refusal or next(outcomes) for refusal in refusals]

    def require_energy(self, purpose: str) -> None:
        self.target.require_energy(purpose)

    def relaxed_std(self, std: float) -> float:
        """The `std` of a crystal that the model relaxed, and so may have left in another place."""
        added = max(float(one.get("relaxing_std", RELAXING_STD)) for one in self._calibrations)
        return math.hypot(std, added)

    def seen(self, crystal: Crystal) -> bool | None:
        """Whether a training row has this formula, space group and size; None if unknown."""
        records = [one for one in self._calibrations if "seen" in one]
        if not records or len(crystal) > MAX_SYMMETRY_ATOMS:
            return None
        if crystal.pbc.all():
            key = structure_key(crystal)
            if any(is_among(key, one["seen"]) for one in records):
                return True
        partial = len(records) < len(self._calibrations) or any("partial" in r for r in records)
        return None if partial else False

    def doubts(self, crystal: Crystal) -> list[str]:
        """Why the model is out of its depth with a crystal that it has accepted, if it is."""
        bulk_only = not self.model.provenance.get("forces")
        return domain.doubts(crystal, self._calibrations[0], bulk_only)

    def _refusal(self, crystal: Crystal) -> InputError | None:
        if self._known.issuperset(crystal.numbers.tolist()):
            return None
        try:
            check_geometry(crystal)
            check_elements(crystal, self._known)
        except InputError as error:
            return error
        return None

    def _all(self, structures: Iterable[Any]) -> Iterator[Prediction]:
        if isinstance(structures, Atoms | Crystal) or hasattr(structures, "lattice"):
            structures = [structures]
        for chunk in chunks(_crystals(structures), self.batch_atoms * 8, lambda one: len(one[1])):
            outcomes = self.evaluate([crystal for _, crystal in chunk])
            for (index, crystal), outcome in zip(chunk, outcomes, strict=True):
                if isinstance(outcome, InputError):
                    raise _numbered(outcome, index) from outcome
                for doubt in self.doubts(crystal) if crystal.pbc.all() else [domain.NOT_PERIODIC]:
                    warnings.warn(doubt, domain.OutOfDepthWarning, stacklevel=2)
                yield outcome


def _crystals(structures: Iterable[Any]) -> Iterator[tuple[int, Crystal]]:
    for index, structure in enumerate(structures):
        try:
            crystal = as_crystal(structure)
            check_cell(crystal)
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
) -> Predictor:
    """Load a model by name, file or run folder; with none, the default. A list is an ensemble."""
    # Weights that are made in inference mode could never give forces.
    with torch.inference_mode(False):
        single = model is None or isinstance(model, str | PathLike)
        loaded = load_model(model) if single else load_ensemble(list(model))  # type: ignore[arg-type]
    return Predictor(loaded, device, dtype, engine)
