"""A whole screen, from the inputs to the table."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from eform.errors import InputError, one_line, require
from eform.io.inputs import read_inputs
from eform.io.reader import Entry
from eform.potential.calculator import warn_unless_taught_to_relax
from eform.potential.model_source import ModelSource
from eform.potential.scales import output_scale
from eform.relax.options import WITHIN, RelaxOptions
from eform.screening import slurm
from eform.screening.candidate import place
from eform.screening.ranking import Ranked, Row, in_order, system_name, table_rows
from eform.screening.shards import Resources, assess_all
from eform.screening.store import ScreenStore
from eform.structure.checks import check_periodic
from eform.structure.record import as_crystal
from eform.thermo.hull import Hull, System
from eform.thermo.references.sources import open_reference


@dataclass(frozen=True)
class ScreenSettings:
    """`within` is the hull distance, in eV/atom, whose probability the table gives."""

    reference: Any = None
    scale: str | None = None
    relax: RelaxOptions | None = None
    within: float = WITHIN
    label: str = "e_form"
    reference_scale: str | None = None
    resources: Resources = field(default_factory=Resources)

    def __post_init__(self) -> None:
        require(math.isfinite(self.within), "within must be a number of eV/atom")


@dataclass(frozen=True)
class Screened:
    """`rows` and `ranked` are in one order. `refused` pairs sources with causes."""

    rows: list[Row]
    ranked: Ranked
    refused: list[tuple[str, str]]
    hull: Hull
    reference: str
    scale: str | None
    trained_on: str | None
    why_no_std: str | None


def run_screen(
    inputs: Any,
    source: ModelSource,
    settings: ScreenSettings,
    store: ScreenStore | None = None,
    on_refusal: Callable[[str, str], None] = lambda source, cause: None,
    skip: Callable[[Path], bool] = lambda path: False,
) -> Screened:
    """Whatever can be refused is refused before any relaxation. `skip` leaves files out."""
    if settings.resources.slurm:
        require(store is not None, "slurm needs an output folder, which the nodes can reach")
        slurm.check_available()
    predictor = source.predictor
    predictor.require_energy("screening")
    scale = output_scale(predictor.target, settings.scale)
    if settings.relax:
        warn_unless_taught_to_relax(predictor)
    refused: list[tuple[str, str]] = []

    def refuse(name: str, cause: str) -> None:
        on_refusal(name, cause)
        refused.append((name, cause))

    entries: list[Entry] = []
    for _, entry in read_inputs(inputs):
        if entry.path and skip(entry.path):
            continue
        if cause := _fault(entry):
            refuse(entry.source, cause)
        else:
            entries.append(entry)
    structures = [entry.atoms for entry in entries if entry.atoms is not None]
    _require_any(structures, refused)
    systems = sorted({tuple(np.unique(atoms.numbers).tolist()) for atoms in structures})
    reference = open_reference(
        settings.reference, scale, systems, settings.label, settings.reference_scale
    )
    hull = Hull(reference)
    if scale == "total" != predictor.target.scale:
        _warn_of_mixed_functionals(systems)
    if predictor.why_no_std:
        warnings.warn(predictor.why_no_std, stacklevel=2)
    if store:
        store.begin(source.hash(), settings.relax)

    candidates = []
    for index, outcome in assess_all(structures, source, settings.relax, settings.resources, store):
        try:
            if isinstance(outcome, str):
                raise InputError(outcome)
            candidate = place(structures[index], outcome, hull, predictor.target.scale, scale)
        except InputError as error:
            refuse(entries[index].source, one_line(error))
        else:
            candidates.append((entries[index].source, candidate))
    _require_any(candidates, refused)
    ranked = in_order(candidates)
    return Screened(
        table_rows(ranked, reference, scale, settings.within),
        ranked,
        sorted(refused),
        hull,
        reference.name,
        scale,
        predictor.model.provenance.get("data", {}).get("name"),
        predictor.why_no_std,
    )


def _warn_of_mixed_functionals(systems: list[System]) -> None:
    from eform.potential.corrections import needs_hubbard  # pymatgen's schemes take seconds

    for system in systems:
        symbols = [chemical_symbols[number] for number in system]
        # A subsystem may need +U where the whole does not.
        if any(needs_hubbard(pair) for pair in combinations(symbols, 2)):
            warnings.warn(
                "uncorrected GGA and GGA+U energies cannot be compared, so hull distances in "
                f"systems such as {system_name(system)} are far off: screen on mp2020",
                stacklevel=2,
            )
            return


def _fault(entry: Entry) -> str:
    if entry.atoms is not None and entry.path is None:  # the reader has checked those from files
        try:
            check_periodic(as_crystal(entry.atoms))
        except InputError as error:
            return one_line(error)
    return entry.error


def _require_any(found: list[Any], refused: list[tuple[str, str]]) -> None:
    example = f" ({': '.join(refused[0])})" if refused else ""
    require(bool(found), f"no candidate could be screened{example}")
