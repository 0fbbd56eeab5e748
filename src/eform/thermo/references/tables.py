"""A reference from a table of formulas and energies: a CSV, a DataFrame, or records."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from pymatgen.core import Composition

from eform.data.reading import errors_in
from eform.errors import InputError, require
from eform.io.tables import number, split_table
from eform.structure.record import Crystal, as_crystal
from eform.thermo.references.alignment import Listing, Wanted
from eform.thermo.references.entries import ASK_FOR_GGA, PLAIN, WITH_HUBBARD
from eform.thermo.references.record import Reference, reduced_counts

# Columns' names, without their case, marks and unit, in order of preference.
FORMULAS = (
    *("formula", "formulapretty", "prettyformula", "reducedformula", "fullformula"),
    *("chemicalformula", "composition", "compound"),
)
STRUCTURES = ("atoms", "structure")
IDS = ("id", "materialid", "mpid", "entryid", "mbid", "jid", "source", "name")
FUNCTIONALS = ("thermotype", "energytype", "runtype", "functional", "xc")
FORMATION = re.compile(r"eform|formation(energy|enthalpy)|(delta|d)?[eh]f$|delta[eh]$")
ENERGIES = (FORMATION, re.compile("uncorrectedenergy"), re.compile("(total|final)?energy$|etot"))
OTHER_UNIT = re.compile(r"(?<![a-z])(mev|kj|kcal|ry|ha|hartree)(?![a-z])", re.I)
PER_FORMULA = re.compile(r"(per|/)[ _]*(f\.?u|formula|cell)", re.I)
PER_ATOM = re.compile(r"(per|/)[ _]*atom", re.I)
BLANK = ("", "nan", "none", "na", "n/a", "#n/a", "<na>", "null", "-", "–", "—")
GGA = ("GGA_GGA+U", *PLAIN, *WITH_HUBBARD)
SUMMARY = (
    "it looks like a Materials Project summary, whose energies mix GGA and r2SCAN. Export "
    'thermo_types=["GGA_GGA+U"] with the column thermo_type; or, if you know its scale'
)
Rows = Iterable[tuple[int, Sequence[Any]]]  # each with its number


class Meaning(NamedTuple):
    """What an energy's name says of it."""

    scale: str | None
    is_formation: bool
    per_formula: bool


class Phase(NamedTuple):
    id: str
    counts: np.ndarray
    energy: float
    crystal: Crystal | None
    scale: str
    functional: str


def meaning_of(label: str) -> Meaning:
    name = _plain(label)
    is_formation = bool(FORMATION.match(name))
    scale = next((one for one in ("mp2019", "mp2020") if one in label.lower()), None)
    if not is_formation and re.match("uncorrected|total|etot|final", name):
        scale = "total"
    is_whole = scale == "total" and not PER_ATOM.search(label)
    return Meaning(scale, is_formation, is_whole or bool(PER_FORMULA.search(label)))


def list_text(name: str, text: str, wanted: Wanted) -> Listing:
    header, rows = split_table(text, _is_formula, lambda column: _plain(column) in FORMULAS)
    if header is None:
        is_pairs = all(len(cells) <= 2 for _, cells in rows)
        require(is_pairs, "it needs a header with the columns formula and e_form")
        header = ["formula", wanted.label]
    return list_table(name, header, rows, wanted)


def list_table(name: str, header: Sequence[str], rows: Rows, wanted: Wanted) -> Listing:
    """The energies as they stand, but per atom."""
    column = header[energy := _energy_column(header, wanted.label)]
    require(not OTHER_UNIT.search(column), f"{column} must be in eV/atom")
    meaning = meaning_of(column)
    kinds = {"formula": FORMULAS, "structure": STRUCTURES, "id": IDS, "functional": FUNCTIONALS}
    places = {kind: _find(header, names) for kind, names in (kinds | {"scale": ["scale"]}).items()}
    columns = {kind: at for kind, at in places.items() if at is not None} | {"energy": energy}
    require("formula" in columns or "structure" in columns, f"it has no formula among {header}")
    phases = []
    for line, given in rows:
        with errors_in(f"row {line}"):
            require(len(given) <= len(header), f"it has {len(given)} columns, not {len(header)}")
            cells = {kind: given[at] if at < len(given) else "" for kind, at in columns.items()}
            # A screen's own table ends with the structures that it refused, which have neither.
            if _text(cells["energy"]) or str(cells.get("formula")) not in ("", "nan"):
                phases.append(_phase(cells, meaning.per_formula))
    require(any(math.isfinite(one.energy) for one in phases), "it has no rows with an energy")
    scales = sorted(filter(None, {meaning.scale, *(one.scale for one in phases)}))
    require(len(scales) < 2, f"it mixes the scales {' and '.join(scales)}: keep one")
    # These two names are those of today's Materials Project service.
    is_export = "formulapretty" in map(_plain, header) and column == "formation_energy_per_atom"
    is_thermo = meaning.is_formation and "thermotype" in map(_plain, header)
    if (is_export or is_thermo) and all(one.functional for one in phases):
        scales.append("mp2020")
    ids, counts, energies, crystals, *_ = zip(*phases, strict=True)
    arrays = np.array(counts), np.array(energies), np.array([len(one or ()) for one in crystals])
    reference = Reference(name, next(iter(scales), None), ids, *arrays, crystals.__getitem__)
    if wanted.stated != "own":
        reference = _gga_alone(reference, phases, "id" in columns)
    listing = Listing(reference, named_formation=meaning.is_formation)
    return listing._replace(why_unstated=SUMMARY) if is_export else listing


def _phase(cells: dict[str, Any], per_formula: bool) -> Phase:
    given = cells.get("structure")
    crystal = as_crystal(given) if hasattr(given, "numbers") or hasattr(given, "sites") else None
    formula = cells.get("formula", crystal and crystal.formula)
    amounts, energy = _amounts(formula), number(cells["energy"])
    if energy is None and _text(cells["energy"]):
        raise InputError(f"the energy {str(cells['energy'])[:50]!r} is not a number")
    atoms = len(crystal) if crystal and "formula" not in cells else sum(amounts.values())
    return Phase(
        _text(cells.get("id")) or str(formula),
        reduced_counts(amounts),
        math.nan if energy is None else energy / (atoms if per_formula else 1),
        crystal,
        _text(cells.get("scale")).lower(),
        _text(cells.get("functional")).upper().removeprefix("THERMOTYPE."),
    )


def _gga_alone(reference: Reference, phases: Sequence[Phase], has_ids: bool) -> Reference:
    """A row of another functional leaves a gap, unless its material has a GGA row too."""
    foreign = {row: one for row, one in enumerate(phases) if one.functional not in ("", *GGA)}
    usable = {one.id for row, one in enumerate(phases) if row not in foreign}
    require(bool(usable), f"its rows are {phases[0].functional}, not GGA: {ASK_FOR_GGA}")
    gaps = {row: f"is {one.functional} ({ASK_FOR_GGA})" for row, one in foreign.items()}
    spare = [has_ids and row in foreign and one.id in usable for row, one in enumerate(phases)]
    return reference.with_gaps(gaps).without(np.array(spare))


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


def _is_formula(cell: str) -> bool:
    try:
        return bool(_amounts(cell))
    except InputError:
        return False


def _text(cell: Any) -> str:
    text = str(cell).strip()
    return "" if text.lower() in BLANK else text


def _amounts(formula: Any) -> dict[str, float]:
    try:
        if isinstance(formula, str):
            formula = unicodedata.normalize("NFKC", formula)  # subscripts
            if len(formula) > 500 or not re.fullmatch(r"[A-Z(\[][A-Za-z0-9.()\[\] ]*", formula):
                raise ValueError
        return dict(Composition(formula, strict=True).get_el_amt_dict())
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{str(formula)[:50]!r} is not a chemical formula") from error
