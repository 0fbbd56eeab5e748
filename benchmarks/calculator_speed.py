"""Energy, forces and stress on the matcalc corpus, beside CHGNet. Needs `pip install chgnet`."""

import argparse
import time
import warnings

from checkouts import HERE, add_checkout_option, call_in, checkouts

import eform
from eform.data.corpus import matcalc_corpus

NOBLE_GASES = ("He", "Ne", "Ar", "Kr", "Xe")


def milliseconds(potential: str, options: dict[str, str]) -> float:
    """For a structure, on average."""
    if potential == "chgnet":
        from chgnet.model.dynamics import CHGNetCalculator

        calculator = CHGNetCalculator(use_device="cpu")
    else:
        calculator = eform.Calculator(**options)
    warnings.simplefilter("ignore")
    rows = [row for row in matcalc_corpus().polymorphs if row.element not in NOBLE_GASES]
    for timed in (rows[:10], rows):  # the first round warms up
        structures = [row.crystal.to_atoms() for row in timed]
        started = time.perf_counter()
        for atoms in structures:
            atoms.calc = calculator
            atoms.get_potential_energy(), atoms.get_forces(), atoms.get_stress()
    return 1000 * (time.perf_counter() - started) / len(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=[], help="beside the default one")
    parser.add_argument("--threads", type=int, default=1)
    add_checkout_option(parser)
    options = parser.parse_args()
    runs = {"CHGNet": (HERE.parent, "chgnet", {})}
    runs |= {name: (tree, "eform", {}) for name, tree in checkouts(options.beside).items()}
    runs |= {model: (HERE.parent, "eform", {"model": model}) for model in options.models}
    runs["eform, on PyTorch"] = (HERE.parent, "eform", {"engine": "torch"})
    print("| | ms a cell | times CHGNet's speed |\n|---|---|---|")
    times = {}
    for name, (tree, *arguments) in runs.items():
        times[name] = call_in(tree, options.threads, "calculator_speed.milliseconds", *arguments)
        print(f"| {name} | {times[name]:.2f} | {times['CHGNet'] / times[name]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
