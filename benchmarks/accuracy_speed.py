"""The README's picture: force errors on hot cells, against the time for each atom on one thread.

The errors are those of `potentials.py`. The times are measured here, on the same few cells.
"""

import argparse
import time
import warnings
from pathlib import Path

import ase.io
import matplotlib.pyplot as plt
import numpy as np
import potentials
import torch
from ase import Atoms
from calculators import PEERS, calculator
from threadpoolctl import threadpool_limits


def microseconds_an_atom(name: str, cells: list[Atoms]) -> float:
    def evaluate(atoms: Atoms) -> None:
        atoms.calc = calculator(name)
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
        axes.plot(*point, "o", ms=9, color="0.45" if name in PEERS else "C0")
        label = name if name in PEERS else f"eform {name}"
        axes.annotate(label, point, (0, 9), textcoords="offset points", ha="center")
    times, errors = zip(*points.values(), strict=True)
    axes.set(xscale="log", xlim=(min(times) / 3, max(times) * 3), ylim=(0, 1.25 * max(errors)))
    axes.set(xlabel="time for each atom on one core, µs", ylabel="force error on hot cells, eV/Å")
    axes.text(0.02, 0.04, "↙ faster and more accurate", color="0.45", transform=axes.transAxes)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dft", type=Path, required=True, help="holds hot.extxyz.gz")
    parser.add_argument("--potentials", nargs="+", default=["universal", *PEERS])
    parser.add_argument("--timed", type=int, default=30, help="cells")
    parser.add_argument("--output", type=Path, default=Path("docs/accuracy_speed.png"))
    kept = argparse.Namespace(notes=set(), compute_peers=False, relax_ions=False)
    kept.supercell = kept.picoseconds = None
    options = parser.parse_args(namespace=kept)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    cells = ase.io.read(options.dft / "hot.extxyz.gz", ":")
    known = [atoms for atoms in cells if np.isin(atoms.numbers, potentials.ELEMENTS).all()]
    timed = [known[i] for i in np.random.default_rng(0).permutation(len(known))[: options.timed]]
    points = {}
    print("| potential | µs an atom | median force MAE, eV/Å |")
    for name in options.potentials:
        found = potentials.results(name, "hot", cells, options)
        error = np.median([np.inf if one is None else one for one in found])
        with threadpool_limits(1):
            points[name] = microseconds_an_atom(name, timed), error
        print(f"| {name} | {points[name][0]:,.0f} | {error:.3f} |", flush=True)
    draw(points, options.output)


if __name__ == "__main__":
    main()
