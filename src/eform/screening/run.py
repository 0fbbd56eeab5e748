"""A whole screen, from the inputs to the table."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from eform.errors import InputError, require
from eform.io.inputs import read_inputs
from eform.screening import short_list
from eform.screening.job import Job
from eform.screening.output import is_output, write_output
from eform.screening.ranking import rank
from eform.screening.row import COLUMNS, Row
from eform.structure.checks import check_periodic
from eform.structure.record import as_crystal
from eform.thermo.hull import Hull
from eform.thermo.references.record import System
from eform.thermo.references.sources import open_reference

Refusal = tuple[str, InputError]


@dataclass(frozen=True)
class Screened:
    """The rows, best first, and the sources that were refused. `title` names a search."""

    rows: list[Row]
    columns: Sequence[str]
    refused: list[Refusal]
    hull: Hull
    title: str | None = None


def run_screen(
    job: Job, inputs: Any, on_refusal: Callable[[str, InputError], None] = lambda *_: None
) -> Screened:
    """Whatever can be refused is refused before any relaxation."""
    refused: list[Refusal] = []

    def refuse(source: str, error: InputError) -> None:
        on_refusal(source, error)
        refused.append((source, error))

    listed = inputs if isinstance(inputs, list | tuple) else [inputs]
    named = [Path(p).expanduser().resolve() for p in listed if isinstance(p, str | os.PathLike)]
    output = job.folder and job.folder.output.resolve()
    # The output may lie among the candidates. It is read only if the user names a part of it.
    own = output if output and not any(output in path.parents for path in named) else None
    sources: list[str] = []
    structures: list[Atoms] = []
    for _, entry in read_inputs(inputs):
        if own and entry.path and is_output(entry.path, own):
            continue
        try:
            if entry.error:
                raise entry.error
            if entry.path is None:  # the reader has checked those from files
                check_periodic(as_crystal(entry.atoms))
        except InputError as error:
            refuse(entry.source, error)
        else:
            sources.append(entry.source)
            structures.append(entry.atoms)
    require_any(structures, refused)
    hull = open_hull(job, {tuple(np.unique(atoms.numbers).tolist()) for atoms in structures})

    job.begin()
    rows, options = [], job.settings.relax
    outcomes = job.evaluate(structures, options, "Relaxing" if options else "Screening")
    for source, row in zip(sources, outcomes, strict=True):
        if isinstance(row, InputError):
            refuse(source, row)
        else:
            row.source = source
            rows.append(row)
    require_any(rows, refused)
    rows = rank(rows, hull, job.settings.within, job.relax_known)
    refused.sort(key=lambda pair: pair[0])
    return conclude(job, Screened(rows, COLUMNS, refused, hull), short_list.best_first(rows))


def open_hull(job: Job, systems: Iterable[System]) -> Hull:
    asked = job.settings
    reference = open_reference(
        asked.reference,
        job.scale,
        sorted(systems),
        asked.label,
        asked.reference_scale,
        model=job.predictor.model,
    )
    require(
        asked.check is None or reference.has_structures,
        f"--check relaxes the competing phases too, and {reference.name} has no structures",
    )
    return Hull(reference)


def conclude(job: Job, screened: Screened, favoured: Sequence[Row]) -> Screened:
    """Make the short list from the `favoured` rows, and write the files."""
    settings = job.settings
    short_list.choose(favoured, settings.short_list)
    if settings.check is not None:
        short_list.check(screened.rows, screened.hull, settings.check, settings.check_scale)
    if job.folder:
        write_output(job.folder.output, screened.rows, screened.columns)
    return screened


def require_any(found: Sequence[Any], refused: Sequence[Refusal]) -> None:
    example = f" ({refused[0][0]}: {refused[0][1]})" if refused else ""
    require(bool(found), f"no candidate could be screened{example}")
