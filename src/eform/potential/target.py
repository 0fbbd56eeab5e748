"""What a data set's labels are, and so what a model predicts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from eform.errors import InputError, require

POOLINGS = ("mean", "sum", "learnt")
# `own` is the scale of a user's labels, which cannot be converted to another.
SCALES = ("mp2019", "mp2020", "total", "mixed", "own")
TOTALS = ("total", "mixed")
ENERGY_UNIT = "eV/atom"


@dataclass(frozen=True)
class Target:
    """A scalar property of a crystal. Only an energy has a `scale`.

    The network gives each atom a number x, and the atom's value is `shift + spread * x`.
    A crystal's value is the mean of its atoms' values, their sum, or (`learnt`) their mean weighted
    by softmax(`sharpness` * x), which lies anywhere between the minimum and the maximum.
    If `logarithmic`, that is the logarithm of the property. If `is_class`, it is the log-odds that
    the label is true, and the value is that probability. No value lies below a `floor`.
    """

    name: str = "e_form"
    unit: str = ENERGY_UNIT
    pooling: str = "mean"
    scale: str | None = None
    shift: float = 0.0
    spread: float = 1.0
    sharpness: float = 0.0
    logarithmic: bool = False
    is_class: bool = False
    floor: float | None = None

    def __post_init__(self) -> None:
        require(self.pooling in POOLINGS, f"pooling is mean, sum or learnt, not {self.pooling!r}")
        require(not self.is_class or self.pooling != "sum", "a class is pooled by mean or learnt")
        if self.is_energy:
            require(self.scale in SCALES, f"the energy scale must be one of {', '.join(SCALES)}")
            require(
                (self.unit, self.pooling, self.shift, self.spread) == (ENERGY_UNIT, "mean", 0, 1),
                f"an energy is a mean over atoms in {ENERGY_UNIT}: for another property, set its "
                "data.unit and leave data.scale unset",
            )

    def __str__(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    @property
    def is_energy(self) -> bool:
        return self.scale is not None

    @property
    def least(self) -> float:
        """The lowest value that the property can take."""
        if self.floor is not None:
            return self.floor
        return 0.0 if self.logarithmic else -np.inf

    def same_property(self, other: "Target") -> bool:
        """Whether both are one quantity in one unit, on one energy scale."""
        names = ("name", "unit", "scale", "is_class")
        return all(getattr(self, name) == getattr(other, name) for name in names)

    def require_energy(self, purpose: str) -> None:
        if not self.is_energy:
            raise InputError(f"{purpose} needs a model of energies, and this one predicts {self}")

    def pool(self, atomic: np.ndarray) -> float:
        """A crystal's value, from one network's numbers [n] for its atoms."""
        if self.pooling != "learnt":
            return float(self.values(atomic.mean(), len(atomic)))
        logits = self.sharpness * atomic
        mean = np.average(atomic, weights=np.exp(logits - logits.max()))
        return float(self.values(mean, len(atomic)))

    def values(self, means: Any, atoms: Any) -> Any:
        """Crystals' values, from the (weighted) means of x and their numbers of atoms."""
        values = (self.shift + self.spread * means) * (atoms if self.pooling == "sum" else 1)
        if self.is_class:
            return (1 + np.tanh(values / 2)) / 2
        if self.floor is not None:
            return np.maximum(values, self.floor)
        return np.exp(values) if self.logarithmic else values

    def show(self, error: float) -> str:
        """An error for people to read, with its unit."""
        if self.is_energy:
            return f"{1000 * error:.2f} meV/atom"
        return f"{error:.4g} {self.unit}".strip()


FORMATION_ENERGY = Target(scale="mp2019")
