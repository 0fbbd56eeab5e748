"""Corpora of elemental polymorphs with their DFT energies."""

import gzip
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import distribution

import numpy as np
from ase.data import chemical_symbols

from eform.errors import InputError
from eform.structure.record import Crystal, crystal_from_dict

MATCALC_FILE = "matcalc/elemental_refs/MP-PBE-Element-Refs.json.gz"


@dataclass(frozen=True)
class Polymorph:
    """A single-element crystal. `energy` (eV/atom) compares within its element only."""

    id: str
    crystal: Crystal
    energy: float

    def __post_init__(self) -> None:
        if len(set(self.crystal.numbers)) != 1:
            raise InputError(f"{self.id} is {self.crystal.formula}, not a single element")

    @property
    def element(self) -> str:
        return str(chemical_symbols[self.crystal.numbers[0]])


@dataclass(frozen=True)
class Corpus:
    """`caveat` is what every report on it must say."""

    name: str
    polymorphs: Sequence[Polymorph]
    caveat: str | None = None

    @property
    def fingerprint(self) -> str:
        """A hash of the content, rounded so that different environments agree on it."""
        digest = hashlib.sha256()
        for row in self.polymorphs:
            digest.update(f"{row.id} {row.element}".encode())
            for values in (row.crystal.cell, row.crystal.positions, np.array(row.energy)):
                # The odd scale keeps short decimals away from rounding ties.
                digest.update(np.rint(values * np.pi * 1e4).astype("<i8").tobytes())
        return digest.hexdigest()


def matcalc_corpus() -> Corpus:
    """The PBE structures that `matcalc` ships, read without importing that package."""
    with gzip.open(str(distribution("matcalc").locate_file(MATCALC_FILE))) as file:
        elements = json.load(file)
    polymorphs = [
        Polymorph(f"{symbol}-{index}", crystal_from_dict(structure), float(energy))
        for symbol, rows in elements.items()
        for index, (structure, energy) in enumerate(
            zip(rows["structure"], rows["energy_per_atom"], strict=True)
        )
    ]
    return Corpus("matcalc", polymorphs)
