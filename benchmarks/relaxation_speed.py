"""Batched relaxation beside ASE's, one cell at a time, on the matcalc cells of up to 8 atoms."""

import argparse
import time

import numpy as np
from ase import Atoms
from common import perturbed

import eform
from eform.data.corpus import matcalc_corpus
from eform.relax.ase_optimizers import relax
from eform.relax.batches import relax_all
from eform.relax.options import RelaxOptions

BFGS = RelaxOptions(steps=60, optimizer="BFGS")


def relaxed_alone(atoms: Atoms, calculator: eform.Calculator) -> float:
    """In eV/atom, or NaN for a cell that runs away."""
    try:
        return relax(atoms, calculator, "full", BFGS).value
    except eform.InputError:
        return np.nan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    calculator, rng = eform.Calculator(parser.parse_args().model), np.random.default_rng(0)
    starts = [
        perturbed(row.crystal.to_atoms(), 1.04, 0.05, rng)
        for row in matcalc_corpus().polymorphs[::3]
        if len(row.crystal) <= 8 and row.element in calculator.predictor.elements
    ]
    started = time.perf_counter()
    together = dict(relax_all(calculator.predictor, starts, BFGS, calculator.scale))
    middle = time.perf_counter()
    alone = [relaxed_alone(atoms, calculator) for atoms in starts]
    batched, single = middle - started, time.perf_counter() - middle
    gaps = np.abs([getattr(together[i], "value", np.nan) - end for i, end in enumerate(alone)])
    print(f"{len(starts)} cells: {batched:.1f} s batched, {single:.1f} s one at a time")
    print(f"ratio {single / batched:.1f}; {(gaps < 1e-3).mean():.1%} agree within 1 meV/atom")


if __name__ == "__main__":
    main()
