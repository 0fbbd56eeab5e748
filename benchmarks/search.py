"""Does `eform search` find crystals that were taken out of its reference?

formulas  searches formulas whose ground state is a validation row of fold 0, of up to 24 atoms
systems   searches ternary systems without their ternary compounds, for the stable ones
known     screens crystals of the reference, as they are and disturbed: is any called new?
effort    times the command at efforts of 1 and 10, and kills and resumes it

The first two keep each case as it ends, and go on where they stopped. `--count 0` only prints
what is kept. `--part 1 2` and `--part 2 2` share the cases between two processes. `--tuning` takes
other cases, for choosing settings.
"""

import argparse
import filecmp
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import data_parser, fold_zero, measure_eform, perturbed
from kept import RESULTS, Kept
from pymatgen.analysis.structure_matcher import StructureMatcher

import eform
from eform.potential.domain import OUT_OF_DOMAIN
from eform.potential.model_source import ModelSource
from eform.relax.ase_optimizers import relax
from eform.screening.matching import as_structure
from eform.screening.short_list import CHECK
from eform.structure.record import Crystal, as_crystal
from eform.thermo.hull import Hull
from eform.thermo.references.record import system_name
from eform.thermo.references.sources import open_reference

SCALE, MAX_ATOMS = "mp2019", 24
FOUND, CLAIM = 0.01, 0.02  # eV/atom


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.source = options, ModelSource(options.model)
        _, self.split = fold_zero(options.data)
        model = self.source.predictor.model
        self.reference = open_reference(options.data, SCALE, None, "e_form", SCALE, model)
        self.keywords = {"model": options.model, "scale": SCALE, "workers": options.workers}

    def shuffled(self, rows: np.ndarray) -> np.ndarray:
        order = np.random.default_rng(0).permutation(rows)
        half = len(order) // 2
        return order[half:] if self.options.tuning else order[:half]

    def is_ground_state(self, row: int) -> bool:
        reference = self.reference
        rivals = reference.rows_like(reference.crystal(row))
        is_small = reference.sizes[row] <= MAX_ATOMS and reference.arity[row] > 1
        return is_small and row == min(rivals, key=reference.energies.__getitem__)

    def relaxed(self, crystal: Crystal) -> pd.Series:
        return eform.relax(crystal.to_atoms(), rattle=0.05, **self.keywords).iloc[0]

    def search(self, target: str, hidden: np.ndarray) -> tuple[pd.DataFrame, float]:
        """Its sound finds, and its CPU seconds, which are all of it if there is one worker."""
        reference, started = self.reference.without(hidden), time.process_time()
        table = eform.search(target, reference, effort=self.options.effort, **self.keywords)
        outside = table.note.map(lambda note: any(one in note for one in OUT_OF_DOMAIN))
        is_sound = table.e_form.notna() & table.converged & ~outside
        return table[is_sound], time.process_time() - started

    def kept(self, cases: dict[str, Any], run: Callable[[Any], Any]) -> pd.DataFrame:
        options = self.options
        name = f"{options.task}-{self.source.hash()[:8]}-effort_{options.effort:g}.jsonl"
        kept = Kept((options.tuning or RESULTS / "search") / name)
        first, parts = options.part
        for key in list(cases)[first - 1 : options.count : parts]:
            print(key, kept.get(key, lambda key=key: run(cases[key])), flush=True)
        return pd.DataFrame.from_dict(kept.results, orient="index")


@cache
def teacher(path: Path) -> Any:
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from labels.teacher import FastNequix

    return FastNequix(path)


def place_among(known: list[Crystal], table: pd.DataFrame) -> int | None:
    """The first place in the table, from 1, of a crystal that pymatgen's usual matcher accepts."""
    matcher, wanted = StructureMatcher(), [as_structure(crystal) for crystal in known]
    for place, atoms in enumerate(table.atoms, 1):
        if any(matcher.fit(as_structure(as_crystal(atoms)), one) for one in wanted):
            return place
    return None


def formulas(bench: Bench) -> None:
    reference, options = bench.reference, bench.options

    def run(row: int) -> dict[str, Any]:
        known, hidden = reference.crystal(row), np.zeros(len(reference.ids), dtype=bool)
        hidden[reference.rows_like(known)] = True
        try:
            table, seconds = bench.search(known.formula, hidden)
        except eform.InputError as error:  # a miss, which must not hold up the other cases
            return {"failed": str(error)}
        if table.empty:
            return {"failed": "no sound find"}
        best, relaxed = table.loc[table.e_form.idxmin()], bench.relaxed(known)
        found, ground = (
            relax(atoms, teacher(options.teacher), "full", CHECK).value
            for atoms in (best.atoms, known.to_atoms())
        )
        result = {
            "atoms": len(known),
            "above_relaxed": best.e_form - relaxed.e_form,
            "above_label": best.e_form - reference.energies[row],
            "by_teacher": found - ground,
            "std": best["std"],
            "selection_bias": best.selection_bias,
            "cpu_seconds": seconds,
        }
        place = place_among([known], table.sort_values("e_form")[:5])
        return {k: round(float(v), 4) for k, v in result.items()} | {
            "place": place,
            "origin": best.origin,
            "seen": bool(best.seen),
        }

    rows = filter(bench.is_ground_state, bench.shuffled(bench.split.validation)[:400])
    done = bench.kept({reference.crystal(row).formula: row for row in rows}, run)
    print(f"{len(done)} formulas, in a median of {done.cpu_seconds.median():.0f} CPU seconds")
    print(f"the ground state's structure is in the top five for {done.place.notna().sum()}")
    for name, above in (
        ("the model's energy of the ground state, relaxed", done.above_relaxed),
        ("the ground state's label", done.above_label),
    ):
        claims = done.by_teacher[above < -CLAIM]
        print(
            f"against {name}: {(above <= FOUND).sum()} end within {1000 * FOUND:.0f} meV/atom or "
            f"lower; {len(claims)} claim to be {1000 * CLAIM:.0f} below, of which the teacher puts "
            f"{(claims < -0.001).sum()} over 1 below, and {(claims < -CLAIM).sum()} as far"
        )
    print(f"by the teacher, {(done.by_teacher <= FOUND).sum()} end that near, or lower")
    error = done.by_teacher - done.above_label
    inside = (error - done.selection_bias).abs() <= 1.645 * done["std"]
    print(
        f"the best find is too low by a mean of {1000 * error.mean():.1f} meV/atom (median "
        f"{1000 * error.median():.1f}), by the teacher; selection_bias allows "
        f"{1000 * done.selection_bias.mean():.1f}, and the 90% interval then holds {inside.sum()}"
    )


def systems(bench: Bench) -> None:
    reference, hull = bench.reference, Hull(bench.reference)

    def is_stable(row: int) -> bool:
        crystal, energy = reference.crystal(row), reference.energies[row]
        return bench.is_ground_state(row) and hull.stability(crystal, energy).distance < 1e-6

    def run(system: tuple[int, ...]) -> dict[str, Any]:
        hidden = reference.within([system]) & (reference.arity == 3)
        table, seconds = bench.search(system_name(system), hidden)
        stable = {}
        for known in map(reference.crystal, filter(is_stable, np.flatnonzero(hidden))):
            own = table[table.formula == known.formula]
            above = (
                round(float(own.e_form.min() - bench.relaxed(known).e_form), 4)
                if len(own)
                else None
            )
            listed = bool(own.short_list.notna().any())
            stable[known.formula] = [above, place_among([known], own), listed]
        return {"stable": stable, "cpu_seconds": round(seconds)}

    cases: dict[str, tuple[int, ...]] = {}
    for row in bench.shuffled(bench.split.validation):
        if len(cases) < bench.options.count and reference.arity[row] == 3 and is_stable(row):
            system = tuple(np.flatnonzero(reference.counts[row]).tolist())
            cases[system_name(system)] = system
    done = bench.kept(cases, run)
    stable = [one for system in done.stable for one in system.values()]
    found = sum(above is not None and above <= FOUND for above, _, _ in stable)
    print(
        f"{len(done)} systems, in a median of {done.cpu_seconds.median():.0f} CPU seconds, have "
        f"{len(stable)} stable ternary compounds of up to {MAX_ATOMS} atoms. {found} are found "
        f"within {1000 * FOUND:.0f} meV/atom or lower, {sum(bool(one[1]) for one in stable)} in "
        f"their own structure, and {sum(one[2] for one in stable)} have their formula short-listed"
    )


def known(bench: Bench) -> None:
    reference, rng = bench.reference, np.random.default_rng(0)
    rows = bench.shuffled(bench.split.validation)[: bench.options.count]
    exact = [reference.crystal(row).to_atoms() for row in rows]
    disturbed = [perturbed(atoms, rng.choice([0.96, 1.04]), 0.05, rng) for atoms in exact]
    energies = eform.predict(exact, bench.options.model, SCALE).e_form
    # The last no longer start as the reference has them, so only their ends can be recognised.
    relaxed = eform.relax(disturbed, rattle=0.05, **bench.keywords).atoms.dropna().to_dict()
    for name, starts in (
        ("as they are", exact),
        ("scaled by 4% and rattled by 0.05 Å", disturbed),
        ("the same, but relaxed beforehand", relaxed),
    ):
        table = eform.screen(starts, reference, relax=True, **bench.keywords)
        table = table.dropna(subset="e_form")
        falls = energies[table.source.astype(int)].to_numpy() - table.e_form
        counts = Counter(zip(falls < CLAIM, table.known, strict=True))
        print(
            f"{len(table)} crystals of the reference, {name}: {counts[True, False]} are called new "
            f"among the {(falls < CLAIM).sum()} that fall by under {1000 * CLAIM:.0f} meV/atom, "
            f"and {counts[False, False]} among the others"
        )


def effort(bench: Bench) -> None:
    options = bench.options
    shared = ["search", options.target, f"--workers={options.workers}"]
    shared += [f"--reference={options.data}", f"--reference-scale={SCALE}"] if options.data else []
    shared += [f"--model={options.model}"] if options.model else []
    with tempfile.TemporaryDirectory() as name:
        for times in (1, 10):
            arguments = [*shared, f"--effort={times * options.effort}", f"--output={name}/{times}"]
            seconds, memory = measure_eform(*arguments, stdout=subprocess.DEVNULL)
            print(
                f"effort {times * options.effort:g}: {seconds:.0f} s, {memory:.2f} GB", flush=True
            )
        arguments = [*shared, f"--effort={options.effort}", f"--output={name}/killed"]
        process = subprocess.Popen([sys.executable, "-m", "eform", *arguments])
        half = len([*Path(name, "1").glob(".progress/shard-*")]) // 2
        while process.poll() is None and len([*Path(name).glob("killed/.progress/shard-*")]) < half:
            time.sleep(0.1)
        process.kill()
        process.wait()
        measure_eform(*arguments, stdout=subprocess.DEVNULL)
        same = filecmp.cmp(f"{name}/1/screen.csv", f"{name}/killed/screen.csv", shallow=False)
        print(f"killed half-way, it resumes to {'the same' if same else 'ANOTHER'} table")


TASKS = {
    "formulas": (formulas, 100),
    "systems": (systems, 10),
    "known": (known, 150),
    "effort": (effort, 1),
}


def main() -> None:
    parser = data_parser(__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--model")
    parser.add_argument("--count", type=int, help="of cases")
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--part", type=int, nargs=2, default=[1, 1], metavar=("I", "OF"))
    parser.add_argument("--teacher", type=Path, help="Nequix's .nqx file, for `formulas`")
    parser.add_argument("--target", default="BaZrS3", help="for `effort`")
    parser.add_argument("--tuning", type=Path, metavar="FOLDER", help="keeps its results there")
    options = parser.parse_args()
    task, count = TASKS[options.task]
    options.count = count if options.count is None else options.count
    if options.task == "formulas" and options.count and not options.teacher:
        parser.error("formulas needs --teacher")
    warnings.simplefilter("ignore", UserWarning)  # the notes of single structures
    task(Bench(options))


if __name__ == "__main__":
    main()
