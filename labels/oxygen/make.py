"""Labels oxygen and fluorine on and in the +U metals, without +U. README.md says why.

python -m labels.oxygen.make DATA DFT_FOLDER nequix-oam-1-pft.nqx TENSORNET_FOLDER OUTPUT
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase import Atoms
from ase.build import molecule
from ase.calculators.singlepoint import SinglePointCalculator

from eform.data.folds import split_rows
from eform.data.sources import DataSettings, open_data
from eform.labelling.chemistry import ELEMENTS, Chemistry, formula_key
from eform.labelling.disturb import USUAL_FLOOR, Disturber
from eform.labelling.dynamics import Labels, Steps
from eform.labelling.geometry import closest_contact, compact_supercell, find_hole
from eform.labelling.invented import simple_crystal
from eform.labelling.parents import eligible_rows
from eform.labelling.recipe import Recipe
from eform.labelling.slabs import adsorb, cut_slab
from eform.potential.scales import HUBBARD, is_partly_oxidised
from eform.structure.record import Crystal, as_crystal
from labels.teacher import FastNequix

GASES = ("H2", "O2", "N2", "F2", "H2O", "CO", "CO2", "CH4", "NH3", "HF", "SO2", "SH2")
ANIONS = [7, 16, 17, 34, 35, 52]  # that oxygen may replace
MAX_FORCE = 40.0  # eV/Å; a step has gone astray
SETTLED = 0.55  # the chance of another step towards the minimum


@dataclass(frozen=True)
class Graft:
    """`plain`, which has no +U, gives what binds the guests to the host, and `teacher` the rest."""

    teacher: Any
    plain: Any

    @cached_property
    def zeros(self) -> np.ndarray:
        """The teacher's energy above the plain one for each atom of a gas, by atomic number."""
        gases = [molecule(name, vacuum=6, pbc=True) for name in GASES]
        counts = [np.bincount(gas.numbers, minlength=ELEMENTS) for gas in gases]
        gaps = [_label(self.teacher, gas)[0] - _label(self.plain, gas)[0] for gas in gases]
        return np.linalg.lstsq(counts, gaps)[0]

    def label(self, atoms: Atoms) -> list[Atoms]:
        """The frame, and then its parts by the teacher. Guests have the tag 1, or 2 if a gas."""
        energy, forces = _label(self.plain, atoms)
        tags, parts = atoms.get_tags(), []
        # Neither model knows lone atoms or radicals.
        energy += self.zeros[atoms.numbers[tags == 1]].sum()
        for is_in in filter(np.any, (tags == 0, tags == 2)):
            good, rough = (_label(model, atoms[is_in]) for model in (self.teacher, self.plain))
            energy += good[0] - rough[0]
            forces[is_in] += good[1] - rough[1]
            parts.append(_frame(atoms[is_in], *good))
        return [_frame(atoms, energy, forces), *parts]


def _label(calculator: Any, atoms: Atoms) -> tuple[float, np.ndarray]:
    return float(calculator.get_potential_energy(atoms)), np.array(calculator.get_forces(atoms))


def _frame(atoms: Atoms, energy: float, forces: np.ndarray) -> Atoms:
    frame = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=True)
    frame.calc = SinglePointCalculator(frame, energy=round(energy, 4), forces=forces.round(3))
    return frame


def _rounded(atoms: Atoms) -> Atoms:
    """Short numbers pack well."""
    atoms.cell, atoms.positions = atoms.cell.round(3), atoms.positions.round(3)
    return atoms


def with_guests(parent: Crystal, chemistry: Chemistry, random: np.random.Generator) -> Atoms:
    """A slab with adsorbates, or a crystal with interstitials or with one anion replaced."""
    shaker, kind = Disturber(parent, chemistry, random), random.random()
    anion = 8 if random.random() < 0.85 else 9
    if kind < 0.75:
        recipe = cut_slab("adsorbate", parent, random.uniform(10, 14), random.uniform(4, 7), random)
    else:
        supercell = compact_supercell(parent.cell, random.uniform(6, 28) / len(parent), random)
        recipe = Recipe.unchanged("interstitial", len(parent), supercell)
    host = shaker.rattle(recipe, 0.01, 0.1).build(parent)
    atoms = host.to_atoms()
    if kind < 0.42:
        elements = np.array([1, 6, 7, anion, *([16] if random.random() < 0.1 else [])])
        numbers, positions = _adsorbate(host, elements, anion, False, random)
        return atoms + Atoms(numbers, positions, tags=np.full(len(numbers), 2 - numbers.sum() % 2))
    sites = np.flatnonzero(np.isin(host.numbers, ANIONS))
    if len(sites) and random.random() < 0.5:
        return atoms + Atoms([anion], [atoms.pop(random.choice(sites)).position], tags=[1])
    for _ in range(random.choice([1, 1, 1, 2, 3, 4])):
        if kind < 0.75:
            place = _adsorbate(host, np.array([anion]), anion, True, random)[1][0]
        else:
            place = find_hole(as_crystal(atoms), 200, random)
        atoms += Atoms([anion], [place], tags=[1])
    return atoms


def _adsorbate(
    slab: Crystal, elements: np.ndarray, anion: int, is_atom: bool, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    while True:
        numbers, positions = adsorb(slab, elements, random)
        if anion in numbers and (len(numbers) == 1) == is_atom:
            return numbers, positions


def families(
    metals: list[Crystal], compounds: list[Crystal], chemistry: Chemistry, graft: Graft
) -> Iterator[list[Atoms]]:
    """A start, its parts, and some steps of its relaxation."""
    random = np.random.default_rng(0)
    while True:
        parents = metals if random.random() < 0.65 else compounds
        parent = parents[random.integers(len(parents))]
        atoms = _rounded(with_guests(parent, chemistry, random))
        host = atoms.numbers[atoms.get_tags() == 0]
        if (
            not is_partly_oxidised(atoms.numbers)
            or not all(chemistry.allows(parent.numbers, one) for one in (atoms.numbers, host))
            or closest_contact(as_crystal(atoms)).ratio < USUAL_FLOOR
        ):
            continue
        family, steps = graft.label(atoms), Steps(as_crystal(atoms), fix_cell=True)
        last = family[0]
        while random.random() < SETTLED and steps.advance(
            Labels(last.get_potential_energy(), last.get_forces(), np.zeros(6))
        ):
            atoms.positions = steps.crystal.positions
            family.append(last := graft.label(_rounded(atoms))[0])
        yield family


def main() -> None:
    import matgl
    from matgl.ext.ase import PESCalculator

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="rebuilt Matbench")
    parser.add_argument("dft", type=Path, help="holds wbm.extxyz.gz and pressure.extxyz.gz")
    parser.add_argument("teacher", type=Path, help="a Nequix model file")
    parser.add_argument("plain", help="the folder of a matgl model that learnt MatPES-PBE")
    parser.add_argument("output", type=Path, help="an extended XYZ file, to be made")
    parser.add_argument("--starts", type=int, default=1500)
    options = parser.parse_args()
    if options.output.exists():
        parser.error(f"{options.output} exists already")

    table = open_data(DataSettings("file", options.data)).table
    split = split_rows(table.test_fold, 0, 3000, table.groups)
    rows = eligible_rows(table, split, 6)
    held_out = [*table.compositions(np.r_[split.validation, split.test])]
    for name in ("wbm", "pressure"):
        frames = ase.io.iread(options.dft / f"{name}.extxyz.gz")
        held_out += [np.bincount(atoms.numbers) for atoms in frames]
    chemistry = Chemistry.learn(table, rows, frozenset(map(formula_key, held_out)))
    counts = table.compositions(rows)
    rich = 3 * counts[:, HUBBARD != 0].sum(axis=1) >= counts.sum(axis=1)
    rows, counts = (one[rich & ~counts[:, [8, 9]].any(axis=1)] for one in (rows, counts))
    # Most are intermetallics, but users ask more of sulphides, nitrides and carbides.
    rows = np.repeat(rows, np.where(counts[:, [6, 15, *ANIONS]].any(axis=1), 3, 1))

    graft = Graft(FastNequix(options.teacher), PESCalculator(matgl.load_model(options.plain)))
    lattices = product(np.flatnonzero(HUBBARD).tolist(), ("fcc", "bcc", "fcc", "bcc", "hcp"))
    metals = [simple_crystal(number, name, graft.teacher)[1] for number, name in lattices]
    drawn = families(metals, [*map(table.crystal, rows)], chemistry, graft)
    frames = [frame for family in islice(drawn, options.starts) for frame in family]
    frames = [frame for frame in frames if np.abs(frame.get_forces()).max() < MAX_FORCE]
    ase.io.write(options.output, frames, format="extxyz")
    guests = sum(is_partly_oxidised(frame.numbers) for frame in frames)
    print(f"{len(frames)} frames, {guests} of them with guests, and {sum(map(len, frames))} atoms")


if __name__ == "__main__":
    main()
