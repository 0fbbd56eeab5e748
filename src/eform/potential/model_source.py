"""A model by its name or path, which is cheap to send to a worker, and loaded there once."""

import hashlib
from collections.abc import Iterable
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from eform.errors import InputError, require
from eform.potential.ensemble import parts_of
from eform.potential.file import find_model
from eform.potential.model import Weights
from eform.potential.named import file_hash, is_name
from eform.potential.predictor import Predictor, load

# Stored screens hold the hash of a loaded model, which takes its arrays in PyTorch's order.
LAYER_ORDER = (
    "element_embedding table_embedding readout offsets core_radii radius_embedding edge_embedding "
    "blocks receive send edge_in angle_in angle_out edge_hidden edge_out atom_in state_in atom_out "
    "readout_hidden weight bias"
)


class ModelSource:
    """`model` is what `eform.load` takes, or a `Predictor`, which stays in this process."""

    def __init__(
        self,
        model: Any = None,
        device: str = "cpu",
        engine: str = "auto",
        dispersion: str | None = None,
        network: str | None = None,
    ) -> None:
        self.is_loaded = isinstance(model, Predictor)
        single = self.is_loaded or model is None or isinstance(model, str | PathLike)
        if not (single or isinstance(model, Iterable)):
            raise InputError(
                "model must be a name, a path, a list of them or what eform.load gave, "
                f"not {type(model).__name__}"
            )
        if self.is_loaded and dispersion:
            require(model.dispersion == dispersion, "give dispersion to eform.load, as you use it")
        self.model: Any = model if single else tuple(model)
        self.device, self.engine, self.dispersion = device, engine, dispersion
        self.network = network

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_worker, (self.model, self.device, self.engine, self.dispersion, self.network)

    @cached_property
    def predictor(self) -> Predictor:
        if self.is_loaded:
            return self.model
        return load(self.model, self.device, "float32", self.engine, self.dispersion, self.network)

    @property
    def suits_workers(self) -> bool:
        return not self.is_loaded and self.device == "cpu"

    @property
    def paths(self) -> list[Path]:
        """The model's files. A loaded one has none."""
        models = self.model if isinstance(self.model, tuple) else [self.model]
        return [] if self.is_loaded else [find_model(model) for model in models]

    def with_model(self, model: Any) -> "ModelSource":
        return ModelSource(model, self.device, self.engine, self.dispersion, self.network)

    def as_stored(self, stored_hash: str) -> "ModelSource":
        """A name may mean a better model by now: this is the one that stored work began with."""
        if self.model is not None and not is_name(self.model):
            return self
        return self.with_model(find_model(self.model, stored_hash))

    def hash(self) -> str:
        if not self.is_loaded:
            return "+".join(map(file_hash, self.paths))
        digest = hashlib.sha256()
        for network in self.model.model.networks:
            arrays = Weights.of(network).arrays
            digest.update(b"".join(arrays[name].tobytes() for name in sorted(arrays, key=_place)))
        for part in parts_of(self.model.model):  # stored outcomes hold error bars too
            digest.update(b"".join(array.tobytes() for array in part.calibration.values()))
        return digest.hexdigest()


def _place(name: str) -> list[tuple[int, int, str]]:
    order = LAYER_ORDER.split()
    return [(order.index(w) if w in order else -1, len(w), w) for w in name.split(".")]


@cache
def _in_worker(*arguments: Any) -> ModelSource:
    return ModelSource(*arguments)
