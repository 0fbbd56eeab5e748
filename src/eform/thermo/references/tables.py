"""A reference from a table of formulas and energies: a CSV, a DataFrame, or records."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pymatgen.core import Composition

from eform.errors import InputError, require
from eform.structure.record import Crystal, as_crystal
from eform.thermo.references.record import Reference, reduced_counts, warn

SEPARATORS = "\t;|, "  # in order of trust: a comma may be a decimal mark
# Columns' names, without their case, marks and unit, in order of preference.
FORMULAS = (
    *("formula", "formulapretty", "prettyformula", "reducedformula", "fullformula"),
    *("chemicalformula", "composition", "compound"),
)
STRUCTURES = ("atoms", "structure")
IDS = ("id", "materialid", "mpid", "entryid", "mbid", "jid", "source", "name")
FORMATION = re.compile(r"eform|formation(energy|enthalpy)|(delta|d)?[eh]f$|delta[eh]$")
ENERGIES = (FORMATION, re.compile("uncorrectedenergy"), re.compile("(total|final)?energy$|etot"))
OTHER_UNIT = re.compile(r"(?<![a-z])(mev|kj|kcal|ry|ha|hartree)(?![a-z])", re.I)
PER_FORMULA = re.compile(r"(per|/)[ _]*(f\.?u|formula|cell)", re.I)
PER_ATOM = re.compile(r"(per|/)[ _]*atom", re.I)
BLANK = ("", "nan", "none", "na", "n/a", "<na>", "null")
Rows = list[tuple[int, Sequence[Any]]]  # each with its number


class Meaning(NamedTuple):
    """What an energy's name says of it."""

    scale: str | None
    is_formation: bool
    per_formula: bool


def meaning_of(label: str) -> Meaning:
    name = _plain(label)
    is_formation = bool(FORMATION.match(name))
    scale = next((one for one in ("mp2019", "mp2020") if one in name), None)
    if not is_formation and re.match("uncorrected|total|etot|final", name):
        scale = "total"
    is_whole = scale == "total" and not PER_ATOM.search(label)
    return Meaning(scale, is_formation, is_whole or bool(PER_FORMULA.search(label)))


def split_table(text: str) -> tuple[list[str], Rows] | None:
    """The header and the rows below it, or None if the text is no table of formulas."""
    lines = text.split("\n")
    for start, line in enumerate(lines[:100]):
        for separator in SEPARATORS:
            ((_, cells),) = _split([line.lstrip("#%! ")], separator) or [(0, [])]
            names = {_plain(cell) for cell in cells}
            # A comment or a title may well hold the word formula.
            is_header = separator != " " or all(map(_is_known, cells))
            if len(cells) > 1 and names.intersection(FORMULAS) and is_header:
                return list(cells), _split(lines[start + 1 :], separator, start + 1)
    for separator in SEPARATORS:
        rows = _split(lines, separator)
        if rows and len(cells := rows[0][1]) == 2 and _is_row(*cells):
            return ["formula", "energy"], rows
    return None


def read_table(name: str, header: Sequence[str], rows: Rows, label: str) -> tuple[Reference, str]:
    """The energies as they stand, but per atom, and the name of their column."""
    formula, structure = _find(header, FORMULAS), _find(header, STRUCTURES)
    energy, named, scale = (
        _energy_column(header, label),
        _find(header, IDS),
        _find(header, ["scale"]),
    )
    meaning = meaning_of(header[energy])
    require(formula is not None or structure is not None, f"it has no formula among {header}")
    require(not OTHER_UNIT.search(header[energy]), f"{header[energy]} must be in eV/atom")
    ids, counts, energies, crystals, scales = [], [], [], [], {meaning.scale}
    for number, given in rows:
        cells = dict(enumerate(given))
        try:
            extra = [cell for cell in given[len(header) :] if cell != ""]
            require(not extra, f"it has {len(given)} columns, and the header {len(header)}")
            if str(cells.get(energy, "")).strip().lower() in BLANK:
                continue
            crystal = _crystal(None if structure is None else cells.get(structure))
            text = crystal.formula if crystal and formula is None else cells.get(formula or 0, "")
            amounts = _amounts(text)
            atoms = sum(amounts.values()) if formula is not None or not crystal else len(crystal)
            counts.append(reduced_counts(amounts))
            energies.append(_number(cells[energy]) / (atoms if meaning.per_formula else 1))
        except InputError as error:
            raise InputError(f"row {number}: {error}") from error
        crystals.append(crystal)
        ids.append(str(text if named is None else cells.get(named) or text))
        if scale is not None and str(cells.get(scale, "")).lower() not in BLANK:
            scales.add(str(cells[scale]).lower())
    require(bool(ids), "it has no rows with an energy")
    if len(ids) < len(rows):
        warn(name, f"{len(rows) - len(ids):,} of its rows have no energy, and are left out")
    stated = sorted(filter(None, scales))
    require(len(stated) < 2, f"it mixes the scales {' and '.join(stated)}: keep one")
    reference = Reference(
        name, None, ids, np.array(counts), np.array(energies), crystals.__getitem__
    )
    # These two names are those of today's Materials Project service.
    is_export = "formula_pretty" in header and header[energy] == "formation_energy_per_atom"
    own = next(iter(stated), "mp2020" if is_export else None)
    return replace(reference, scale=own), header[energy]


def _energy_column(header: Sequence[str], label: str) -> int:
    found = [index for index, name in enumerate(header) if name.lower() == label.lower()]
    for pattern in ENERGIES if label == "e_form" else ():
        found = found or [i for i, name in enumerate(header) if pattern.match(_plain(name))]
    require(len(found) == 1, f"name its column of energies with --label: one of {list(header)}")
    return found[0]


def _find(header: Sequence[str], names: Iterable[str]) -> int | None:
    plain = [_plain(name) for name in header]
    return next((plain.index(name) for name in names if name in plain), None)


def _plain(name: str) -> str:
    bare = re.sub(r"[(\[/].*|[^a-z0-9]", "", name.lower().replace("δ", "delta"))
    return re.sub("(m?ev(per)?|per)(atom|fu|formula|formulaunit|cell)?$", "", bare)


def _is_known(name: str) -> bool:
    plain = _plain(name)
    return plain in (*FORMULAS, *IDS, "scale") or any(one.match(plain) for one in ENERGIES)


def _split(lines: list[str], separator: str, skipped: int = 0) -> Rows:
    trimmed = (line.strip(" ") for line in lines)
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True)
    try:
        rows = [(skipped + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"it is not CSV: {error}") from error
    return [(line, cells) for line, cells in rows if any(cells) and cells[0][:1] not in ("#", "%")]


def _is_row(formula: str, energy: str) -> bool:
    try:
        _amounts(formula), _number(energy)
    except InputError:
        return False
    return True


def _crystal(cell: Any) -> Crystal | None:
    return as_crystal(cell) if hasattr(cell, "numbers") or hasattr(cell, "sites") else None


def _amounts(formula: Any) -> dict[str, float]:
    try:
        if isinstance(formula, str):
            formula = unicodedata.normalize("NFKC", formula)  # subscripts
            if len(formula) > 500 or not re.fullmatch(r"[A-Z(\[][A-Za-z0-9.()\[\] ]*", formula):
                raise ValueError
        return dict(Composition(formula, strict=True).get_el_amt_dict())
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{str(formula)[:50]!r} is not a chemical formula") from error


def _number(cell: Any) -> float:
    try:
        value = float(str(cell).lstrip("'").replace(",", ".").replace("−", "-"))
    except ValueError:
        value = math.nan
    require(math.isfinite(value), f"the energy {str(cell)[:50]!r} is not a number")
    return value
