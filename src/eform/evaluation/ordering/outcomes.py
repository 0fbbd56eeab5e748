"""What becomes of a row: its energy, or the cause of its failure."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from ase import Atoms

from eform.errors import UnsupportedElementError, one_line
from eform.potential.calculator import Calculator
from eform.relax.ase_optimizers import Relaxed, RelaxSettings, relax
from eform.relax.batches import relax_many
from eform.structure.record import as_crystal

Job = tuple[Atoms, str]
Outcome = dict[str, Any]


def evaluate(
    jobs: Mapping[int, Job], calculator: Any, settings: RelaxSettings
) -> Iterator[tuple[int, Outcome]]:
    """Yield each job's key and outcome as it ends, with the seconds since the one before."""
    started = time.perf_counter()
    for key, end in _ends(jobs, calculator, settings):
        yield key, _outcome(end, time.perf_counter() - started) | _note(end, calculator)
        started = time.perf_counter()


def _ends(
    jobs: Mapping[int, Job], calculator: Any, settings: RelaxSettings
) -> Iterator[tuple[int, Relaxed | Exception]]:
    """Several jobs must have one mode and an eform calculator."""
    keys, unfinished = list(jobs), dict(jobs)
    atoms, mode = jobs[keys[0]]
    try:
        if len(jobs) == 1:
            yield keys[0], relax(atoms, calculator, mode, settings)
            return
        limits = (settings.fmax, settings.steps, mode == "hydro")
        for index, end in relax_many(calculator.predictor, (jobs[k][0] for k in keys), *limits):
            del unfinished[keys[index]]
            yield keys[index], end
    except Exception as error:
        if "CUDA error" in str(error) or "device-side assert" in str(error):
            # Every later CUDA call in this process would fail too.
            raise SystemExit(1) from error
        if len(jobs) == 1:
            yield keys[0], error
            return
        for key, job in unfinished.items():
            yield from _ends({key: job}, calculator, settings)


def _note(end: Relaxed | Exception, calculator: Any) -> Outcome:
    """Why an eform model is out of its depth where the row ended, if it is."""
    if isinstance(end, Exception) or not isinstance(calculator, Calculator):
        return {}
    doubts = calculator.predictor.doubts(as_crystal(end.atoms))
    return {"note": "; ".join(doubts)} if doubts else {}


def failure(reason: str) -> Outcome:
    return {"status": "error", "error": reason}


def _outcome(end: Relaxed | Exception, seconds: float) -> Outcome:
    if isinstance(end, UnsupportedElementError):
        return {"status": "unsupported", "error": one_line(end)}
    if isinstance(end, Exception):
        return failure(one_line(end))
    return {
        "status": "done",
        "energy": end.energy,
        "converged": end.converged,
        "steps": end.steps,
        "volume_change": end.volume_change,
        "displacement": end.displacement,
        "seconds": round(seconds, 4),
    }
