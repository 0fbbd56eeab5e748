"""The README's picture: force errors on hot cells, against the time for each atom on one thread.

The errors are those of `potentials.py`. The times are measured here, on the same few cells.
"""

import argparse
import time
import warnings
from pathlib import Path
from typing import Any

import ase.io
import matplotlib.pyplot as plt
import numpy as np
import potentials
import properties
import torch
from ase import Atoms
from calculator_scaling import calculator_of
from calculators import PEERS, calculator
from threadpoolctl import threadpool_limits


def microseconds_an_atom(potential: Any, cells: list[Atoms]) -> float:
    def evaluate(atoms: Atoms) -> None:
        atoms.calc = potential
        atoms.get_forces(), atoms.get_stress(), atoms.get_potential_energy()

    for atoms in cells[: potentials.WARM_UP]:
        evaluate(atoms * (1, 1, 2))
    started = time.process_time()
    for atoms in cells:
        evaluate(atoms.copy())
    return 1e6 * (time.process_time() - started) / sum(map(len, cells))


def draw(points: dict[str, tuple[float, float]], path: Path) -> None:
    figure, axes = plt.subplots(figsize=(6, 3.2), layout="constrained")
    for name, point in points.items():
        is_ours = name not in (*PEERS, "NEP89")
        axes.plot(*point, "o", ms=9, color="C0" if is_ours else "0.45")
        label = f"eform {name}" if is_ours else name
        height = -17 if name in ("SevenNet-0", "universal") else 9
        axes.annotate(label, point, (0, height), textcoords="offset points", ha="center")
    times, errors = zip(*points.values(), strict=True)
    axes.set(xscale="log", xlim=(min(times) / 3, max(times) * 3), ylim=(0, 1.25 * max(errors)))
    axes.set(xlabel="time for each atom on one core, µs", ylabel="force error on hot cells, eV/Å")
    axes.text(0.02, 0.04, "↙ faster and more accurate", color="0.45", transform=axes.transAxes)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dft", type=Path, required=True, help="as for potentials.py")
    parser.add_argument("--potentials", nargs="+", default=["universal", "fast", *PEERS])
    parser.add_argument("--nep89", help="the path of nep89.txt; see calculator_scaling.py")
    parser.add_argument("--timed", type=int, default=30, help="cells")
    parser.add_argument("--rounds", type=int, default=5, help="the median counts")
    parser.add_argument("--output", type=Path, default=Path("docs/accuracy_speed.png"))
    kept = argparse.Namespace(notes=set(), compute_peers=False, relax_ions=False)
    kept.supercell = kept.picoseconds = None
    options = parser.parse_args(namespace=kept)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    cells = ase.io.read(options.dft / "hot.extxyz.gz", ":")
    known = [atoms for atoms in cells if np.isin(atoms.numbers, potentials.ELEMENTS).all()]
    timed = [known[i] for i in np.random.default_rng(0).permutation(len(known))[: options.timed]]
    sets = {"hot": cells, "near_minima": ase.io.read(options.dft / "near_minima.extxyz.gz", ":")}
    rivals, errors = {name: calculator(name) for name in options.potentials}, {}
    for name in rivals:
        found = (potentials.results(name, *check, options) for check in sets.items())
        errors[name] = [np.median([np.inf if e is None else e for e in each]) for each in found]
    with threadpool_limits(1):
        if options.nep89:
            nep = rivals["NEP89"] = calculator_of(options.nep89, is_nep=True)
            found = ([properties.force_error(one, nep) for one in each] for each in sets.values())
            errors["NEP89"] = [np.median(each) for each in found]
        # In turns, so that a slow spell of the machine cannot fall on one of them alone.
        times = [
            [microseconds_an_atom(rival, timed) for rival in rivals.values()]
            for _ in range(options.rounds)
        ]
    medians = zip(rivals, np.median(times, axis=0), strict=True)
    rows = {name: (microseconds, *errors[name]) for name, microseconds in medians}
    print("| potential | µs an atom | median force MAE on hot cells, eV/Å | near minima |")
    for name, (microseconds, hot, near_minima) in rows.items():
        print(f"| {name} | {microseconds:,.0f} | {hot:.3f} | {near_minima:.3f} |")
    draw({name: row[:2] for name, row in rows.items()}, options.output)


if __name__ == "__main__":
    main()
