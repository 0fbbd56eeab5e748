"""Is a DFT structure a minimum? SevenNet-0 relaxes a perturbed copy, and its verdict is kept."""

from functools import cache
from typing import Any

from ase import Atoms
from calculators import calculator
from kept import RESULTS, Kept

from eform.labelling.recipe import geometry_hash
from eform.relax.ase_optimizers import relax
from eform.relax.options import RelaxOptions, RunawayError
from eform.structure.record import as_crystal

TOLERANCE = 0.02  # eV/atom
REFERENCE = RelaxOptions(fmax=0.02, steps=150, optimizer="BFGS")


def reference_fall(exact: Atoms, start: Atoms, compute: bool = True) -> float | None:
    """How far below its energy of `exact` SevenNet-0 ends from `start`, in eV/atom.

    It is None if its relaxation ran away, or is not kept and `compute` is false.
    """
    if not compute and not is_kept(exact, start):
        return None
    return _kept().get(_key(exact, start), lambda: _relax(exact, start))["fall"]


def is_minimum(fall: float | None) -> bool:
    """With no verdict a row counts as a minimum, so that it is still scored against its label."""
    return fall is None or abs(fall) <= TOLERANCE


def is_kept(exact: Atoms, start: Atoms) -> bool:
    return _key(exact, start) in _kept().results


def reference_note() -> str:
    """What computed the kept relaxations, if the package did not."""
    return _kept().note


def _key(exact: Atoms, start: Atoms) -> str:
    hashes = (f"{geometry_hash(as_crystal(atoms)):08x}" for atoms in (exact, start))
    return " ".join([exact.get_chemical_formula(), *hashes])


def _relax(exact: Atoms, start: Atoms) -> dict[str, Any]:
    try:
        end = relax(start, calculator("SevenNet-0"), "full", REFERENCE)
    except RunawayError:
        return {"fall": None}
    fall = relax(exact, calculator("SevenNet-0"), "sp", REFERENCE).value - end.value
    return {"fall": round(fall, 5), "steps": end.steps, "converged": end.converged}


@cache
def _kept() -> Kept:
    return Kept(RESULTS / "SevenNet-0" / "relaxations.jsonl")
