"""Crystals through the C++ engine, from the neighbour search to the forces, in one call."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from ctypes import byref, c_int32
from typing import Any

import numpy as np

from eform.errors import InputError
from eform.native.library import Handle, Workspace
from eform.native.records import Crystals, Radius, Results, Weights, address
from eform.native.threads import thread_limit
from eform.structure.checks import check_geometry
from eform.structure.neighbors import GraphSettings, explain_refusal
from eform.structure.record import Crystal, Prediction

LONG_CALL = 4_000  # atoms; about a third of a second


class NativeEngine:
    """One network, from its state dict and its settings as a model file's header has them.

    It copies the weights. The number of threads changes no result.
    """

    name = "native"

    def __init__(
        self, weights: Mapping[str, np.ndarray], network: Mapping[str, Any], graph: GraphSettings
    ) -> None:
        self.weights, self.network, self.graph = weights, network, graph
        values = np.concatenate([one.ravel() for one in weights.values()], dtype=np.float32)
        given = Weights.of(weights, network)
        given.values = address(values)
        self._model = Handle("model", "new_model", byref(given), byref(Radius.of(graph)))
        # Each call takes a workspace of its own. A lock could be inherited, held, by a fork.
        self._idle: list[Workspace] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.weights, self.network, self.graph)

    def evaluate(
        self, crystals: Sequence[Crystal], forces: bool = False
    ) -> list[Prediction | InputError]:
        refusals = [_refusal(crystal) for crystal in crystals]
        sound = [one for one, refusal in zip(crystals, refusals, strict=True) if not refusal]
        outcomes = iter(self._evaluate(sound, forces) if sound else [])
        return [refusal or next(outcomes) for refusal in refusals]

    def _evaluate(
        self, crystals: list[Crystal], with_forces: bool
    ) -> list[Prediction | InputError]:
        count, atoms = len(crystals), sum(map(len, crystals))
        refused, energies = np.empty(count, bool), np.empty(atoms)
        features = np.empty((count, self.network["width"]))
        forces = np.empty((atoms, 3)) if with_forces else None
        virials = np.empty((count, 3, 3)) if with_forces else None
        results = Results(*map(address, (refused, energies, features, forces, virials)))
        self._call(Crystals.of(crystals), results, atoms > LONG_CALL)
        outcomes: list[Prediction | InputError] = []
        start = 0
        for index, crystal in enumerate(crystals):
            own = slice(start, start := start + len(crystal))
            if refused[index]:
                outcomes.append(explain_refusal(crystal, self.graph))
            elif forces is None or virials is None:
                outcomes.append(Prediction(energies[own], features[index]))
            else:
                outcomes.append(
                    Prediction(energies[own], features[index], forces[own], virials[index])
                )
        return outcomes

    def _call(self, crystals: Crystals, results: Results, is_long: bool) -> None:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace()
        stop = c_int32()
        arguments = (self._model, byref(crystals), thread_limit(), byref(stop), byref(results))
        if is_long:
            # Python sees Ctrl-C only outside a C call, so this thread waits for another.
            with ThreadPoolExecutor(1) as other:
                try:
                    call = other.submit(workspace.call, "evaluate", *arguments)
                    while not wait([call], 0.1).done:  # on Windows, a wait is not interrupted
                        pass
                finally:
                    stop.value = True
            call.result()
        else:
            workspace.call("evaluate", *arguments)
        self._idle.append(workspace)


def _refusal(crystal: Crystal) -> InputError | None:
    try:
        check_geometry(crystal)
    except InputError as error:
        return error
    return None
