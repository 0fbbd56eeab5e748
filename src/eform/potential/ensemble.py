"""Several model files as one model, whose value is the mean over all their networks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from eform.errors import InputError
from eform.potential.file import ModelPath, read_model
from eform.potential.model import Model, Weights
from eform.potential.target import Target


@dataclass
class Ensemble(Model[Weights]):
    """For prediction only: it can be neither trained nor saved.

    Each of its `parts` keeps its own pooling and calibration.
    """

    parts: list[Model] = field(default_factory=list)

    @property
    def networks(self) -> list[Weights]:
        return [network for part in self.parts for network in part.networks]


def parts_of(model: Model) -> list[Model]:
    return model.parts if isinstance(model, Ensemble) else [model]


def read_ensemble(paths: Sequence[ModelPath], network: Any = None) -> Model:
    models = [read_model(path, network) for path in paths]
    if not models:
        raise InputError("an ensemble needs at least one model")
    first, labels_scales = models[0], {model.labels_scale for model in models}
    if any(model.graph != first.graph for model in models):
        raise InputError("the models of an ensemble must have the same graph settings")
    return Ensemble(
        first.network,
        first.graph,
        sorted(set.intersection(*(set(model.elements) for model in models))),
        {
            "relaxes": all(model.provenance.get("relaxes") for model in models),
            "labels_scale": first.labels_scale if len(labels_scales) == 1 else None,
            "members": [model.provenance for model in models],
        },
        reduce(np.union1d, (model.trained_rows for model in models)),
        _common_target([model.target for model in models]),
        stated_scale=first.stated_scale if all(model.stated_scale for model in models) else None,
        parts=models,
    )


def _common_target(targets: list[Target]) -> Target:
    """Labels of an unstated scale may be on any, so a mean that takes them in has no known one."""
    unstated = [target for target in targets if target.scale == "own"]
    stated = [target for target in targets if target.scale != "own"]
    for target in stated:
        # An unstated scale is mostly one of formation energies, which lie eV from `mixed`.
        may_be_own = target.is_energy and target.scale != "mixed"
        other = stated[0] if may_be_own or not unstated else unstated[0]
        if not target.same_property(other):
            first, second = (f"{one} {one.scale or ''}".strip() for one in (other, target))
            raise InputError(f"an ensemble cannot average {first} with {second}")
    return (unstated or stated)[0]
