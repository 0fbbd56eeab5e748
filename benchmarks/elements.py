"""Elemental crystals with their PBE volumes and energies, for standard.py."""

from collections import defaultdict
from functools import cache

import spglib
from ase import Atoms
from ase.collections import dcdft
from pymatgen.core import Element

from eform.data.corpus import Polymorph, matcalc_corpus

MOLECULAR = ("H", "N", "O", "F", "S", "Cl", "Br", "I")
LAYERED = ("C", "P", "As", "Sb", "Bi")
LATTICES = {(225, 1): "fcc", (229, 1): "bcc", (194, 2): "hcp"}  # by space group and atoms


@cache
def polymorphs() -> dict[str, list[Polymorph]]:
    """The Materials Project's, by element, with the lowest in energy first."""
    found = defaultdict(list)
    for row in sorted(matcalc_corpus().polymorphs, key=lambda row: row.energy):
        found[row.element].append(row)
    return dict(sorted(found.items(), key=lambda item: Element(item[0]).Z))


def ground_states() -> dict[str, Atoms]:
    """At their PBE volumes: WIEN2k's, from ASE's `dcdft`, or else the Materials Project's."""
    states = {symbol: rows[0].crystal.to_atoms() for symbol, rows in polymorphs().items()}
    for symbol in (symbol for symbol in dcdft.names if symbol not in ("Po", "Rn")):
        atoms = states[symbol] = dcdft[symbol]
        ratio = dcdft.data[symbol]["wien2k_volume"] * len(atoms) / atoms.get_volume()
        atoms.set_cell(atoms.cell * ratio ** (1 / 3), scale_atoms=True)
    return {symbol: atoms for symbol, atoms in states.items() if symbol not in MOLECULAR + LAYERED}


def metal_lattices() -> dict[str, Atoms]:
    """Each metal's fcc, bcc and hcp, if there are two or more. `above` is in meV/atom."""
    crystals = {}
    for symbol, rows in polymorphs().items():
        lowest: dict[str, Polymorph] = {}
        for row in rows if Element(symbol).is_metal else []:
            if lattice := lattice_of(row.crystal.to_atoms()):
                lowest.setdefault(lattice, row)
        for lattice, row in lowest.items() if len(lowest) > 1 else []:
            atoms = crystals[f"{symbol} {lattice}"] = row.crystal.to_atoms()
            atoms.info["above"] = 1000 * (row.energy - min(r.energy for r in lowest.values()))
    return crystals


def lattice_of(atoms: Atoms) -> str | None:
    cell = atoms.cell.array, atoms.get_scaled_positions(), atoms.numbers
    symmetry = spglib.get_symmetry_dataset(cell, symprec=0.02)
    return LATTICES.get((symmetry.number, len(set(symmetry.mapping_to_primitive))))
