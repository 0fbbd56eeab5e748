"""Several model files as one model, whose value is the mean over all their networks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from eform.errors import InputError
from eform.network.eform import Network
from eform.potential.file import Model, ModelPath, load_model
from eform.potential.target import Target


class _Mean(nn.ModuleList):
    def forward(self, *inputs: Any) -> Tensor:
        return torch.stack([network(*inputs) for network in self]).mean(dim=0)


@dataclass
class Ensemble(Model):
    """For prediction only: it can be neither trained nor saved.

    Each of its `parts` keeps its own pooling and calibration.
    """

    parts: list[Model] = field(default_factory=list)

    @property
    def networks(self) -> list[Network]:
        return [network for part in self.parts for network in part.networks]


def parts_of(model: Model) -> list[Model]:
    return model.parts if isinstance(model, Ensemble) else [model]


def mean_network(networks: Sequence[Network]) -> Network:
    """One module that gives the networks' mean atomic energies."""
    return networks[0] if len(networks) == 1 else cast(Network, _Mean(networks))


def load_ensemble(paths: Sequence[ModelPath]) -> Model:
    models = [load_model(path) for path in paths]
    if not models:
        raise InputError("an ensemble needs at least one model")
    first = models[0]
    if any(model.graph != first.graph for model in models):
        raise InputError("the models of an ensemble must have the same graph settings")
    return Ensemble(
        mean_network([network for model in models for network in model.networks]),
        first.graph,
        sorted(set.intersection(*(set(model.elements) for model in models))),
        {
            "relaxes": all(model.provenance.get("relaxes") for model in models),
            "forces": all(model.provenance.get("forces") for model in models),
            "members": [model.provenance for model in models],
        },
        reduce(np.union1d, (model.trained_rows for model in models)),
        _common_target([model.target for model in models]),
        parts=models,
    )


def _common_target(targets: list[Target]) -> Target:
    """Labels of an unstated scale may be on any, so a mean that takes them in has no known one."""
    unstated = [target for target in targets if target.scale == "own"]
    stated = [target for target in targets if target.scale != "own"]
    for target in stated:
        other = stated[0] if target.is_energy or not unstated else unstated[0]
        if not target.same_property(other):
            first, second = (f"{one} {one.scale or ''}".strip() for one in (other, target))
            raise InputError(f"an ensemble cannot average {first} with {second}")
    return (unstated or stated)[0]
