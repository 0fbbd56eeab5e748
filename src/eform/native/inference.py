"""Crystals through the C++ engine, from the neighbour search to the forces, in one call."""

import threading
from collections.abc import Sequence
from ctypes import byref
from typing import Any

import numpy as np
import torch

from eform.errors import InputError
from eform.native.evaluation import Evaluation
from eform.native.library import Crystals, RadiusSettings, Results, Workspace, address
from eform.network.eform import Network
from eform.network.native_weights import joined_weights, shape_of
from eform.structure.checks import check_geometry
from eform.structure.neighbors import GraphSettings, explain_refusal
from eform.structure.record import Crystal


class NativeEngine:
    """It takes as many threads as `torch.get_num_threads()` allows. They change no result."""

    name = "native"

    def __init__(self, network: Network, graph: GraphSettings) -> None:
        self.network, self.graph = network, graph
        self._workspace, self._lock = Workspace(), threading.Lock()
        self._watched = [one for one in network.state_dict().values() if not one.is_inference()]
        self._versions: list[int] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.network, self.graph)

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
        features = np.empty((count, self.network.settings.width))
        forces = np.zeros((atoms, 3)) if with_forces else None
        virials = np.zeros((count, 3, 3)) if with_forces else None
        results = Results(*map(address, (refused, energies, features, forces, virials)))
        given = Crystals.of(crystals)
        with self._lock:
            self._follow_weights()
            self._workspace.call("evaluate", byref(given), torch.get_num_threads(), byref(results))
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

    def _follow_weights(self) -> None:
        """The engine has its own copy, which must not outlive a change to the network's."""
        versions = [weight._version for weight in self._watched]
        if versions != self._versions:
            with torch.no_grad():
                weights = joined_weights(self.network).numpy()
            shape, radius = shape_of(self.network.settings), RadiusSettings.of(self.graph)
            self._workspace.call("set_model", byref(shape), address(weights), byref(radius))
            self._versions = versions


def _refusal(crystal: Crystal) -> InputError | None:
    try:
        check_geometry(crystal)
    except InputError as error:
        return error
    return None
