"""A model's networks, each in its engine, and the one prediction that they make together."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eform.crystal.record import Crystal
from eform.errors import InputError
from eform.inference.uncertainty import ErrorModel
from eform.model.engine import Engine
from eform.model.ensemble import parts_of
from eform.model.file import Model
from eform.model.native.choice import choose_engine
from eform.model.target import Target


class Prediction(NamedTuple):
    """`value` and `std` are in the target's unit; `std` is NaN for a model with no calibration.

    The rest is as in an engine's `Evaluation`. An ensemble's `features` are its members', joined.
    """

    value: float
    std: float
    energies: np.ndarray
    forces: np.ndarray | None
    virial: np.ndarray | None
    features: np.ndarray


class Member(NamedTuple):
    engine: Engine
    target: Target
    errors: ErrorModel | None

    def evaluate(self, crystals: Sequence[Crystal], forces: bool) -> list[Prediction | InputError]:
        outcomes: list[Prediction | InputError] = []
        for crystal, one in zip(crystals, self.engine.evaluate(crystals, forces), strict=True):
            if isinstance(one, InputError):
                outcomes.append(one)
                continue
            value = self.target.pool(one.energies)
            std = self.errors.std(crystal, one) if self.errors else math.nan
            outcomes.append(
                Prediction(value, std, one.energies, one.forces, one.virial, one.features)
            )
        return outcomes


def members_of(model: Model, engine: str) -> list[Member]:
    return [
        Member(
            choose_engine(network, part.graph, engine),
            part.target,
            ErrorModel.stored(part.calibration, index),
        )
        for part in parts_of(model)
        for index, network in enumerate(part.networks)
    ]


def evaluate_together(
    members: Sequence[Member], crystals: Sequence[Crystal], forces: bool
) -> list[Prediction | InputError]:
    if len(members) == 1:
        return members[0].evaluate(crystals, forces)
    outcomes = zip(*(member.evaluate(crystals, forces) for member in members), strict=True)
    return [_combine(one) for one in outcomes]


def _combine(outcomes: Sequence[Prediction | InputError]) -> Prediction | InputError:
    """The mean. Its variance is the members' mean variance, plus that of their values."""
    predictions = []
    for outcome in outcomes:
        if isinstance(outcome, InputError):
            return outcome
        predictions.append(outcome)
    values, stds, energies, forces, virials, features = zip(*predictions, strict=True)
    slopes = [None if each[0] is None else np.mean(each, axis=0) for each in (forces, virials)]
    return Prediction(
        float(np.mean(values)),
        math.sqrt(np.mean(np.square(stds)) + np.var(values, ddof=1)),
        np.mean(energies, axis=0),
        slopes[0],
        slopes[1],
        np.concatenate(features),
    )
