"""Predict, relax and screen from Python, with pandas tables as results.

`inputs` are paths, folders, ASE or pymatgen structures, or a list, dict or column of them. `model`
is a name, a file, a run folder, a list of them, or what `eform.load` gave. `scale` is `mp2019`,
`mp2020` or `total`; the default is the model's own. A table's `attrs` name its scale and unit.

A refused structure keeps its row, with no value and with the cause as its `note`.
"""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from eform.io.inputs import read_inputs
from eform.potential.domain import OutOfDepthWarning
from eform.potential.estimates import Estimate, formula_of, predict_lines
from eform.potential.model_source import ModelSource
from eform.potential.scales import output_scale
from eform.progress import progress
from eform.relax.options import (
    PRECONDITIONED,
    SCREEN_RATTLE,
    SLURM_MINUTES,
    WITHIN,
    RelaxOptions,
    check_unrelaxed,
)
from eform.screening.assessment import NOT_CONVERGED
from eform.structure.record import as_crystal

_TYPES = {
    **dict.fromkeys(("seen", "converged"), "boolean"),
    **dict.fromkeys(("rank", "steps", "reference_compounds"), "Int64"),
    **dict.fromkeys(("space_group", "relaxed_space_group"), "Int64"),
    **dict.fromkeys(("std", "low", "high", "volume_change", "energy_drop"), "float64"),
    **dict.fromkeys(("hull_distance", "probability", "within"), "float64"),
}


def predict(
    inputs: Any,
    model: Any = None,
    scale: str | None = None,
    *,
    device: str = "cpu",
    engine: str = "auto",
) -> pd.DataFrame:
    """Columns: source, formula, e_form (eV/atom), std, low, high, seen, note.

    `low` and `high` bound the 90% interval. A model of another property names the third column.
    The result for a column of a table has that table's index.
    """
    source = ModelSource(model, device, engine)
    scale = output_scale(source.predictor.target, scale)
    lines = list(progress(predict_lines(read_inputs(inputs), source, scale), "Predicting"))
    rows = [_row(source, line.source, line.formula, line.outcome) for line in lines]
    return _estimates(rows, [line.label for line in lines], inputs, source, scale)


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
    workers: int | None = None,
    device: str = "cpu",
    engine: str = "auto",
) -> pd.DataFrame:
    """The columns of `predict` after relaxing, then atoms, converged, steps and volume_change.

    `fmax` is in eV/Å, `rattle` in Å and `pressure` in GPa. The inputs are left as they were.
    """
    from eform.screening.relax_run import relax_entries

    options = RelaxOptions(
        fmax, steps, rattle, seed, fix_cell, fix_symmetry, pressure, optimizer.upper()
    )
    source = ModelSource(model, device, engine)
    source.predictor.require_energy("relaxation")
    scale = output_scale(source.predictor.target, scale)
    labelled = list(read_inputs(inputs))
    entries = [entry for _, entry in labelled]
    ends = dict(relax_entries(entries, source, options, scale, workers))
    rows, extra = [], ("atoms", "converged", "steps", "volume_change")
    for index, entry in enumerate(entries):
        formula = "" if entry.atoms is None else formula_of(as_crystal(entry.atoms))
        if isinstance(end := ends[index], str):
            rows.append(_row(source, entry.source, formula, end))
        else:
            ending = {name: getattr(end[0], name) for name in extra}
            rows.append(_row(source, entry.source, formula, end[1]) | ending)
    return _estimates(rows, [label for label, _ in labelled], inputs, source, scale, extra)


def screen(
    inputs: Any,
    reference: Any = None,
    model: Any = None,
    scale: str | None = None,
    *,
    relax: bool = False,
    output: str | PathLike[str] | None = None,
    force: bool = False,
    within: float = WITHIN,
    fmax: float = RelaxOptions.fmax,
    steps: int = RelaxOptions.steps,
    rattle: float = SCREEN_RATTLE,
    seed: int = 0,
    fix_cell: bool = False,
    fix_symmetry: bool = False,
    label: str = "e_form",
    reference_scale: str | None = None,
    workers: int | None = None,
    slurm: str | None = None,
    slurm_minutes: int = SLURM_MINUTES,
    device: str = "cpu",
    engine: str = "auto",
) -> pd.DataFrame:
    """Rank candidates by their distance from the hull of `reference`: the columns of screen.csv.

    `reference` is `matbench` (the default), `mp`, a path, a table of formulas and energies, or
    pymatgen entries. `probability` is that of a hull distance of at most `within` eV/atom. With an
    `output` folder, the screen writes its files there, and goes on after a kill.
    """
    from eform.reports.screen_folder import screen_into
    from eform.screening.ranking import COLUMNS
    from eform.screening.run import ScreenSettings, run_screen
    from eform.screening.shards import Resources

    if not relax:
        check_unrelaxed(rattle, fix_cell, fix_symmetry)
    options = RelaxOptions(fmax, steps, rattle, seed, fix_cell, fix_symmetry) if relax else None
    resources = Resources(workers, slurm, slurm_minutes)
    settings = ScreenSettings(reference, scale, options, within, label, reference_scale, resources)
    source = ModelSource(model, device, engine)
    if output is None:
        screened = run_screen(inputs, source, settings)
    else:
        screened = screen_into(Path(output).expanduser(), inputs, source, settings, force)
    refused = [{"source": name, "formula": "", "note": cause} for name, cause in screened.refused]
    _warn_of_refusals(screened.refused)
    _warn_of_doubts(
        [(name, one.assessment.estimate) for name, one in screened.ranked if one.assessment]
    )
    table = _table([*screened.rows, *refused], COLUMNS, "e_form")
    table.attrs = {"unit": "eV/atom", "scale": screened.scale, "reference": screened.reference}
    return table


def _row(source: ModelSource, name: str, formula: str, outcome: Estimate | str) -> dict[str, Any]:
    row = {"source": name, "formula": formula}
    if isinstance(outcome, str):
        return row | {"note": outcome}
    note = "; ".join(filter(None, [*outcome.notes, source.predictor.why_no_std]))
    found = {source.predictor.target.name: outcome.value, **outcome.error_bar()}
    return row | found | {"note": note, "estimate": outcome}


def _estimates(
    rows: list[dict[str, Any]],
    labels: list[Hashable],
    inputs: Any,
    source: ModelSource,
    scale: str | None,
    extra: Sequence[str] = (),
) -> pd.DataFrame:
    target = source.predictor.target
    _warn_of_refusals([(row["source"], row["note"]) for row in rows if target.name not in row], 4)
    _warn_of_doubts([(row["source"], row["estimate"]) for row in rows if "estimate" in row], 4)
    if source.predictor.why_no_std:
        warnings.warn(source.predictor.why_no_std, stacklevel=3)
    columns = ("source", "formula", target.name, "std", "low", "high", "seen", "note", *extra)
    table = _table(rows, columns, target.name)
    if isinstance(inputs, pd.Series):
        table.index = inputs.index if labels == list(inputs.index) else pd.Index(labels)
    table.attrs = {"unit": target.unit, "scale": scale}
    return table


def _table(rows: Sequence[Mapping[str, Any]], columns: Sequence[str], value: str) -> pd.DataFrame:
    # Cell by cell, or numpy would take each `Atoms` for a sequence of atoms.
    cells = {name: np.fromiter((row.get(name) for row in rows), object) for name in columns}
    types = {name: _TYPES[name] for name in columns if name in _TYPES} | {value: "float64"}
    return pd.DataFrame(cells).astype(types)


def _warn_of_refusals(refused: Sequence[tuple[str, str]], stacklevel: int = 3) -> None:
    if refused:
        first = ": ".join(refused[0])
        message = f"{len(refused):,} refused, with the cause under `note`; the first is {first}"
        warnings.warn(message, stacklevel=stacklevel)


def _warn_of_doubts(estimates: Sequence[tuple[str, Estimate]], stacklevel: int = 3) -> None:
    doubted = [
        f"{name}: {doubts[0]}"
        for name, found in estimates
        if (doubts := [note for note in found.notes if note != NOT_CONVERGED])
    ]
    if doubted:
        message = (
            f"{len(doubted):,} in doubt, with the cause under `note`; the first is {doubted[0]}"
        )
        warnings.warn(message, OutOfDepthWarning, stacklevel=stacklevel)
