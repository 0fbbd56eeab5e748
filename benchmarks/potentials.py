"""A model beside CHGNet and SevenNet-0, against DFT: forces, moduli, phonons, new crystals, heat.

--dft is a folder of hot, near_minima, moduli, heat_capacity and wbm, each .extxyz.gz. A sample is
the start of one fixed shuffle. The peers are slow, so their results are read from
benchmarks/results, unless --compute-peers adds to them; where they cover only part of a sample,
that part is shown too. A failure is infinitely wrong in a median.
"""

import argparse
import logging
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import combinations_with_replacement, takewhile
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
import pooch
import properties
from ase import Atoms
from calculators import PEERS, calculator
from common import data_parser, fold_zero
from kept import RESULTS, Kept

from eform.errors import one_line
from eform.labelling.recipe import geometry_hash
from eform.potential.file import find_model
from eform.storage import cache_root
from eform.structure.record import as_crystal

ALL = 10**6
SAMPLES = {
    "hot": ALL,
    "near_minima": ALL,
    "wbm": ALL,
    "wbm_relaxed": 100,
    "moduli": 100,
    "heat_capacity": 100,
    "dimers": ALL,
    "dynamics": 20,
    "test_rows": ALL,
    "speed": 30,
}
FILES = {"wbm_relaxed": "wbm", "dynamics": "near_minima", "speed": "near_minima"}
MAX_ATOMS = {"heat_capacity": 20, "dynamics": 32}
NOBLE_GASES = [2, 10, 18, 36, 54]
ELEMENTS = [z for z in [*range(1, 84), *range(89, 95)] if z not in NOBLE_GASES]
WARM_UP = 3


def sample(check: str, options: argparse.Namespace) -> list[Atoms]:
    size, shuffle = getattr(options, check), np.random.default_rng(0).permutation
    if check == "test_rows":
        data, split = fold_zero(options.data)
        rows = shuffle(split.test)[:size]
        crystals = [data.table.crystal(row).to_atoms() for row in rows]
        for atoms, label in zip(crystals, data.table.labels[rows], strict=True):
            atoms.info["e_form"] = label
        return crystals
    if check == "dimers":
        crystals = [Atoms(pair) for pair in combinations_with_replacement(ELEMENTS, 2)]
    else:
        crystals = ase.io.read(options.dft / f"{FILES.get(check, check)}.extxyz.gz", ":")
    crystals = [crystals[index] for index in shuffle(len(crystals))]
    if check == "dimers" and options.noble_gases:  # last, so that the peers' kept results still fit
        pairs = combinations_with_replacement(NOBLE_GASES + ELEMENTS, 2)
        crystals += [Atoms(pair) for pair in pairs if pair[0] in NOBLE_GASES]
    if check in ("dynamics", "speed"):
        crystals = [atoms for atoms in crystals if np.isin(atoms.numbers, ELEMENTS).all()]
    return [atoms for atoms in crystals if len(atoms) <= MAX_ATOMS.get(check, ALL)][:size]


def method(check: str, options: argparse.Namespace) -> partial[Any]:
    return {
        "moduli": partial(properties.moduli, relax_ions=options.relax_ions),
        "heat_capacity": partial(properties.heat_capacity, supercell_length=options.supercell),
        "wbm": partial(properties.formation_energy, scale="mp2020"),
        "wbm_relaxed": partial(properties.formation_energy, scale="mp2020", seed=0),
        "test_rows": partial(properties.formation_energy, scale="mp2019"),
        "dynamics": partial(properties.closest_approach, picoseconds=options.picoseconds),
        "dimers": partial(properties.dimer_repels),
    }.get(check, partial(properties.force_error))


def results(name: str, check: str, crystals: list[Atoms], options: argparse.Namespace) -> list[Any]:
    """Each crystal's result, or None where the potential failed. A peer's list may end early."""
    if check == "test_rows" and name not in PEERS:
        return calculator(name).predictor.predict(crystals, "mp2019").tolist()
    if name in PEERS:
        folder = RESULTS / name
    else:  # a model's results are cheap, and go stale with the code
        folder = cache_root() / "benchmarks" / pooch.file_hash(str(find_model(name)))[:16]
    measure = method(check, options)
    settings = "".join(f"-{key}_{value}" for key, value in measure.keywords.items())
    kept = Kept(folder / f"{check}{settings}.jsonl")
    if kept.note:
        options.notes.add(f"{name}: {kept.note}")
    if name in PEERS and not options.compute_peers:
        crystals = list(takewhile(lambda atoms: key_of(atoms) in kept.results, crystals))
    return [kept.get(key_of(atoms), partial(attempt, measure, atoms, name)) for atoms in crystals]


def key_of(atoms: Atoms) -> str:
    formula = atoms.get_chemical_formula()
    return f"{formula} {geometry_hash(as_crystal(atoms)):08x}" if atoms.pbc.any() else formula


def attempt(measure: Callable[[Atoms, Any], Any], atoms: Atoms, name: str) -> Any:
    potential = calculator(name)
    try:
        result = np.array(measure(atoms, potential), dtype=float)
    except (ValueError, ArithmeticError, RuntimeError, KeyError) as error:
        print(f"{name} on {atoms.get_chemical_formula()}: {one_line(error)}", file=sys.stderr)
        return None
    return result.round(5).tolist() if np.isfinite(result).all() else None


def describe(check: str, crystals: list[Atoms], found: list[Any]) -> str:
    failure = [np.inf] * 2 if check == "moduli" else np.inf
    values = np.array([failure if value is None else value for value in found])
    done = np.array([value is not None for value in found])

    def errors(key: str, predicted: np.ndarray, unit: str) -> str:
        true = np.array([atoms.info[key] for atoms in crystals])
        error = np.abs(predicted - true)
        return f"{np.median(error / np.abs(true)):.2%} ({np.median(error):.2f} {unit})"

    if check == "moduli":
        bulk, shear = errors("bulk", values[:, 0], "GPa"), errors("shear", values[:, 1], "GPa")
        return f"median error: bulk {bulk}, shear {shear}"
    if check == "heat_capacity":
        return f"median error {errors('heat_capacity', values, 'J/K/mol')}"
    if check in ("wbm", "wbm_relaxed", "test_rows"):
        key = "e_form" if check == "test_rows" else "e_form_mp2020"
        error = 1000 * np.abs(values - [atoms.info[key] for atoms in crystals])
        return f"MAE {error[done].mean():.2f} meV/atom, median {np.median(error):.1f}"
    if check in ("dynamics", "dimers"):
        sound = done & (values >= properties.COLLAPSED if check == "dynamics" else values == 1)
        names = [a.get_chemical_formula() for a, ok in zip(crystals, sound, strict=True) if not ok]
        verb = "collapsed" if check == "dynamics" else "attract"
        return f"{len(names)} {verb} or failed {' '.join(names[:8])}".strip()
    sizes = np.array([len(atoms) for atoms in crystals])
    mean = values[done] @ sizes[done] / sizes[done].sum()
    return f"force MAE {mean:.4f} eV/Å, median over cells {np.median(values):.4f}"


def compare(check: str, crystals: list[Atoms], options: argparse.Namespace) -> None:
    found = {name: results(name, check, crystals, options) for name in options.potentials}
    for size in sorted({len(each) for each in found.values() if each}, reverse=True):
        for name, each in found.items():
            if len(each) >= size:
                result = describe(check, crystals[:size], each[:size])
                print_row(check, size, name, result, each[:size].count(None))
    for name in (name for name, each in found.items() if not each):
        print_row(check, 0, name, "not computed", 0)


def compare_speed(crystals: list[Atoms], names: list[str]) -> None:
    """Energy, forces and stress, one cell to a call. Nothing is kept."""

    def seconds(name: str, cells: list[Atoms]) -> float:
        potential, started = calculator(name), time.perf_counter()
        for atoms in map(Atoms.copy, cells):
            atoms.calc = potential
            atoms.get_forces(), atoms.get_stress(), atoms.get_potential_energy()
        return time.perf_counter() - started

    times = {}
    for name in names:
        seconds(name, [atoms * (1, 1, 2) for atoms in crystals[:WARM_UP]])
        times[name] = seconds(name, crystals)
    for name, taken in times.items():
        ratio = f", {times['CHGNet'] / taken:.1f} times CHGNet" if "CHGNet" in times else ""
        rate = f"{sum(map(len, crystals)) / taken:,.0f} atoms/s{ratio}"
        print_row("speed", len(crystals), name, rate, 0)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--dft", type=Path, required=True)
    parser.add_argument("--potentials", nargs="+", default=["universal", *PEERS], help="or models")
    parser.add_argument("--checks", nargs="+", choices=list(SAMPLES), default=list(SAMPLES))
    parser.add_argument("--compute-peers", action="store_true", help="takes hours in full")
    parser.add_argument("--noble-gases", action="store_true", help="their dimers too")
    for check, size in SAMPLES.items():
        parser.add_argument(f"--{check.replace('_', '-')}", type=int, default=size, metavar="N")
    parser.add_argument("--supercell", type=float, default=12.0, help="for phonons, in Å")
    parser.add_argument("--picoseconds", type=float, default=10.0)
    parser.add_argument("--relax-ions", action="store_true", help="in strained cells, for moduli")
    options = parser.parse_args(namespace=argparse.Namespace(notes=set()))
    warnings.simplefilter("ignore")
    logging.getLogger("matcalc").setLevel(logging.ERROR)
    print_row("check", "crystals", "potential", "result", "failed, and left out of an MAE")
    for check in options.checks:
        if check == "speed":
            compare_speed(sample(check, options), options.potentials)
        else:
            compare(check, sample(check, options), options)
    print(*sorted(options.notes), sep="\n")


if __name__ == "__main__":
    main()
