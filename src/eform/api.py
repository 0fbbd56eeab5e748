"""Predict, relax, screen and search from Python, with pandas tables as results.

`inputs` are paths, folders, ASE or pymatgen structures, or a list, dict or column of them. `model`
is a name, a file, a run folder, a list of them, or what `eform.load` gave. `scale` is `mp2019`,
`mp2020` or `total`. A table's `attrs` name its scale and unit.

A refused structure keeps its row, with no value and with the cause as its `note`.
"""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from eform.driver import run_job
from eform.errors import InputError, require
from eform.io.inputs import read_inputs
from eform.potential.domain import OutOfDomainWarning
from eform.potential.model_source import ModelSource
from eform.potential.uncertainty import error_bar
from eform.progress import progress
from eform.relax.options import NOT_CONVERGED, PRECONDITIONED, RelaxOptions
from eform.screening.entries import Results, formula_of, predict_entries, relax_entries
from eform.screening.settings import RATTLE, ScreenSettings, relaxing

if TYPE_CHECKING:
    from eform.screening.run import Screened

_TYPES = {
    **dict.fromkeys(("seen", "converged", "known"), "boolean"),
    **dict.fromkeys(("rank", "steps", "reference_compounds", "short_list"), "Int64"),
    **dict.fromkeys(("space_group", "relaxed_space_group"), "Int64"),
    **dict.fromkeys(("std", "low", "high", "volume_change", "energy_drop"), float),
    **dict.fromkeys(("hull_distance", "hull_distance_with_finds", "check_hull_distance"), float),
    **dict.fromkeys(("probability", "within", "selection_bias", "above_reference_lowest"), float),
}


def predict(
    inputs: Any,
    model: Any = None,
    scale: str | None = None,
    *,
    dispersion: str | None = None,
    device: str = "cpu",
    engine: str = "auto",
) -> pd.DataFrame:
    """Columns: source, formula, e_form (eV/atom), std, low, high, seen, note.

    `low` and `high` bound the 90% interval. A model of another property names the third column.
    The result for a column of a table has that table's index.
    """
    source = ModelSource(model, device, engine, dispersion)
    scale = source.predictor.scale_for(scale)
    results = progress(predict_entries(read_inputs(inputs), source, scale), "Predicting")
    return _predictions(results, inputs, source, scale)


def relax(
    inputs: Any,
    model: Any = None,
    scale: str | None = None,
    *,
    fmax: float = RelaxOptions.fmax,
    steps: int = RelaxOptions.steps,
    rattle: float = 0.0,
    seed: int = 0,
    fix_cell: bool = False,
    fix_symmetry: bool = False,
    pressure: float = 0.0,
    optimizer: str = PRECONDITIONED,
    dispersion: str | None = None,
    workers: int | None = None,
    device: str = "cpu",
    engine: str = "auto",
) -> pd.DataFrame:
    """The columns of `predict` after relaxing, then atoms, converged, steps and volume_change.

    `fmax` is in eV/Å, `rattle` in Å and `pressure` in GPa. The inputs are left as they were.
    """
    options = RelaxOptions(
        fmax, steps, rattle, seed, fix_cell, fix_symmetry, pressure, optimizer.upper()
    )
    source = ModelSource(model, device, engine, dispersion)
    source.predictor.require_forces("relaxation")
    scale = source.predictor.scale_for(scale)
    results = relax_entries(read_inputs(inputs), source, options, scale, workers)
    extra = ("atoms", "converged", "steps", "volume_change")
    return _predictions(progress(results, "Relaxing"), inputs, source, scale, extra)


def screen(
    inputs: Any,
    reference: Any = None,
    model: Any = None,
    scale: str | None = None,
    *,
    relax: bool = False,
    output: str | PathLike[str] | None = None,
    force: bool = False,
    within: float = ScreenSettings.within,
    fmax: float = RelaxOptions.fmax,
    steps: int = RelaxOptions.steps,
    rattle: float = RATTLE,
    seed: int = 0,
    fix_cell: bool = False,
    fix_symmetry: bool = False,
    label: str = "e_form",
    reference_scale: str | None = None,
    short_list: int = ScreenSettings.short_list,
    check: Any = None,
    check_scale: str | None = None,
    workers: int | None = None,
    slurm: str | None = None,
    slurm_minutes: int = ScreenSettings.slurm_minutes,
    device: str = "cpu",
    engine: str = "auto",
) -> pd.DataFrame:
    """Rank candidates by their distance from the hull of `reference`: the columns of screen.csv.

    `reference` is `matbench` (the default), `mp`, a path, a table of formulas and energies, or
    pymatgen entries. `probability` is that of a hull distance of at most `within` eV/atom. With an
    `output` folder, the screen writes its files there, and goes on after a kill. `check` is an ASE
    calculator that scores the short list again.
    """
    from eform.screening.run import run_screen

    options = relaxing(relax, RelaxOptions(fmax, steps, rattle, seed, fix_cell, fix_symmetry))
    settings = ScreenSettings(
        reference=reference,
        scale=scale,
        relax=options,
        within=within,
        label=label,
        reference_scale=reference_scale,
        short_list=short_list,
        check=check,
        check_scale=check_scale,
        workers=workers,
        slurm=slurm,
        slurm_minutes=slurm_minutes,
    )
    source = ModelSource(model, device, engine)
    return _ranking(run_job(lambda job: run_screen(job, inputs), source, settings, output, force))


def search(
    target: Any,
    reference: Any = None,
    model: Any = None,
    scale: str | None = None,
    *,
    effort: float = 1.0,
    max_atoms: int | None = None,
    sample: bool = False,
    output: str | PathLike[str] | None = None,
    force: bool = False,
    relax: bool = True,
    fmax: float = RelaxOptions.fmax,
    steps: int = RelaxOptions.steps,
    rattle: float = RATTLE,
    seed: int = 0,
    fix_cell: bool = False,
    fix_symmetry: bool = False,
    device: str = "cpu",
    engine: str = "auto",
    **settings: Any,
) -> pd.DataFrame:
    """Make candidates and rank them: the columns of `screen`, then origin and atoms.

    `target` is a formula (BaZrS3), a chemical system (Ba-Zr-S), or a structure with partly
    occupied sites, or its CIF. `effort` multiplies the work, and `sample` takes random orderings
    where there are too many. The other keywords are `screen`'s.
    """
    from eform.screening.output import relaxed_atoms
    from eform.screening.search.run import run_search

    require(relax, "a search always relaxes its candidates")
    options = RelaxOptions(fmax, steps, rattle, seed, fix_cell, fix_symmetry)
    work = partial(run_search, target=target, effort=effort, max_atoms=max_atoms, sample=sample)
    chosen = ScreenSettings(reference, scale, options, **settings)
    screened = run_job(work, ModelSource(model, device, engine), chosen, output, force)
    table = _ranking(screened)
    structures = [*map(relaxed_atoms, screened.rows), *[None] * len(screened.refused)]
    table["atoms"] = np.fromiter(structures, object)
    return table


def _ranking(screened: "Screened") -> pd.DataFrame:
    _warn(screened.refused, [(row.source, row.notes) for row in screened.rows])
    refused = [{"source": name, "formula": "", "note": str(why)} for name, why in screened.refused]
    table = _table([*(row.cells() for row in screened.rows), *refused], screened.columns, "e_form")
    scale, reference = screened.rows[0].scale, screened.hull.reference.name
    table.attrs = {"unit": "eV/atom", "scale": scale, "reference": reference}
    return table


def _predictions(
    results: Results, inputs: Any, source: ModelSource, scale: str | None, extra: Sequence[str] = ()
) -> pd.DataFrame:
    predictor = source.predictor
    quantity, why_no_std = predictor.quantity(scale), predictor.why_no_std
    rows, labels, refused, notes = [], [], [], []
    for label, entry, found in results:
        row: dict[str, Any] = {"source": entry.source, "formula": formula_of(entry)}
        if isinstance(found, InputError):
            row["note"] = str(found)
            refused.append((entry.source, found))
        else:
            row |= {quantity: found.value, **error_bar(found, predictor.target)}
            row |= {name: getattr(found, name) for name in extra}
            row["note"] = "; ".join(filter(None, [*found.notes, why_no_std]))
            notes.append((entry.source, found.notes))
        rows.append(row)
        labels.append(label)
    _warn(refused, notes)
    if why_no_std:
        warnings.warn(why_no_std, stacklevel=3)
    columns = ("source", "formula", quantity, "std", "low", "high", "seen", "note", *extra)
    table = _table(rows, columns, quantity)
    if isinstance(inputs, pd.Series):
        table.index = inputs.index if labels == list(inputs.index) else pd.Index(labels)
    table.attrs = {"unit": predictor.target.unit, "scale": scale}
    return table


def _table(rows: Sequence[Mapping[str, Any]], columns: Sequence[str], value: str) -> pd.DataFrame:
    # Cell by cell, or numpy would take each `Atoms` for a sequence of atoms.
    cells = {name: np.fromiter((row.get(name) for row in rows), object) for name in columns}
    types = {name: _TYPES[name] for name in columns if name in _TYPES} | {value: float}
    return pd.DataFrame(cells).astype(types)


def _warn(
    refused: Sequence[tuple[str, InputError]], notes: Sequence[tuple[str, Sequence[str]]]
) -> None:
    """A table's notes are easily missed, so each kind is counted in one warning."""
    doubted = [
        (name, doubts[0])
        for name, own in notes
        if (doubts := [note for note in own if note != NOT_CONVERGED])
    ]
    for found, kind, category in (
        (refused, "refused", UserWarning),
        (doubted, "in doubt", OutOfDomainWarning),
    ):
        if found:
            first = f"the first is {found[0][0]}: {found[0][1]}"
            message = f"{len(found):,} {kind}, with the cause under `note`; {first}"
            warnings.warn(message, category, stacklevel=4)
