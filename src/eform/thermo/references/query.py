"""The Materials Project's entries for some chemical systems. Each system is asked for once."""

import datetime
from collections.abc import Iterable, Sequence
from itertools import combinations

from ase.data import chemical_symbols

from eform.data.materials_project import Document, database_version, query
from eform.errors import InputError, require
from eform.storage import cache_root, read_record, write_json
from eform.thermo.references.entries import Entry, entries_in
from eform.thermo.references.record import System

FORMAT = 1
QUERY = {
    "thermo_types": "GGA_GGA+U",
    "_fields": "material_id,chemsys,deprecated,energy_type,entries",
}
SYSTEMS_PER_QUERY = 50  # their names must fit in an address
MAX_ELEMENTS = 12  # each element doubles the subsystems


def query_entries(systems: Sequence[System]) -> tuple[str, list[Entry]]:
    """A name that gives the release and the date, and the entries of all the subsystems."""
    folder, names = cache_root() / "materials_project" / "systems", _subsystems(systems)
    new = [name for name in names if not (folder / f"{name}.json").exists()]
    database = None
    for start in range(0, len(new), SYSTEMS_PER_QUERY):
        found = _fetch(new[start : start + SYSTEMS_PER_QUERY])
        database = database if start else database_version()
        about = {"format": FORMAT, "date": datetime.date.today().isoformat(), "database": database}
        for name, own in found.items():
            write_json(folder / f"{name}.json", about | {"entries": [*map(_trimmed, own)]})
    entries: list[Entry] = []
    releases, dates = set(), set()
    for name in names:
        record = read_record(folder / f"{name}.json", FORMAT)
        entries += entries_in(record["entries"])
        releases.add(record["database"])
        dates.add(record["date"])
    known = sorted(filter(None, releases))
    period = " to ".join(sorted({min(dates), max(dates)}))
    title = f"Materials Project {' and '.join(known)}".strip() + f", queried {period}"
    return title, entries


def _subsystems(systems: Iterable[System]) -> list[str]:
    names: set[str] = set()
    for system in systems:
        symbols = sorted(chemical_symbols[number] for number in system)
        require(
            len(symbols) <= MAX_ELEMENTS,
            f"a query takes candidates of up to {MAX_ELEMENTS} elements, not {'-'.join(symbols)}",
        )
        for size in range(1, len(symbols) + 1):
            names.update(map("-".join, combinations(symbols, size)))
    return sorted(names)


def _fetch(names: list[str]) -> dict[str, list[Document]]:
    documents = query("materials/thermo", {**QUERY, "chemsys": ",".join(names)})
    found: dict[str, list[Document]] = {name: [] for name in names}
    try:
        # This route cannot sort, so a page may repeat a document and lose another.
        if len({document["material_id"] for document in documents}) < len(documents):
            raise InputError("the Materials Project sent an entry twice: try again")
        for document in sorted(documents, key=lambda document: document["material_id"]):
            if not document.get("deprecated"):
                entry = document["entries"][document["energy_type"]]
                require(any(entries_in(entry)), f"{document['material_id']} has no energy")
                found[document["chemsys"]].append(entry | {"entry_id": document["material_id"]})
    except (KeyError, TypeError) as error:
        raise InputError(f"an entry of the Materials Project is incomplete ({error!r})") from error
    return found


def _trimmed(entry: Document) -> Document:
    """What a reference reads. The rest is large, and may hold NaN, which JSON does not allow."""
    kept = ("entry_id", "composition", "energy", "correction", "structure")
    given = entry.get("parameters") or {}
    potcars = given.get("potcar_symbols") or [
        p.get("titel") for p in given.get("potcar_spec") or ()
    ]
    return {key: entry.get(key) for key in kept} | {
        "energy_adjustments": [{"name": a["name"]} for a in entry.get("energy_adjustments") or ()],
        "parameters": {"run_type": given.get("run_type") or "GGA", "potcar_symbols": potcars},
    }
