"""What becomes of a row: its energy, or the cause of its failure."""

import time
from collections.abc import Sequence
from typing import Any

from ase import Atoms

from eform.errors import UnsupportedElementError, one_line
from eform.inference.batch_relaxation import relax_many
from eform.inference.relaxation import Relaxed, RelaxSettings, relax

Job = tuple[Atoms, str]
Outcome = dict[str, Any]


def evaluate(jobs: Sequence[Job], calculator: Any, settings: RelaxSettings) -> list[Outcome]:
    """Several jobs must have one mode and an eform calculator; they share their time equally."""
    started, (atoms, mode) = time.perf_counter(), jobs[0]
    ends: dict[int, Relaxed | Exception]
    try:
        if len(jobs) == 1:
            ends = {0: relax(atoms, calculator, mode, settings)}
        else:
            limits = (settings.fmax, settings.steps, mode == "hydro")
            ends = dict(relax_many(calculator.predictor, (job[0] for job in jobs), *limits))
    except Exception as error:
        if "CUDA error" in str(error) or "device-side assert" in str(error):
            # Every later CUDA call in this process would fail too.
            raise SystemExit(1) from error
        if len(jobs) > 1:
            return [evaluate([job], calculator, settings)[0] for job in jobs]
        ends = {0: error}
    seconds = (time.perf_counter() - started) / len(jobs)
    return [_outcome(ends[index], seconds) for index in range(len(jobs))]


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
