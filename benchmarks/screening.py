"""Screen perturbed fold-0 test rows against the hull of that fold's other rows.

Some DFT structures are saddles, from which a right relaxation falls. So the rows that are minima
(see minima.py) are also scored alone. A relaxation that fails counts as its unrelaxed start.
"""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec

import numpy as np
import relaxation_recovery
from ase import Atoms
from common import data_parser, fold_zero, perturbed
from minima import is_kept, is_minimum, reference_fall
from relaxation_recovery import Case

from eform.data.table import CrystalTable
from eform.potential.model_source import ModelSource
from eform.relax.options import RelaxOptions
from eform.screening.job import open_job
from eform.screening.row import Row
from eform.screening.settings import RATTLE, ScreenSettings
from eform.structure.record import as_crystal
from eform.thermo.hull import Hull
from eform.thermo.references.record import Reference

THRESHOLDS = (0.0, 0.05)  # eV/atom; a row at or below one counts as stable


def draw(table: CrystalTable, rows: Iterable[int]) -> Iterator[Case]:
    """A row's noise is its own, so SevenNet-0's kept verdicts serve any sample."""
    for row in rows:
        rng, exact = np.random.default_rng(row), table.crystal(row).to_atoms()
        yield Case(exact, perturbed(exact, rng.choice([0.96, 1.04]), 0.05, rng), table.labels[row])


def find_minima(cases: Iterable[Case], count: int, kept_only: bool) -> list[Case]:
    minima: list[Case] = []
    judged = 0
    for case in cases:
        if len(minima) == count:
            break
        if not kept_only or is_kept(case.exact, case.start):
            judged += 1
            if is_minimum(reference_fall(case.exact, case.start)):
                minima.append(case)
    print(f"{len(minima)} minima among the {judged} rows that SevenNet-0 judged", flush=True)
    return minima


def distances(
    structures: Sequence[Atoms], source: ModelSource, hull: Hull, relax: RelaxOptions | None
) -> np.ndarray:
    """As `eform screen` finds them; NaN for a refusal."""
    with open_job(source, ScreenSettings(scale="mp2019", relax=relax)) as job:
        rows = job.evaluate(structures, relax, "Screening")
    found = np.full(len(structures), np.nan)
    for index, row in enumerate(rows):
        if isinstance(row, Row):
            found[index] = hull.stability(row.crystal, row.e_form).distance
    return found


def score(cases: Sequence[Case], source: ModelSource, hull: Hull, relax: RelaxOptions) -> None:
    exact, starts, _ = zip(*cases, strict=True)
    true = np.array([hull.stability(as_crystal(c.exact), c.label).distance for c in cases])
    print("truly stable:", *(f"{(true <= t).mean():.1%} at {t:g}" for t in THRESHOLDS))
    print("| start | hull distance MAE, meV/atom | precision, recall at 0 | at 0.05 | failed |")
    unrelaxed = distances(starts, source, hull, None)
    for name, found in (
        ("DFT geometry", distances(exact, source, hull, None)),
        ("perturbed", unrelaxed),
        ("perturbed, then relaxed", distances(starts, source, hull, relax)),
    ):
        predicted = np.where(failed := np.isnan(found), unrelaxed, found)
        cells = [name, f"{1000 * np.nanmean(np.abs(predicted - true)):.1f}"]
        for threshold in THRESHOLDS:
            chosen, stable = predicted <= threshold, true <= threshold
            shares = (stable[chosen], chosen[stable])
            cells.append(", ".join(f"{s.mean():.3f}" if len(s) else "none" for s in shares))
        print("|", " | ".join(cells), f"| {failed.sum()} |", flush=True)


def arguments() -> argparse.Namespace:
    parser = data_parser(__doc__)
    parser.add_argument("--model")
    parser.add_argument("--rows", type=int, default=2000, help="drawn from all rows")
    parser.add_argument("--minima", type=int, default=500)
    parser.add_argument("--max-atoms", type=int, help="of the minima; SevenNet-0 is slow")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--rattle", type=float, default=RATTLE)
    parser.add_argument(
        "--validation",
        action="store_true",
        help="takes the 200 compounds of `relaxation_recovery.py --seed 1`, with their verdicts",
    )
    parser.add_argument("--kept-only", action="store_true", help="runs no SevenNet-0")
    parser.add_argument("--reference-only", action="store_true", help="runs only SevenNet-0")
    return parser.parse_args()


def main() -> None:
    options = arguments()
    data, split = fold_zero(options.data)
    table, known = data.table, np.concatenate([split.train, split.validation])
    largest = options.max_atoms or np.inf
    if options.validation:
        known, (_, every) = split.train, next(relaxation_recovery.draw(table, split, 200, seed=1))
        small: Iterable[Case] = (case for case in every if len(case.exact) <= largest)
    else:
        order = np.random.default_rng(0).permutation(split.test)
        every = list(draw(table, order[: options.rows]))
        small = draw(table, order[table.sizes[order] <= largest])
    minima = find_minima(small, options.minima, options.kept_only or not find_spec("sevenn"))
    if options.reference_only:
        return
    hull, source = (
        Hull(Reference.of_table(table, known, scale="mp2019")),
        ModelSource(options.model),
    )
    relax = RelaxOptions(steps=options.steps, rattle=options.rattle)
    limit = f" of up to {options.max_atoms} atoms" if options.max_atoms else ""
    for name, cases in ((f"minima{limit}", minima), ("rows of any kind", every[: options.rows])):
        if cases:
            print(f"\n{len(cases)} {name}")
            score(cases, source, hull, relax)


if __name__ == "__main__":
    main()
