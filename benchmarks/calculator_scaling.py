"""Time and memory of one energy, forces and stress call, from 100 to 10,000 atoms. Linux only."""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor

from ase.build import bulk

import eform

REPEATS = [(2, 2, 3), (3, 3, 4), (5, 5, 5), (7, 7, 8), (10, 11, 12)]


def measure(model: str | None, repeat: tuple[int, int, int]) -> str:
    calculator = eform.Calculator(model)
    cell = bulk("MgO", "rocksalt", 4.25, cubic=True)
    calculator.get_stress(cell)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    atoms, times = cell.repeat(repeat), []
    for seed in range(3):
        atoms.rattle(0.02, seed)
        started = time.perf_counter()
        calculator.get_stress(atoms)
        times.append(time.perf_counter() - started)
    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return f"| {len(atoms)} | {1e6 * min(times) / len(atoms):.0f} | {kilobytes / len(atoms):.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    model = parser.parse_args().model
    print("| atoms | µs per atom | kB per atom |\n|---|---|---|")
    # A new process for each size, since peak memory never falls.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        print(*pool.map(measure, [model] * len(REPEATS), REPEATS), sep="\n")


if __name__ == "__main__":
    main()
