"""Energy, forces and stress on the matcalc corpus, beside CHGNet. Needs `pip install chgnet`."""

import argparse
import time
import warnings

import torch
from ase import Atoms
from chgnet.model.dynamics import CHGNetCalculator

import eform
from eform.data.corpus import matcalc_corpus


def seconds(calculator: object, structures: list[Atoms]) -> float:
    started = time.perf_counter()
    for structure in structures:
        atoms = structure.copy()
        atoms.calc = calculator
        atoms.get_potential_energy(), atoms.get_forces(), atoms.get_stress()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    model = parser.parse_args().model
    ours = eform.Calculator(model)
    calculators = {
        "CHGNet": CHGNetCalculator(use_device="cpu"),
        "eform": ours,
        "eform, compiled": eform.Calculator(model, compile=True),
    }
    warnings.simplefilter("ignore")
    polymorphs = matcalc_corpus().polymorphs
    structures = [p.crystal.to_atoms() for p in polymorphs if p.element in ours.predictor.elements]
    # One atom is a shape of its own to the compiler.
    warm_up = [*structures[:10], min(structures, key=len)]
    print(f"{len(structures)} structures on {torch.get_num_threads()} threads")
    totals = {}
    for name, calculator in calculators.items():
        waited = seconds(calculator, warm_up)
        totals[name] = seconds(calculator, structures)
        print(
            f"{name}: {1000 * totals[name] / len(structures):.2f} ms a structure, "
            f"ratio {totals['CHGNet'] / totals[name]:.1f}, after {waited:.0f} s of warm-up"
        )


if __name__ == "__main__":
    main()
