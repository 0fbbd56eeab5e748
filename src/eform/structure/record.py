"""A structure's records: the `Crystal` that goes in, and the `Prediction` that comes out."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols
from ase.formula import Formula

from eform.errors import InputError

MAX_ATOMIC_NUMBER = 118
# Refined occupancies such as 0.9995 mean a full site.
OCCUPANCY_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Crystal:
    """Atomic numbers [n], Cartesian positions [n, 3] in Å, and lattice vectors as rows [3, 3]."""

    numbers: np.ndarray
    positions: np.ndarray
    cell: np.ndarray
    pbc: np.ndarray = field(default_factory=lambda: np.ones(3, dtype=bool))

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def volume(self) -> float:
        """In Å³. On a 3 × 3 array, plain arithmetic is several times quicker than LAPACK."""
        (a, b, c), (d, e, f), (g, h, i) = self.cell.tolist()
        return float(abs(a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)))

    @property
    def formula(self) -> str:
        """The reduced formula, metals first."""
        symbols = [chemical_symbols[number] for number in self.numbers]
        return str(Formula.from_list(symbols).reduce()[0].format("metal"))

    def to_atoms(self) -> Atoms:
        return Atoms(numbers=self.numbers, positions=self.positions, cell=self.cell, pbc=self.pbc)


@dataclass(eq=False)
class Prediction:
    """What a model says of one structure. An engine begins it, and each later stage adds to it."""

    # From an engine, in float64: atomic energies [n] in eV, the mean over atoms of the last hidden
    # layer [width] and, if they were asked for, forces [n, 3] in eV/Å and dE/dstrain [3, 3] in eV.
    energies: Any = None
    features: Any = None
    forces: Any = None
    virial: Any = None
    # From the predictor, in the model's unit: eV/atom for an energy. Without error bars, `std` is
    # NaN. `seen` tells whether a training row is this crystal, and `notes` are reasons for doubt.
    value: float = math.nan
    std: float = math.nan
    seen: bool | None = None
    notes: tuple[str, ...] = ()
    # From a relaxation: its last geometry, the change in volume as a fraction, the atoms' RMS move
    # in Å apart from the cell's strain, and the fall in eV/atom from the structure as given.
    atoms: Atoms | None = None
    converged: bool | None = None
    steps: int = 0
    volume_change: float = math.nan
    displacement: float = math.nan
    energy_drop: float = math.nan

    @classmethod
    def relaxed(cls, start: Atoms, end: Atoms, value: float, converged: bool, steps: int) -> Self:
        moves = end.get_scaled_positions(wrap=False) - start.get_scaled_positions(wrap=False)
        return cls(
            value=float(value),
            atoms=end,
            converged=bool(converged),
            steps=int(steps),
            volume_change=float(end.get_volume() / start.get_volume() - 1),
            displacement=float(np.sqrt(np.square(moves @ end.cell.array).sum(axis=1).mean())),
        )


def as_crystal(structure: Any) -> Crystal:
    """Convert ASE `Atoms` or a pymatgen `Structure`; disorder is an error."""
    if isinstance(structure, Crystal):
        return structure
    if isinstance(structure, Atoms):
        return _from_atoms(structure)
    if hasattr(structure, "lattice") and hasattr(structure, "sites"):
        numbers = [
            _site_number(index, [(kind.symbol, share) for kind, share in site.species.items()])
            for index, site in enumerate(structure.sites)
        ]
        lattice = structure.lattice
        positions = np.reshape(structure.cart_coords, (-1, 3))
        return Crystal(np.array(numbers), positions, lattice.matrix, np.array(lattice.pbc))
    raise InputError(f"expected ASE Atoms or a pymatgen Structure, not {type(structure).__name__}")


def crystal_from_dict(structure: Mapping[str, Any]) -> Crystal:
    """Read pymatgen's `Structure.as_dict()` layout as data: no class that it names is loaded."""
    try:
        cell = np.array(structure["lattice"]["matrix"], dtype=float).reshape(3, 3)
        sites = structure["sites"]
        numbers = [
            _site_number(index, [(one["element"], one.get("occu", 1)) for one in site["species"]])
            for index, site in enumerate(sites)
        ]
        fractional = np.array([site["abc"] for site in sites], dtype=float).reshape(len(sites), 3)
        pbc = np.array(structure["lattice"].get("pbc", [True] * 3), dtype=bool).reshape(3)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"not a pymatgen Structure with a lattice ({error!r})") from error
    return Crystal(np.array(numbers), fractional @ cell, cell, pbc)


def _from_atoms(atoms: Atoms) -> Crystal:
    # ASE's CIF reader keeps one element of a mixed site, and notes the rest here.
    for index, occupancy in atoms.info.get("occupancy", {}).items():
        _site_number(int(index), occupancy.items())
    return Crystal(
        atoms.get_atomic_numbers(), atoms.get_positions(), atoms.cell.array.copy(), atoms.get_pbc()
    )


def _site_number(index: int, species: Iterable[tuple[str, float]]) -> int:
    occupancy: dict[str, float] = {}
    for symbol, share in species:  # Fe2+ and Fe3+ may share a site
        occupancy[symbol] = occupancy.get(symbol, 0) + share
    if len(occupancy) != 1 or abs(sum(occupancy.values()) - 1) > OCCUPANCY_TOLERANCE:
        shares = ", ".join(f"{symbol} {share:g}" for symbol, share in occupancy.items())
        raise InputError(
            f"site {index + 1} is disordered ({shares}): give an ordered structure, or find its "
            "orderings with `eform search`"
        )
    (symbol,) = occupancy
    number = 1 if symbol in ("D", "T") else atomic_numbers.get(symbol, 0)
    if not number:
        raise InputError(f"site {index + 1} holds {symbol!r}, which is not an element")
    return int(number)
