"""A model's networks, each in its engine, and the one prediction that they make together."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from eform.errors import InputError
from eform.native.choice import choose_engine
from eform.native.evaluation import Engine
from eform.potential.ensemble import parts_of
from eform.potential.error_model import ErrorModel
from eform.potential.file import Model
from eform.potential.target import Target
from eform.structure.record import Crystal


@dataclass
class Prediction:
    """`value` and `std` are in the target's unit; `std` is NaN for a model with no calibration.

    The rest is as in an engine's `Evaluation`. An ensemble's `features` are its members', joined.
    """

    value: float
    energies: np.ndarray
    forces: np.ndarray | None
    virial: np.ndarray | None
    features: np.ndarray
    find_std: Callable[[], float] | None = field(default=None, repr=False)

    @cached_property
    def std(self) -> float:
        """Found when it is read: the steps of a relaxation or of dynamics need none."""
        return self.find_std() if self.find_std else math.nan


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
            described = crystal.numbers, one.energies, one.features
            std = partial(self.errors.std, *described) if self.errors else None
            outcomes.append(
                Prediction(value, one.energies, one.forces, one.virial, one.features, std)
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
    members = []
    for outcome in outcomes:
        if isinstance(outcome, InputError):
            return outcome
        members.append(outcome)

    def mean(name: str) -> Any:
        values = [getattr(member, name) for member in members]
        return None if values[0] is None else sum(values) / len(values)

    features = np.concatenate([member.features for member in members])
    std = partial(_joint_std, members)
    return Prediction(
        mean("value"), mean("energies"), mean("forces"), mean("virial"), features, std
    )


def _joint_std(members: Sequence[Prediction]) -> float:
    """From the members' mean variance, and the variance of their values."""
    spread = np.var([member.value for member in members], ddof=1)
    return math.sqrt(np.mean([member.std**2 for member in members]) + spread)
