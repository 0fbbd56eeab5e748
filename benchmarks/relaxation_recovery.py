"""Do perturbed crystals relax back to their DFT volume and energy, within 60 steps?

Some DFT structures are saddles. SevenNet-0 tells which (see minima.py): minima are scored against
their labels, and the others against its fall. A relaxation that fails counts as its unrelaxed start
in an MAE, and as infinitely wrong in a median.
"""

import argparse
from collections.abc import Iterator
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from ase import Atoms
from calculators import calculator
from common import data_parser, fold_zero, perturbed
from minima import TOLERANCE, is_kept, is_minimum, reference_fall, reference_note

import eform
from eform.data.folds import Split
from eform.data.table import CrystalTable
from eform.relax.batches import relax_all
from eform.relax.options import OPTIMIZER_NAMES, PRECONDITIONED, RelaxOptions

STEPS, LOST = 60, 0.25
SCALE = "mp2019"  # of the labels


class Case(NamedTuple):
    exact: Atoms
    start: Atoms
    label: float


def draw(
    table: CrystalTable, split: Split, count: int, seed: int
) -> Iterator[tuple[str, list[Case]]]:
    rng = np.random.default_rng(seed)

    def elemental(rows: np.ndarray) -> np.ndarray:
        return np.count_nonzero(table.compositions(rows), axis=1) == 1

    def cases(rows: np.ndarray, scales: np.ndarray) -> list[Case]:
        exact = [table.crystal(row).to_atoms() for row in rows]
        return [
            Case(atoms, perturbed(atoms, scale, 0.05, rng), label)
            for atoms, scale, label in zip(exact, scales, table.labels[rows], strict=True)
        ]

    rows = rng.permutation(split.validation[~elemental(split.validation)])[:count]
    yield "validation compounds", cases(rows, rng.choice([0.96, 1.04], len(rows)))
    # There are few elemental validation rows, so each starts from both sides.
    for name, pool in (("validation", split.validation), ("training", split.train)):
        rows = np.repeat(rng.permutation(pool[elemental(pool)])[: count // 2], 2)
        yield f"{name} elements", cases(rows, np.resize(np.cbrt([0.85, 1.15]), len(rows)))


def is_lower(end: Atoms, exact: Atoms) -> bool:
    low, high = (calculator("SevenNet-0").get_potential_energy(one.copy()) for one in (end, exact))
    return (high - low) / len(exact) > TOLERANCE


def recover(
    predictor: eform.Predictor, cases: list[Case], optimizer: str, check_falls: bool
) -> None:
    exact, starts, labels = zip(*cases, strict=True)
    falls = [reference_fall(case.exact, case.start) for case in cases]
    minimum = np.array([is_minimum(fall) for fall in falls])
    before, after = (predictor.predict(one, SCALE) for one in (exact, starts))
    volume, converged = np.full(len(cases), np.inf), np.zeros(len(cases), dtype=bool)
    ends = list(starts)
    for index, end in relax_all(
        predictor, starts, RelaxOptions(steps=STEPS, optimizer=optimizer), SCALE
    ):
        if not isinstance(end, eform.InputError):
            after[index], converged[index] = end.value, end.converged
            ends[index] = end.atoms
            volume[index] = abs(end.atoms.get_volume() / exact[index].get_volume() - 1)
    failed = np.isinf(volume)
    if minimum.any():
        errors = [1000 * (energies - labels)[minimum] for energies in (before, after)]
        first, last = (np.abs(error).mean() for error in errors)
        print(
            f"  {minimum.sum()} minima: MAE {first:.1f} meV/atom at the DFT geometry, {last:.1f} "
            f"after relaxing ({last - first:+.1f}; mean error {errors[1].mean():+.1f}), "
            f"converged {converged[minimum].mean():.0%}, failed {failed[minimum].sum()}, "
            f"median volume error {np.median(volume[minimum]):.2%}, "
            f"over {LOST:.0%} off {(volume[minimum] > LOST).mean():.1%}"
        )
        if check_falls:
            real = minimum & (before - after > TOLERANCE)
            real[real] = [is_lower(ends[row], exact[row]) for row in np.flatnonzero(real)]
            first, last = (np.abs(error[~real[minimum]]).mean() for error in errors)
            names = " ".join(exact[row].get_chemical_formula() for row in np.flatnonzero(real))
            print(
                f"  SevenNet-0 too puts {real.sum()} of those ends over {1000 * TOLERANCE:.0f} "
                f"meV/atom below the DFT geometry ({names}); the rest: {first:.1f}, then {last:.1f}"
            )
    if (other := ~minimum).any():
        reference = np.array(falls, dtype=float)[other]
        gaps = np.where(failed[other], np.inf, np.abs((before - after)[other] - reference))
        print(
            f"  {other.sum()} others: the fall is off SevenNet-0's by a median of "
            f"{1000 * np.median(gaps):.1f} meV/atom (its median fall is "
            f"{1000 * np.median(reference):.0f}), converged {converged[other].mean():.0%}, "
            f"failed {failed[other].sum()}"
        )
    if None in falls:
        print(f"  SevenNet-0 ran away on {falls.count(None)} rows, which count as minima")


def arguments() -> argparse.Namespace:
    parser = data_parser(__doc__)
    parser.add_argument("--model")
    parser.add_argument("--seed", type=int, default=0, help="picks the rows and the noise")
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--max-atoms", type=int, help="leaves out the larger of those rows")
    parser.add_argument("--optimizer", choices=OPTIMIZER_NAMES, default=PRECONDITIONED)
    parser.add_argument("--compounds-only", action="store_true")
    parser.add_argument("--reference-only", action="store_true", help="runs only SevenNet-0")
    parser.add_argument(
        "--check-falls", action="store_true", help="asks SevenNet-0 whether minima's falls are real"
    )
    options = parser.parse_args()
    if (options.check_falls or options.reference_only) and not find_spec("sevenn"):
        parser.error("--check-falls and --reference-only need the sevennet extra")
    return options


def main() -> None:
    options = arguments()
    data, split = fold_zero(options.data)
    predictor = None if options.reference_only else eform.load(options.model)
    for name, drawn in draw(data.table, split, options.rows, options.seed):
        cases = [case for case in drawn if len(case.exact) <= (options.max_atoms or np.inf)]
        cases.sort(key=lambda case: len(case.exact))
        missing = [case for case in cases if not is_kept(case.exact, case.start)]
        if missing and not find_spec("sevenn"):
            print(f"{name}: {len(missing)} starts are left out, as they need the sevennet extra")
            cases, missing = [case for case in cases if is_kept(case.exact, case.start)], []
        print(
            f"{name}: {len(cases)} of {len(drawn)} starts, optimiser {options.optimizer}; "
            f"SevenNet-0 has {len(missing)} left to relax",
            flush=True,
        )
        for case in missing:
            reference_fall(case.exact, case.start)
        if predictor and cases:
            recover(predictor, cases, options.optimizer, options.check_falls)
        if options.compounds_only:
            break
    if note := reference_note():
        print(f"SevenNet-0: {note}")


if __name__ == "__main__":
    main()
