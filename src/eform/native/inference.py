"""Crystals through the C++ engine, from the neighbour search to the forces, in one call."""

import threading
from collections.abc import Mapping, Sequence
from ctypes import byref
from typing import Any

import numpy as np

from eform.errors import InputError
from eform.native.evaluation import Evaluation
from eform.native.library import Crystals, RadiusSettings, Results, Workspace, address
from eform.native.threads import thread_limit
from eform.native.weights import joined_weights, shape_of
from eform.structure.checks import check_geometry
from eform.structure.neighbors import GraphSettings, explain_refusal
from eform.structure.record import Crystal


class NativeEngine:
    """One network, from its state dict and its settings as a model file's header has them.

    It copies the weights. The number of threads changes no result.
    """

    name = "native"

    def __init__(
        self, weights: Mapping[str, np.ndarray], network: Mapping[str, Any], graph: GraphSettings
    ) -> None:
        self.weights, self.network, self.graph = weights, network, graph
        self._workspace, self._lock = Workspace(), threading.Lock()
        shape, radius = shape_of(network), RadiusSettings.of(graph)
        joined = joined_weights(weights, shape)
        self._workspace.call("set_model", byref(shape), address(joined), byref(radius))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.weights, self.network, self.graph)

    def evaluate(
        self, crystals: Sequence[Crystal], forces: bool = False
    ) -> list[Evaluation | InputError]:
        refusals = [_refusal(crystal) for crystal in crystals]
        sound = [one for one, refusal in zip(crystals, refusals, strict=True) if not refusal]
        outcomes = iter(self._evaluate(sound, forces) if sound else [])
        return [refusal or next(outcomes) for refusal in refusals]

    def _evaluate(
        self, crystals: list[Crystal], with_forces: bool
    ) -> list[Evaluation | InputError]:
        count, atoms = len(crystals), sum(map(len, crystals))
        refused, energies = np.empty(count, bool), np.empty(atoms)
        features = np.empty((count, self.network["width"]))
        forces = np.zeros((atoms, 3)) if with_forces else None
        virials = np.zeros((count, 3, 3)) if with_forces else None
        results = Results(*map(address, (refused, energies, features, forces, virials)))
        given = Crystals.of(crystals)
        with self._lock:
            self._workspace.call("evaluate", byref(given), thread_limit(), byref(results))
        outcomes: list[Evaluation | InputError] = []
        start = 0
        for index, crystal in enumerate(crystals):
            own = slice(start, start := start + len(crystal))
            if refused[index]:
                outcomes.append(explain_refusal(crystal, self.graph))
            elif forces is None or virials is None:
                outcomes.append(Evaluation(energies[own], features[index], None, None))
            else:
                outcomes.append(
                    Evaluation(energies[own], features[index], forces[own], virials[index])
                )
        return outcomes


def _refusal(crystal: Crystal) -> InputError | None:
    try:
        check_geometry(crystal)
    except InputError as error:
        return error
    return None
