"""Turns a local copy of WMD-group/phononDB into force labels on small rattled cells.

    python -m labels.phonondb.convert phononDB/phonon_db_tarred nequix-oam-1-pft.nqx out.extxyz

The part of each force that is odd in the displacements comes from DFT's force constants. The even
part (the force at rest, and the cubic terms) comes from the teacher. README.md says why.
"""

import argparse
import tarfile
import warnings
import zlib
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path

import ase.io
import numpy as np
import pandas as pd
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.geometry import minkowski_reduce
from ase.symbols import Symbols
from phonopy import Phonopy
from phonopy.file_IO import parse_FORCE_SETS_from_strings
from phonopy.interface.vasp import read_vasp_from_strings

from labels.teacher import FastNequix

TEST_GROUPS = (186, 216, 225)  # wurtzite, zinc blende and rock salt: the conductivity benchmark
HUBBARD = {"Co", "Cr", "Fe", "Mn", "Mo", "Ni", "V", "W"}  # with O or F; phononDB has no +U
RATTLE = 0.02  # Å along each axis
MOST_DIFFERENT = 0.5  # beyond this share, the teacher and DFT describe different states


def formula(symbols: Symbols) -> str:
    return symbols.get_chemical_formula(empirical=True)


def held_out_formulas(path: Path) -> set[str]:
    """Those of a structure file, or of fold 0's test rows in a Parquet table."""
    if path.suffix == ".parquet":
        rows = pd.read_parquet(path, columns=["numbers"], filters=[("test_fold", "==", 0)])
        return {formula(Symbols(numbers)) for numbers in rows["numbers"]}
    return {formula(atoms.symbols) for atoms in ase.io.iread(path)}


def is_left_out(symbols: Symbols, space_group: int, held_out: set[str]) -> bool:
    counts = symbols.formula.count()
    is_ab = len(counts) == 2 and len(set(counts.values())) == 1
    has_u = bool(HUBBARD & counts.keys() and {"O", "F"} & counts.keys())
    return (is_ab and space_group in TEST_GROUPS) or has_u or formula(symbols) in held_out


def read_phonons(path: Path, held_out: set[str], most_atoms: int) -> Phonopy | None:
    """One archive's force constants, or None if its crystal is left out or too large."""
    with tarfile.open(path) as archive:
        files = {Path(m.name).name: archive.extractfile(m).read() for m in archive if m.isfile()}
    cell = read_vasp_from_strings(files["POSCAR-unitcell"].decode())
    space_group = int(path.name.removesuffix(".tar.lzma").rpartition("-")[2])
    too_large = len(cell) > 4 * most_atoms  # whatever its centring
    if too_large or is_left_out(Symbols(cell.numbers), space_group, held_out):
        return None
    lines = files["phonopy.conf"].decode().splitlines()
    matrix = next(line for line in lines if line.startswith("DIM")).split()[2:]
    phonons = Phonopy(cell, np.array(matrix, int).reshape(3, 3), primitive_matrix="auto")
    if len(phonons.primitive) > most_atoms:
        return None
    phonons.dataset = parse_FORCE_SETS_from_strings(files["FORCE_SETS"].decode())
    phonons.produce_force_constants(calculate_full_force_constants=True)
    phonons.symmetrize_force_constants(show_drift=False)
    return phonons


@cache
def sublattices(index: int) -> np.ndarray:
    """Every supercell matrix with this determinant, in Hermite normal form."""
    sizes = range(1, index + 1)
    diagonals = [(a, b, index // (a * b)) for a, b in product(sizes, sizes) if index % (a * b) == 0]
    return np.array(
        [
            [[a, x, y], [0, b, z], [0, 0, c]]
            for a, b, c in diagonals
            for x, y, z in product(range(b), range(c), range(c))
        ]
    )


def small_cell(
    phonons: Phonopy, most_atoms: int, rng: np.random.Generator
) -> tuple[Atoms, np.ndarray]:
    """A cell that tiles DFT's supercell, and its force constants, which are therefore exact."""
    primitive, supercell = phonons.primitive, phonons.supercell
    repeats = len(supercell) // len(primitive)
    index = max(n for n in range(1, most_atoms // len(primitive) + 1) if repeats % n == 0)
    cells = sublattices(index) @ primitive.cell
    tiling = supercell.cell @ np.linalg.inv(cells)
    cells = cells[np.abs(tiling - tiling.round()).max(axis=(1, 2)) < 1e-3]
    cell = minkowski_reduce(rng.choice(cells))[0]

    shifts = (supercell.positions - supercell.positions[primitive.s2p_map]) @ np.linalg.inv(cell)
    sites = np.column_stack([primitive.s2p_map, np.rint(shifts * index).astype(int) % index])
    _, kept, image_of = np.unique(sites, axis=0, return_index=True, return_inverse=True)
    atoms = Atoms(supercell.numbers[kept], supercell.positions[kept], cell=cell, pbc=True)
    atoms.wrap()
    folding = np.eye(len(kept))[image_of]
    return atoms, np.einsum("ijab,jk->iakb", phonons.force_constants[kept], folding, optimize=True)


def rattled_pair(
    atoms: Atoms, constants: np.ndarray, teacher: FastNequix, rng: np.random.Generator
) -> tuple[list[Atoms], float]:
    """Two opposite rattles, and the share by which the teacher's odd forces differ from DFT's."""
    moves = rng.normal(scale=RATTLE, size=(len(atoms), 3))
    pair = [Atoms(atoms, positions=atoms.positions + sign * moves) for sign in (1, -1)]
    forth, back = (teacher.evaluate(frame)["forces"] for frame in pair)
    harmonic = -np.tensordot(constants, moves)
    for frame, sign in zip(pair, (1, -1), strict=True):
        frame.calc = SinglePointCalculator(frame, forces=(forth + back) / 2 + sign * harmonic)
    return pair, float(np.linalg.norm((forth - back) / 2 - harmonic) / np.linalg.norm(harmonic))


def frames(paths: list[Path], options: argparse.Namespace, shares: list[float]) -> Iterator[Atoms]:
    teacher = FastNequix(options.teacher)
    held_out = set().union(*map(held_out_formulas, options.leave_out))
    for path in paths:
        phonons = read_phonons(path, held_out, options.atoms)
        if phonons is None or not set(phonons.primitive.numbers) <= set(teacher.atomic_numbers):
            continue
        name = f"mp-{path.name.split('-')[2]}"
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        for _ in range(options.pairs):
            pair, share = rattled_pair(*small_cell(phonons, options.atoms, rng), teacher, rng)
            shares.append(share)
            for frame in pair if share < MOST_DIFFERENT else []:
                frame.info["group"] = name
                yield frame


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archives", type=Path, help="the folder phonon_db_tarred")
    parser.add_argument("teacher", type=Path, help="a Nequix model file")
    parser.add_argument("output", type=Path, help="an extended XYZ file, to be made")
    parser.add_argument("--leave-out", type=Path, nargs="+", default=[], help="test sets' files")
    parser.add_argument("--atoms", type=int, default=32, help="at most, in a cell")
    parser.add_argument("--pairs", type=int, default=2, help="of opposite rattles, for a crystal")
    parser.add_argument("--sample", type=int, help="only so many archives, in one fixed shuffle")
    options = parser.parse_args()
    paths = sorted(options.archives.glob("*.tar.lzma"))
    if not paths:
        parser.error(f"{options.archives} holds no .tar.lzma file")
    if options.output.exists():
        parser.error(f"{options.output} exists already")
    paths = [paths[i] for i in np.random.default_rng(0).permutation(len(paths))][: options.sample]

    warnings.filterwarnings("ignore", "primitive_matrix defaulted")
    shares: list[float] = []
    for frame in frames(paths, options, shares):
        ase.io.write(options.output, frame, format="extxyz", append=True)
    kept = sum(share < MOST_DIFFERENT for share in shares)
    print(f"{len(paths)} archives gave {len(shares)} pairs of frames, of which {kept} are kept.")
    if shares:
        median, high = np.quantile(shares, [0.5, 0.9])
        print(f"The teacher's odd forces differ by {median:.1%} (median), {high:.1%} (9 in 10).")


if __name__ == "__main__":
    main()
