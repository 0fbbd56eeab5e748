"""Calculators for worker processes, which must be able to import them."""

import atexit
import os
import time
from pathlib import Path

import numpy as np
from ase.calculators.emt import EMT

from eform import Calculator, UnsupportedElementError


class Troubled(EMT):
    """EMT, with another trouble for each element but Cu. `folder` keeps a log across deaths."""

    def __init__(self, folder):
        super().__init__()
        self.folder = Path(folder)
        atexit.register((self.folder / "cleaned-up").touch)

    def calculate(self, atoms, *arguments):
        element = atoms.symbols[0]
        (self.folder / f"tried-{element}").touch()
        once = self.folder / f"died-{element}-{len(atoms)}"
        if element == "Au" or (element == "Ag" and not once.exists()):
            once.touch()
            os._exit(1)
        if element == "Pt" and not once.exists():
            once.touch()
            raise RuntimeError("CUDA error: device-side assert triggered")
        if element == "Ni":
            time.sleep(600)
        if element == "Pd":
            raise ValueError("=bad <b>row</b>")
        if element == "Ar":
            raise UnsupportedElementError("never saw Ar")
        super().calculate(atoms, *arguments)
        if element == "Al":
            self.results["stress"] = np.array([-5.0, -5, -5, 0, 0, 0])


def fragile_eform():
    """The shipped model, in a process that gold kills and that nickel trips up."""
    calculator = Calculator()
    evaluate = calculator.predictor.evaluate

    def fragile(crystals, *arguments, **options):
        for crystal in crystals:
            if crystal.formula == "Au":
                os._exit(1)
            if crystal.formula == "Ni":
                raise ValueError("tripped")
        return evaluate(crystals, *arguments, **options)

    calculator.predictor.evaluate = fragile
    return calculator


def downloading(folder):
    """EMT, after fetching weights that are not there yet, as MACE does."""
    if not (folder / "weights").exists():
        with (folder / "downloads").open("a") as log:
            log.write("one\n")
        time.sleep(1.5)
        (folder / "weights").touch()
    return EMT()
