"""`eform screen --relax` on a folder of CIFs, beside CHGNet through ASE. Needs `chgnet`.

The candidates are the data's rows of up to 20 atoms, each with one element swapped for another of
its group. eform is timed as a whole command. CHGNet only relaxes a sample, from the same starts,
with a process on each core, and its loading is not counted. Then a screen is killed halfway.
"""

import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from ase import Atoms
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from common import data_parser, fold_zero
from pymatgen.core import Element

from eform.data.table import CrystalTable
from eform.jobs.pool import core_count, ordered_map
from eform.relax.constraints import starting_point
from eform.relax.options import RelaxOptions
from eform.screening.settings import RATTLE

MAX_ATOMS = 20


def substituted(table: CrystalTable, count: int) -> list[Atoms]:
    rng = np.random.default_rng(0)
    groups = {int(z): Element.from_Z(int(z)).group for z in np.unique(table.numbers)}
    candidates = []
    for row in rng.choice(np.flatnonzero(table.sizes <= MAX_ATOMS), count, replace=False):
        candidates.append(atoms := table.crystal(row).to_atoms())
        old = rng.choice(np.unique(atoms.numbers))
        if others := [z for z in groups if groups[z] == groups[old] and z not in atoms.numbers]:
            atoms.numbers[atoms.numbers == old] = rng.choice(others)
    return candidates


def screen(arguments: list[str], kill: Callable[[], bool] = lambda: False) -> tuple[float, float]:
    """Its seconds, and the peak resident memory of all its processes together, in GB."""
    started, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "eform", "screen", *arguments]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        if kill():
            process.kill()
            process.wait()
        time.sleep(0.2)
    return time.perf_counter() - started, peak / 1e9


def shard_count(output: Path) -> int:
    return len(list(output.glob(".progress/shard-*.json")))


def relax_with_chgnet(options: RelaxOptions, share: list[Atoms]) -> list[tuple[float, int, bool]]:
    """Each structure's seconds and steps, and whether it converged."""
    from chgnet.model.dynamics import CHGNetCalculator

    warnings.simplefilter("ignore")
    calculator, ends = CHGNetCalculator(use_device="cpu"), []
    calculator.get_stress(share[-1])  # the first call is slow
    for given in share:
        atoms = starting_point(given, options)[0].copy()
        atoms.calc = calculator
        started = time.perf_counter()
        optimizer = BFGS(FrechetCellFilter(atoms), logfile=None)
        converged = optimizer.run(fmax=options.fmax, steps=options.steps)
        ends.append((time.perf_counter() - started, optimizer.nsteps, bool(converged)))
    return ends


def time_peer(sample: list[Atoms], options: RelaxOptions, rate: float) -> None:
    cores = min(core_count(), len(sample))
    shares = [sample[start::cores] for start in range(cores)]
    ends = ordered_map(partial(relax_with_chgnet, options), shares, workers=cores)
    seconds, steps, converged = np.concatenate(list(ends)).T
    peer, error = core_count() / seconds.mean(), seconds.std() / seconds.mean() / len(sample) ** 0.5
    print(
        f"CHGNet on {len(sample)} of them: {peer:.3f} a second (± {error:.0%}), {steps.mean():.0f} "
        f"steps on average, {converged.mean():.0%} converged; ratio {rate / peer:.1f}",
        flush=True,
    )


def kill_and_go_on(arguments: list[str], whole: Path, stopped: Path) -> None:
    arguments, shards = [*arguments, f"--output={stopped}"], shard_count(whole)
    screen(arguments, kill=lambda: 2 * shard_count(stopped) >= shards)
    if (stopped / "screen.csv").exists():
        raise SystemExit("it ended before it could be killed: use more --candidates")
    print(f"Killed after {shard_count(stopped)} of {shards} shards", flush=True)
    seconds, _ = screen(arguments)
    for name in ("screen.csv", "relaxed.extxyz"):
        if (whole / name).read_bytes() != (stopped / name).read_bytes():
            raise SystemExit(f"started again, it wrote another {name}")
    print(f"Started again, it took {seconds:.0f} s, and wrote the same table and structures")


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--model")
    parser.add_argument("--candidates", type=int, default=10_000)
    parser.add_argument("--sample", type=int, default=40, help="for CHGNet")
    parser.add_argument("--fmax", type=float, default=RelaxOptions.fmax)
    parser.add_argument("--steps", type=int, default=RelaxOptions.steps)
    parser.add_argument("--no-kill", action="store_true", help="leaves out the second screen")
    options = parser.parse_args()
    candidates = substituted(fold_zero(options.data)[0].table, options.candidates)
    with tempfile.TemporaryDirectory() as name:
        inputs, whole, stopped = (Path(name, part) for part in ("cifs", "whole", "stopped"))
        inputs.mkdir()
        for index, atoms in enumerate(candidates):
            atoms.write(inputs / f"{index:05}.cif")
        arguments = [str(inputs), "--relax", f"--fmax={options.fmax}", f"--steps={options.steps}"]
        arguments += [f"--reference={options.data}"] if options.data else []
        arguments += [f"--model={options.model}"] if options.model else []
        seconds, memory = screen([*arguments, f"--output={whole}"])
        table = pd.read_csv(whole / "screen.csv")
        print(
            f"eform on {core_count()} cores: {len(table):,} of {len(candidates):,} candidates in "
            f"{seconds:.0f} s, {len(table) / seconds:.2f} a second, {memory:.2f} GB; "
            f"{table.steps.mean():.0f} steps on average, {table.converged.mean():.0%} converged",
            flush=True,
        )
        if options.sample:
            relax = RelaxOptions(options.fmax, options.steps, RATTLE)
            time_peer(candidates[: options.sample], relax, len(table) / seconds)
        if not options.no_kill:
            kill_and_go_on(arguments, whole, stopped)


if __name__ == "__main__":
    main()
