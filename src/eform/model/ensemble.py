"""Several models as one, whose energy is the mean of theirs."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from eform.errors import InputError
from eform.model.file import Model, ModelPath, load_model
from eform.model.network import Network


class _Mean(nn.ModuleList):
    def forward(self, *inputs: Any) -> Tensor:
        return torch.stack([network(*inputs) for network in self]).mean(dim=0)


def load_ensemble(paths: Sequence[ModelPath]) -> Model:
    """For prediction and forces only: it can be neither trained nor saved."""
    models = [load_model(path) for path in paths]
    if not models:
        raise InputError("an ensemble needs at least one model")
    if any(model.graph != models[0].graph for model in models):
        raise InputError("the models of an ensemble must have the same graph settings")
    return Model(
        cast(Network, _Mean(model.network for model in models)),
        models[0].graph,
        sorted(set.intersection(*(set(model.elements) for model in models))),
        {
            "relaxes": all(model.provenance.get("relaxes") for model in models),
            "members": [model.provenance for model in models],
        },
        reduce(np.union1d, (model.trained_rows for model in models)),
    )
