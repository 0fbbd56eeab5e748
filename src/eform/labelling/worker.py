"""What runs in the teacher's own process."""

import hashlib
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from ase.build import bulk
from ase.data import chemical_symbols

from eform.errors import InputError, UnsupportedElementError, one_line
from eform.labelling.chemistry import Chemistry
from eform.labelling.family import Family, Labeller
from eform.potential.ase_potential import Potential
from eform.potential.named import file_hash

_labeller: Labeller


def load(
    teacher: Potential,
    student: Potential | None,
    chemistry: Chemistry,
    *settings: Any,
) -> None:
    """`settings` are the last arguments of `Labeller`."""
    global _labeller
    try:
        labelling, moving = teacher.make(), student.make() if student else None
        if moving:  # one that gives no forces would fail at every frame, unseen
            with suppress(UnsupportedElementError), warnings.catch_warnings(action="ignore"):
                moving.get_forces(bulk(chemical_symbols[chemistry.elements[0]], "fcc", 4))
    except Exception as error:  # which may not pickle
        raise InputError(f"the potential could not be loaded: {one_line(error)}") from None
    _labeller = Labeller(labelling, moving, chemistry, *settings)


def label_family(job: tuple[Any, ...]) -> Family:
    return _labeller.family(*job)


def weights_hash(_: None) -> str | None:
    """The sha256 of the teacher's `weights_path`, or else of its PyTorch weights."""
    teacher = _labeller.teacher
    if path := getattr(teacher, "weights_path", None):
        return file_hash(Path(path))
    models = getattr(teacher, "models", None) or [getattr(teacher, "model", None)]
    if not all(hasattr(model, "state_dict") for model in models):
        return None
    digest = hashlib.sha256()
    for model in models:
        for tensor in model.state_dict().values():
            digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.hexdigest()
