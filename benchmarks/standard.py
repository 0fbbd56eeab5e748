"""Standard properties against PBE, in one table, for any ASE calculators.

--dft is a folder of vacancies, conductivity and pressure, each .extxyz.gz. A potential is an eform
model, a peer, a Nequix file (.nqx), or `module:function` for a function that returns a calculator.
Results are kept in benchmarks/results/standard as they finish, and are read from there next time:
a model's by its file's hash, and others' by name. ✗ marks a missed goal. A crystal that fails is
infinitely wrong in a median, and wrong by 2 in a symmetric relative error.
"""

import argparse
import pkgutil
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import ase.io
import elements
import numpy as np
import pooch
import properties
import textbook
from ase import Atoms
from calculators import PEERS, calculator
from kept import RESULTS, Kept

from eform.errors import one_line
from eform.potential.file import find_model

Rows = Iterator[tuple[str, str, str]]  # what is measured, PBE's value or the goal, and the result


class Potential:
    def __init__(self, name: str, results: Path) -> None:
        self.name, self.is_teacher = name, name.endswith(".nqx")
        if name in PEERS or (":" in name and not Path(name).exists()):
            self.title, self.folder = name, results / name.replace(":", "-")
        else:
            path = Path(name) if self.is_teacher else find_model(name)
            self.title = Path(name).stem
            self.folder = results / f"{self.title}-{pooch.file_hash(str(path))[:8]}"

    @cached_property
    def calculator(self) -> Any:
        if self.is_teacher:
            sys.path.append(str(Path(__file__).parents[1]))
            return pkgutil.resolve_name("labels.teacher:FastNequix")(self.name)
        if ":" in self.name and not Path(self.name).exists():
            return pkgutil.resolve_name(self.name)()
        return calculator(self.name)

    def run(self, check: str, jobs: dict[str, Callable[[Any], Any]], size: int = 1) -> np.ndarray:
        """[size, jobs]: each job's numbers, which are infinite where it failed."""
        kept = Kept(self.folder / f"{check}.jsonl")
        found = [kept.get(key, partial(self.attempt, key, job)) for key, job in jobs.items()]
        return np.array([numbers or [np.inf] * size for numbers in found]).T

    def measure(
        self, check: str, method: Callable[..., Any], crystals: dict[str, Atoms], size: int = 1
    ) -> np.ndarray:
        return self.run(check, {key: partial(method, a) for key, a in crystals.items()}, size)

    def attempt(self, key: str, job: Callable[[Any], Any]) -> list[float] | None:
        potential = self.calculator  # a fault in loading it is no result to keep
        try:
            numbers = np.array(job(potential), float, ndmin=1)
        except (ValueError, ArithmeticError, RuntimeError, KeyError) as error:
            print(f"{self.title} on {key}: {one_line(error)}", file=sys.stderr)
            return None
        return numbers.round(5).tolist() if np.isfinite(numbers).all() else None


def volumes(potential: Potential, options: argparse.Namespace) -> Rows:
    crystals = elements.ground_states()
    _, found = potential.measure("volumes", properties.energy_and_volume, crystals, 2)
    errors = found / [atoms.get_volume() / len(atoms) for atoms in crystals.values()] - 1
    wrong = [
        f"{symbol} {shown(error, '+.0%')}"
        for symbol, error in zip(crystals, errors, strict=True)
        if abs(error) > 0.1
    ]
    yield f"volumes of {len(crystals)} elements: median error", "", f"{np.median(abs(errors)):.1%}"
    yield "those off by over 10%", "none", listed(wrong)


def lattices(potential: Potential, options: argparse.Namespace) -> Rows:
    crystals = elements.metal_lattices()
    energies, _ = potential.measure("lattices", properties.energy_and_volume, crystals, 2)
    metals: dict[str, dict[str, float]] = {}
    for key, energy in zip(crystals, energies, strict=True):
        metals.setdefault(key.split()[0], {})[key] = energy
    wrong = []
    for found in metals.values():
        wrong += [f"{key} failed" for key, energy in found.items() if np.isinf(energy)]
        best = min(found, key=found.__getitem__)
        if np.isfinite(found[best]) and (above := crystals[best].info["above"]) > 10:
            wrong.append(f"{best} {above:.0f}")
    title = f"of {len(metals)} metals, those that prefer a lattice over 10 meV/atom too high"
    yield title, "none", listed(wrong)


def vacancies(potential: Potential, options: argparse.Namespace) -> Rows:
    crystals = read(options.dft, "vacancies")
    (found,) = potential.measure("vacancies", properties.fcc_vacancy, crystals)
    error = np.median(np.abs(found - [atoms.info["vacancy"] for atoms in crystals.values()]))
    title = f"vacancies in {len(crystals)} fcc crystals: median error, eV"
    yield title, "0.11", judged(f"{error:.2f}{failures(found)}", error <= 0.11)


def conductivity(potential: Potential, options: argparse.Namespace) -> Rows:
    cubic = [
        (k, a) for k, a in read(options.dft, "conductivity").items() if a.info["symm.no"] > 194
    ]
    order = np.random.default_rng(0).permutation(len(cubic))[: options.conductivity]
    crystals = dict(cubic[index] for index in order)
    method = partial(properties.thermal_conductivity, mesh=options.mesh)
    (found,) = potential.measure(f"conductivity-mesh_{options.mesh}", method, crystals)
    true = np.array([atoms.info["kappa"] for atoms in crystals.values()])
    error = np.where(np.isfinite(found), 2 * np.abs(found - true) / (found + true), 2).mean()
    title = f"thermal conductivity of {len(crystals)} cubic crystals: mean symmetric relative error"
    yield title, "0.30", judged(f"{error:.2f}{failures(found)}", error <= 0.3)
    yield "those that come out too low", "", str((found < true).sum())


def pressure(potential: Potential, options: argparse.Namespace) -> Rows:
    crystals = read(options.dft, "pressure")
    (errors,) = potential.measure("pressure", properties.pressure_error, crystals)
    applied = np.array([atoms.info["pressure"] for atoms in crystals.values()])
    for value in np.unique(applied):
        part = errors[applied == value]
        title = f"pressure in {len(part)} crystals at {value} GPa: median error, GPa"
        yield title, "", f"{np.median(np.abs(part)):.2f}{failures(part)}"


def cases(potential: Potential, options: argparse.Namespace) -> Rows:
    computed = textbook.computed_references()
    (found,) = potential.run("textbook", {name: c.measure for name, c in textbook.CASES.items()})
    for (name, case), value in zip(textbook.CASES.items(), found, strict=True):
        if case.recalled is None:
            goal, is_met = "over 0", 0 < value < np.inf
        else:
            true = computed.get(name, case.recalled)
            goal = f"{true:.2f}" if name in computed else f"≈ {true:g}"
            goal, is_met = f"{goal} ± {case.tolerance:g}", abs(value - true) <= case.tolerance
        yield name, goal, judged(shown(value, ".2f"), is_met)


def read(folder: Path, name: str) -> dict[str, Atoms]:
    """A file's crystals, keyed by place and formula."""
    crystals = ase.io.read(folder / f"{name}.extxyz.gz", ":")
    return {f"{n} {a.get_chemical_formula(empirical=True)}": a for n, a in enumerate(crystals)}


def shown(value: float, style: str) -> str:
    return format(value, style) if np.isfinite(value) else "failed"


def judged(text: str, is_met: bool) -> str:
    return text if is_met else f"{text} ✗"


def listed(wrong: list[str]) -> str:
    return judged(", ".join(wrong) or "none", not wrong)


def failures(values: np.ndarray) -> str:
    return f" ({count} failed)" if (count := np.isinf(values).sum()) else ""


CHECKS = {
    "volumes": volumes,
    "lattices": lattices,
    "vacancies": vacancies,
    "conductivity": conductivity,
    "pressure": pressure,
    "textbook": cases,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dft", type=Path, required=True)
    parser.add_argument("--potentials", nargs="+", default=["universal"])
    parser.add_argument("--checks", nargs="+", choices=list(CHECKS), default=list(CHECKS))
    parser.add_argument("--conductivity", type=int, metavar="N", help="only so many crystals")
    parser.add_argument("--mesh", type=int, default=11, help="q-points on each axis (DFT had 19)")
    parser.add_argument("--results", type=Path, default=RESULTS / "standard")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    potentials = [Potential(name, options.results) for name in options.potentials]

    print("| | PBE, or the goal |", " | ".join(potential.title for potential in potentials), "|")
    print("|---" * (2 + len(potentials)) + "|")
    for check in options.checks:
        columns = [list(CHECKS[check](potential, options)) for potential in potentials]
        for row in zip(*columns, strict=True):
            print("|", " | ".join([*row[0][:2], *(cell[2] for cell in row)]), "|", flush=True)
    if "textbook" in options.checks:
        print("\n≈: recalled from the literature, and approximate. The others are from GPAW.")


if __name__ == "__main__":
    main()
