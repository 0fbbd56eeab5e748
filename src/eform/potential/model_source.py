"""A model by its name or path, which is cheap to send to a worker, and loaded there once."""

import hashlib
from collections.abc import Iterable
from functools import cache, cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

from eform.errors import InputError

if TYPE_CHECKING:
    from eform.potential.predictor import Predictor


class ModelSource:
    """`model` is what `eform.load` takes, or a `Predictor`, which stays in this process."""

    def __init__(self, model: Any = None, device: str = "cpu", engine: str = "auto") -> None:
        self.is_loaded = hasattr(model, "evaluate")
        single = self.is_loaded or model is None or isinstance(model, str | PathLike)
        if not (single or isinstance(model, Iterable)):
            raise InputError(
                "model must be a name, a path, a list of them or what eform.load gave, "
                f"not {type(model).__name__}"
            )
        self.model: Any = model if single else tuple(model)
        self.device, self.engine = device, engine

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_worker, (self.model, self.device, self.engine)

    @cached_property
    def predictor(self) -> "Predictor":
        from eform.potential.predictor import load

        return self.model if self.is_loaded else load(self.model, self.device, engine=self.engine)

    @property
    def suits_workers(self) -> bool:
        return not self.is_loaded and self.device == "cpu"

    def as_stored(self, stored_hash: str) -> "ModelSource":
        """A name may mean a better model by now: this is the one that stored work began with."""
        from eform.potential.file import find_model
        from eform.potential.named import is_name

        if self.model is not None and not is_name(self.model):
            return self
        return ModelSource(find_model(self.model, stored_hash), self.device, self.engine)

    def hash(self) -> str:
        from eform.potential.ensemble import parts_of
        from eform.potential.file import find_model
        from eform.potential.named import file_hash

        if self.is_loaded:
            weights = self.predictor.network.state_dict().values()
            content = b"".join(tensor.cpu().numpy().tobytes() for tensor in weights)
            for part in parts_of(self.predictor.model):  # stored outcomes hold error bars too
                content += b"".join(array.tobytes() for array in part.calibration.values())
            return hashlib.sha256(content).hexdigest()
        paths = self.model if isinstance(self.model, tuple) else [self.model]
        return "+".join(file_hash(find_model(path)) for path in paths)


@cache
def _in_worker(model: Any, device: str, engine: str) -> ModelSource:
    return ModelSource(model, device, engine)
