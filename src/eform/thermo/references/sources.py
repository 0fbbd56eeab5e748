"""Open a reference, however it is held, for the hull of a screen."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from eform.data.frame_labels import frame_values
from eform.data.id_prop import read_id_prop
from eform.data.settings import DataSettings
from eform.data.sources import open_data
from eform.errors import InputError, one_line, printable, require
from eform.io.content import as_text, read_bytes, read_opening
from eform.io.formats import format_of, unpacked_name
from eform.io.reader import read_file
from eform.potential.model import Model
from eform.potential.scales import SCALES, check_scale
from eform.thermo.references.alignment import Listing, Wanted, align
from eform.thermo.references.entries import as_entry, entries_in, list_entries
from eform.thermo.references.query import query_entries
from eform.thermo.references.record import Reference, System
from eform.thermo.references.tables import list_table, list_text, meaning_of

NAMES, BUILT_IN = ("matbench", "mp", "demo"), "builtin:"
TEXT_TABLES = (".csv", ".tsv", ".txt", ".dat")
# Matbench's layout is an object too, and is far too large to be read whole.
MATBENCH_LAYOUT = re.compile(r'\s*{\s*"(data|index|columns)"')
HOLDS_ENTRIES = re.compile(
    r'\s*(\[|{\s*"[A-Z])|.*?(Entry"|entries"|"composition"|"formula)', re.DOTALL
)


def open_reference(
    reference: Any = None,
    scale: str | None = "mp2019",
    systems: Sequence[System] | None = None,
    label: str = "e_form",
    reference_scale: str | None = None,
    model: Model[Any] | None = None,
) -> Reference:
    """`reference` is `matbench` (None), `mp`, `demo`, a path, a table, or pymatgen's entries.

    `scale` is that of the candidates' energies, which `model` predicts. Only what lies within
    their `systems` is asked for or converted. `reference_scale` is for one that states no scale.
    """
    if isinstance(reference, Reference) and reference.screen_scale:
        require(reference.screen_scale == scale, f"it was opened for {reference.screen_scale}")
        return reference
    if reference_scale not in (None, "own"):
        check_scale(reference_scale)
    wanted = Wanted(scale, systems, label, reference_scale, scale)
    if model:
        wanted = wanted._replace(
            model_scale=model.labels_scale,
            model_data=model.provenance.get("data", {}).get("sha256"),
            old_ytterbium=model.has_old_ytterbium,
        )
    if name := _built_in(reference):
        place, read = name, partial(_named, name)
    elif isinstance(reference, str | os.PathLike):
        place, read = str(path := Path(reference).expanduser()), partial(_file, path)
    else:
        place, read = "the reference", partial(_content, "the reference", reference)
    try:
        return align(read(wanted), wanted)
    except InputError as error:
        cause = str(error)
        raise InputError(cause if cause.startswith(place) else f"{place}: {cause}") from error


def _built_in(reference: Any) -> str | None:
    if not isinstance(reference, str):
        return "matbench" if reference is None else None
    require(
        reference not in NAMES or not Path(reference).exists(),
        f"the reference {reference} is ambiguous: write ./{reference} for what lies here under "
        f"that name, or {BUILT_IN}{reference} for eform's",
    )
    return name if (name := reference.removeprefix(BUILT_IN)) in NAMES else None


def _named(name: str, wanted: Wanted) -> Listing:
    if name != "mp":
        return _data_set(DataSettings(name, None, wanted.label), wanted)
    require(bool(wanted.systems), "a query of the Materials Project needs chemical systems")
    title, found = query_entries(wanted.systems or ())
    require(bool(found), f"{title} has no entry with the candidates' elements")
    return list_entries(title, found, wanted)


def _file(path: Path, wanted: Wanted) -> Listing:
    name, plain = printable(path.name), unpacked_name(path.name).lower()
    if path.is_file() and plain.endswith(TEXT_TABLES) and not _lists_files(path, wanted.label):
        return list_text(name, as_text(read_bytes(path)), wanted)
    if plain.endswith((".json", ".jsonl")):
        opening = read_opening(path).replace(b"\0", b"").decode("ascii", "ignore")
        if not opening or (HOLDS_ENTRIES.match(opening) and not MATBENCH_LAYOUT.match(opening)):
            return _content(name, _parse(as_text(read_bytes(path)), plain), wanted)
    # A label that the user names is an energy, whatever it is called.
    scale = None if wanted.label == "e_form" else "own"
    settings = DataSettings("file", str(path), wanted.label, scale=scale)
    per_cell = meaning_of(wanted.label).per_formula or settings.divides(holds_frames=False)
    return _data_set(replace(settings, per_cell=per_cell), wanted)


def _lists_files(path: Path, label: str) -> bool:
    """Whether it is a table of structure files, and not one of formulas."""
    try:
        read_id_prop(path, label)
    except InputError:
        return path.name.lower() == "id_prop.csv"
    return True


def _parse(text: str, name: str) -> Any:
    decoder = json.JSONDecoder(object_hook=as_entry)
    try:
        if name.endswith(".jsonl") and not text.lstrip().startswith("["):
            return [decoder.decode(line) for line in text.split("\n") if line.strip()]
        return decoder.decode(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"it is truncated, too deep or not JSON: {one_line(error)}") from error


def _content(name: str, content: Any, wanted: Wanted) -> Listing:
    if hasattr(content, "columns"):
        table = content.reset_index(allow_duplicates=True) if content.index.name else content
        if (scale := content.attrs.get("scale")) and not wanted.stated and "scale" not in table:
            table = table.assign(scale=scale)
        header = [str(column) for column in table.columns]
        return list_table(name, header, enumerate(table.to_numpy(object), 1), wanted)
    try:
        found = list(entries_in(content))
    except RecursionError:
        raise InputError("it is nested too deeply") from None
    if found:
        return list_entries(name, found, wanted)
    if hasattr(content, "items"):
        pairs = enumerate(content.items(), 1)
        return list_table(name, ["formula", "energy"], pairs, wanted._replace(label="energy"))
    are_records = isinstance(content, list) and all(isinstance(one, Mapping) for one in content)
    require(are_records and bool(content), "it holds neither entries nor formulas with energies")
    header = list(dict.fromkeys(key for record in content for key in record))
    cells = ([record.get(key, "") for key in header] for record in content)
    return list_table(name, header, enumerate(cells, 1), wanted)


def _data_set(settings: DataSettings, wanted: Wanted) -> Listing:
    data, meaning = open_data(settings), meaning_of(wanted.label)
    require(data.target.is_energy, f"it holds {data.target}, which is no energy")
    require(not any(data.reading.scales), "it holds frames that a model labelled, not known phases")
    # The demo holds elements alone, which no scale corrects.
    is_known = data.target.scale == "mp2019" or settings.source == "demo"
    scale = "mp2019" if is_known else _scale_of_frames(settings) or meaning.scale
    reference = Reference.of_table(data.table, np.arange(len(data.table)), data.name, scale)
    is_model_data = data.digest == wanted.model_data
    if wanted.model_data and not is_model_data and wanted.label == "energy":
        with suppress(InputError):  # a run on frames reads that label without naming it
            is_model_data = open_data(replace(settings, label=None)).digest == wanted.model_data
    return Listing(reference, meaning.is_formation, is_model_data)


def _scale_of_frames(settings: DataSettings) -> str | None:
    """What every frame's key `scale` says of `e_form`, as in a screen's `relaxed.extxyz`."""
    path, scales = Path(settings.path or ""), set[str]()
    if settings.label != "e_form" or format_of(path.name) not in ("extxyz", "traj", "db"):
        return None
    for entry in read_file(path):
        scale = str(entry.atoms and frame_values(entry.atoms).get("scale")).lower()
        if scale not in (*SCALES, "own"):
            return None
        scales.add(scale)
        require(len(scales) < 2, f"it mixes the scales {' and '.join(sorted(scales))}: keep one")
    return next(iter(scales), None)
