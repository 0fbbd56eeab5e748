"""Open a reference, however it is held, on the energy scale of a screen."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from eform.data.id_prop import read_id_prop
from eform.data.sources import DataSettings, open_data
from eform.errors import InputError, one_line, printable, require
from eform.io.content import as_text, read_bytes, read_opening
from eform.io.reader import format_of, read_file
from eform.potential.scales import SCALES, UNSTATED, check_scale, elemental_energies
from eform.thermo.references import entries
from eform.thermo.references.query import query_entries
from eform.thermo.references.record import LOWEST_FORMATION_ENERGY, Reference, System, warn
from eform.thermo.references.tables import Rows, meaning_of, read_table, split_table

__all__ = ["Reference", "open_reference"]

TEXT_TABLES = (".csv", ".tsv", ".txt", ".dat")
# Matbench's layout is an object too, and is far too large to be read whole.
HOLDS_ENTRIES = re.compile(
    r'\s*(\[|{\s*"[A-Z])|.*?(Entry"|entries"|"composition"|"formula)', re.DOTALL
)
STATE_IT = f"state it with --reference-scale, as one of {', '.join(SCALES)}"


class Wanted(NamedTuple):
    scale: str | None
    systems: Sequence[System] | None
    label: str
    stated: str | None


def open_reference(
    reference: Any = None,
    scale: str | None = "mp2019",
    systems: Sequence[System] | None = None,
    label: str = "e_form",
    reference_scale: str | None = None,
) -> Reference:
    """`reference` is `matbench` (None), `mp`, `demo`, a path, a table, or pymatgen's entries.

    Only what lies within the candidates' `systems` is asked for or converted. `reference_scale` is
    for a reference that does not state its own; with neither, it is taken to be on `scale`.
    """
    if reference_scale not in (None, scale):
        check_scale(reference_scale)
    wanted = Wanted(scale, systems, label, reference_scale)
    name = reference if isinstance(reference, str) else "matbench" if reference is None else ""
    if name in ("matbench", "demo"):
        return _data_set(DataSettings(name, None, label), wanted)
    if name == "mp":
        require(scale in SCALES, UNSTATED)
        require(bool(systems), "a query of the Materials Project needs chemical systems")
        title, found = query_entries(systems or ())
        require(bool(found), f"{title} has no entry with the candidates' elements")
        return entries.from_calculations(title, found, scale, systems)
    is_path = isinstance(reference, str | PathLike)
    path = Path(reference).expanduser() if is_path else None
    try:
        opened = _file(path, wanted) if path else _content("the reference", reference, wanted)
    except InputError as error:
        raise InputError(f"{path or 'the reference'}: {error}") from error
    return opened or _data_set(DataSettings("file", str(path), label), wanted)


def _file(path: Path, wanted: Wanted) -> Reference | None:
    """None for a data set of labelled structures."""
    name, plain = printable(path.name), path.name.lower().removesuffix(".gz")
    if not path.is_file():
        return None
    if plain.endswith(TEXT_TABLES) and not _lists_structure_files(path, wanted.label):
        if table := split_table(as_text(read_bytes(path))):
            return _table(name, *table, wanted)
        require(plain.endswith(".csv"), "it needs a header with the columns formula and e_form")
    if plain.endswith((".json", ".jsonl")):
        opening = read_opening(path).replace(b"\0", b"").decode("ascii", "ignore")
        if HOLDS_ENTRIES.match(opening) and not re.match(r'\s*{\s*"(data|index|columns)"', opening):
            return _content(name, _parse(as_text(read_bytes(path)), plain), wanted)
    return None


def _lists_structure_files(path: Path, label: str) -> bool:
    try:
        return path.name.lower() == "id_prop.csv" or bool(read_id_prop(path, label))
    except InputError:
        return False


def _parse(text: str, name: str) -> Any:
    decoder = json.JSONDecoder(object_hook=entries.as_entry)
    try:
        if name.endswith(".jsonl"):
            return [decoder.decode(line) for line in text.split("\n") if line.strip()]
        return decoder.decode(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"it is truncated, too deep or not JSON: {one_line(error)}") from error


def _content(name: str, content: Any, wanted: Wanted) -> Reference:
    if hasattr(content, "columns"):
        header, rows = [str(column) for column in content.columns], content.to_numpy(object)
        if content.index.name is not None:
            return _content(name, content.reset_index(allow_duplicates=True), wanted)
        if (scale := content.attrs.get("scale")) and not wanted.stated and "scale" not in header:
            return _content(name, content.assign(scale=scale), wanted)
        return _table(name, header, [*enumerate(rows, 1)], wanted)
    try:
        found = list(entries.entries_in(content))
    except RecursionError:
        raise InputError("it is nested too deeply") from None
    if found:
        return _entries(name, found, wanted)
    if hasattr(content, "items"):
        pairs: Rows = [*enumerate(content.items(), 1)]
        return _table(name, ["formula", "energy"], pairs, wanted._replace(label="energy"))
    are_records = isinstance(content, list) and all(isinstance(one, Mapping) for one in content)
    require(are_records and bool(content), "it holds neither entries nor formulas with energies")
    header = list(dict.fromkeys(key for record in content for key in record))
    cells = ([record.get(key, "") for key in header] for record in content)
    return _table(name, header, [*enumerate(cells, 1)], wanted)


def _entries(name: str, found: list[entries.Entry], wanted: Wanted) -> Reference:
    if entries.are_calculations(found) and wanted.stated != "own":
        require(wanted.scale in SCALES, f"{UNSTATED}; if both share one, add --reference-scale own")
        return entries.from_calculations(name, found, wanted.scale, wanted.systems)
    is_total = (wanted.stated or wanted.scale) == "total"
    return _settle(*entries.as_given(name, found, is_total, wanted.systems), wanted)


def _table(name: str, header: list[str], rows: Rows, wanted: Wanted) -> Reference:
    reference, column = read_table(name, header, rows, wanted.label)
    return _settle(reference, meaning_of(column).is_formation, wanted)


def _data_set(settings: DataSettings, wanted: Wanted) -> Reference:
    """One that states no scale is taken, with no warning, to be on mp2019 or a model's own."""
    data, meaning = open_data(settings), meaning_of(wanted.label)
    table = data.table
    known = "mp2019" if data.target.scale == "mp2019" else _scale_of_frames(settings)
    reference = Reference.of_table(table, np.arange(len(table)), data.name, known)
    if wanted.scale == "own" and known not in (None, "total"):
        warn(data.name, f"distances hold only if the model's labels are on its scale, {known}")
        return replace(reference, scale="own")
    usual = wanted.scale if wanted.scale in ("own", "mp2019") and not wanted.stated else None
    reference = replace(reference, scale=known or meaning.scale or usual)
    if reference.scale == "own":
        return reference
    # As ASE's `energy` is.
    is_total = (reference.scale or wanted.stated or wanted.scale) == "total"
    if meaning.per_formula or (is_total and wanted.label.lower() in ("energy", "free_energy")):
        reference = replace(reference, energies=table.labels / table.sizes)
    try:
        return _settle(reference, meaning.is_formation, wanted)
    except InputError as error:
        raise InputError(f"{data.name}: {error}") from error


def _scale_of_frames(settings: DataSettings) -> str | None:
    """What the key `scale` says of `e_form`, as in a screen's `relaxed.extxyz`."""
    path = Path(settings.path or "")
    if settings.label != "e_form" or format_of(path.name) not in ("extxyz", "traj", "db"):
        return None
    stated = (
        str(entry.atoms.info.get("scale")).lower() for entry in read_file(path) if entry.atoms
    )
    scales = sorted(set(takewhile(SCALES.__contains__, stated)))
    require(len(scales) < 2, f"{path} mixes the scales {' and '.join(scales)}: keep one")
    return next(iter(scales), None)


def _settle(reference: Reference, is_formation: bool, wanted: Wanted) -> Reference:
    """Decide which scale the energies are on, check that they can be, and convert them."""
    own, stated = reference.scale, wanted.stated
    require(not (own and stated) or own == stated, f"it is on the scale {own}, not {stated}")
    source = own or stated or wanted.scale
    if source == "total":
        # Our own tables call a total energy e_form too.
        require(
            bool(own) or not is_formation, f"its formation energies need their scale: {STATE_IT}"
        )
    else:
        reference.check_formation_energies("for total energies, add --reference-scale total")
    if not (own or stated):
        warn(reference.name, f"it states no scale, and is taken to be on {source}: {STATE_IT}")
    if source == "total" and wanted.scale != "total":
        reference = _from_own_elements(reference)
    return replace(reference, scale=source).on_scale(wanted.scale, wanted.systems)


def _from_own_elements(reference: Reference) -> Reference:
    """Total energies, moved so that the reference's elements lie where the scale has them."""
    usual = elemental_energies()
    shifts = np.nan_to_num(usual - reference.element_energies())
    reference = replace(reference, energies=reference.energies + reference.mean_of(shifts))
    # Corrections for oxygen and +U move a compound by up to an eV.
    too_low = reference.energies - reference.mean_of(usual) < LOWEST_FORMATION_ENERGY - 1
    require(
        not too_low.any(),
        f"{reference.ids[too_low.argmax()]} lies far below its elements: give eV/atom, or name "
        "the column total_energy for the energies of whole formulas",
    )
    return reference
