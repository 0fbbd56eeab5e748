"""Batched relaxation beside ASE's, one cell at a time, on the matcalc cells of up to 8 atoms."""

import argparse
import time

import numpy as np
from common import perturbed

import eform
from eform.data.corpus import matcalc_corpus
from eform.relax.ase_optimizers import RelaxSettings, relax
from eform.relax.batches import relax_many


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
    together = dict(relax_many(calculator.predictor, starts, steps=60))
    middle = time.perf_counter()
    alone = [relax(atoms, calculator, "full", RelaxSettings(steps=60)) for atoms in starts]
    batched, single = middle - started, time.perf_counter() - middle
    gaps = np.array([abs(together[index].energy - end.energy) for index, end in enumerate(alone)])
    print(f"{len(starts)} cells: {batched:.1f} s batched, {single:.1f} s one at a time")
    print(f"ratio {single / batched:.1f}; {(gaps < 1e-3).mean():.1%} agree within 1 meV/atom")


if __name__ == "__main__":
    main()
