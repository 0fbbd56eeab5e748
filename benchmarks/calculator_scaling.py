"""Time and memory of one energy, forces and stress call, from 100 to 100,000 atoms. Linux only.

NEP89 needs `pip install nep-adapters`, and its weights: `nep89.txt` in NepTrainKit's `Config`.
"""

import argparse
import resource
import time
from typing import Any

from ase.build import bulk
from checkouts import HERE, add_checkout_option, call_in, checkouts

REPEATS = [(2, 2, 3), (5, 5, 5), (10, 11, 12), (25, 25, 20)]


def calculator_of(model: str | None, is_nep: bool) -> Any:
    if is_nep:
        from nep_adapters.ase import NepAseCalculator

        return NepAseCalculator(model, backend="cpu")
    import eform

    return eform.Calculator(model)


def measure(model: str | None, is_nep: bool, repeat: list[int]) -> tuple[int, float, float, float]:
    """The atoms, and each one's µs, µs of CPU time and kB. Peak memory needs a new process."""
    calculator = calculator_of(model, is_nep)
    cell = bulk("MgO", "rocksalt", 4.25, cubic=True)
    calculator.get_stress(cell)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    atoms, times = cell.repeat(repeat), []
    for seed in range(max(2, min(20, 20_000 // len(atoms)))):
        atoms.rattle(0.02, seed)
        wall, busy = time.perf_counter(), time.process_time()
        calculator.get_stress(atoms)
        times.append((time.perf_counter() - wall, time.process_time() - busy))
    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    wall, busy = (1e6 * min(column) / len(atoms) for column in zip(*times, strict=True))
    return len(atoms), wall, busy, kilobytes / len(atoms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--nep89", help="the path of nep89.txt")
    parser.add_argument("--sizes", type=int, default=len(REPEATS), help="only the first so many")
    parser.add_argument("--rounds", type=int, default=3, help="the quickest counts")
    add_checkout_option(parser)
    options = parser.parse_args()
    rivals = {
        name: (tree, options.model, False) for name, tree in checkouts(options.beside).items()
    }
    if options.nep89:
        rivals["NEP89"] = (HERE.parent, options.nep89, True)
    print("| | atoms | µs an atom | of CPU time | speed-up on two threads | kB an atom |")
    print("|---|---|---|---|---|---|")
    for repeat in REPEATS[: options.sizes]:
        for name, (tree, *model) in rivals.items():
            # In turns, so that a slow spell of the machine cannot fall on one of them alone.
            runs = [
                call_in(tree, threads, "calculator_scaling.measure", *model, repeat)
                for threads in (1, 2) * options.rounds
            ]
            (atoms, one, busy, memory), (_, two, *_) = min(runs[::2]), min(runs[1::2])
            row = f"{one:.0f} | {busy:.0f} | {one / two:.2f} | {memory:.0f}"
            print(f"| {name} | {atoms:,} | {row} |", flush=True)


if __name__ == "__main__":
    main()
