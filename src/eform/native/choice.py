"""The one place that chooses between the native engine and PyTorch."""

import logging
import os
from functools import cache

from eform.errors import InputError
from eform.native.library import NoEngineError, open_library

log = logging.getLogger(__name__)
ENGINES = ("auto", "native", "torch")
MAX_DEGREE = 8


def is_native(engine: str, degree: int = 1, device: str = "cpu", dtype: str = "float32") -> bool:
    """`engine` is auto, native or torch; `EFORM_ENGINE` takes the place of auto."""
    if engine == "auto":
        engine = os.environ.get("EFORM_ENGINE") or "auto"
    if engine not in ENGINES:
        raise InputError(f"the engine must be auto, native or torch, not {engine!r}")
    if engine == "torch":
        return False
    if device != "cpu" or dtype != "float32":
        if engine == "native":
            raise InputError("the native engine works in float32 on the CPU only")
        return False
    try:
        if degree > MAX_DEGREE:
            raise NoEngineError(f"it takes angles up to degree {MAX_DEGREE}")
        open_library()
    except NoEngineError as error:
        if engine == "native":
            raise InputError(f"the native engine cannot be used: {error}") from error
        _warn_once(f"PyTorch does the work, several times slower than the native engine: {error}")
        return False
    return True


@cache
def _warn_once(message: str) -> None:
    log.warning(message)
