"""Time and memory of one energy, forces and stress call, from 100 to 100,000 atoms. Linux only."""

import argparse
import resource
import time

from ase.build import bulk
from checkouts import add_checkout_option, call_in, checkouts

import eform

REPEATS = [(2, 2, 3), (5, 5, 5), (10, 11, 12), (25, 25, 20)]
COMPARED = (5, 5, 5)  # the only size that another checkout runs, since it may lack the memory


def measure(model: str | None, repeat: list[int]) -> tuple[int, float, float]:
    """The atoms, and each one's µs and kB. Peak memory never falls, so this needs a new process."""
    calculator = eform.Calculator(model)
    cell = bulk("MgO", "rocksalt", 4.25, cubic=True)
    calculator.get_stress(cell)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    atoms, times = cell.repeat(repeat), []
    for seed in range(max(2, min(20, 10_000 // len(atoms)))):
        atoms.rattle(0.02, seed)
        started = time.perf_counter()
        calculator.get_stress(atoms)
        times.append(time.perf_counter() - started)
    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return len(atoms), 1e6 * min(times) / len(atoms), kilobytes / len(atoms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    add_checkout_option(parser)
    options = parser.parse_args()
    print("| | atoms | µs an atom | on two threads | kB an atom |\n|---|---|---|---|---|")
    for name, tree in checkouts(options.beside).items():
        for repeat in REPEATS if name == "eform" else [COMPARED]:
            (atoms, one, memory), (_, two, _) = (
                call_in(tree, threads, "calculator_scaling.measure", options.model, repeat)
                for threads in (1, 2)
            )
            print(f"| {name} | {atoms:,} | {one:.0f} | {two:.0f} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    main()
