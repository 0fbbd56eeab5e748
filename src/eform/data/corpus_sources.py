"""Where a corpus comes from: `matcalc`, the Materials Project, or the user."""

import datetime
import os
from dataclasses import dataclass
from typing import Any

import requests

from eform.crystal.record import crystal_from_dict
from eform.data.corpus import Corpus, Polymorph, matcalc_corpus
from eform.data.sources import DataSettings, open_data
from eform.errors import InputError, one_line
from eform.storage import cache_root, read_record, write_json

FORMAT = 1
ENDPOINT = "https://api.materialsproject.org/"
QUERY = {
    "nelements_min": "1",
    "nelements_max": "1",
    "deprecated": "false",
    "_fields": "material_id,structure,energy_above_hull",
    "_sort_fields": "material_id",
    "_limit": "500",
}


@dataclass(frozen=True)
class CorpusSettings:
    source: str = "matcalc"
    path: str | None = None
    label: str = "e_form"
    date: str | None = None


def open_corpus(settings: CorpusSettings) -> Corpus:
    if settings.source == "matcalc":
        return matcalc_corpus()
    if settings.source == "mp":
        return _materials_project(settings.date)
    if settings.source != "file":
        raise InputError(f"corpus must be matcalc, mp or file, not {settings.source!r}")
    data = open_data(DataSettings("file", settings.path, settings.label))
    table = data.table
    rows = enumerate(zip(table.ids.tolist(), table.labels.tolist(), strict=True))
    return Corpus(data.name, [Polymorph(name, table.crystal(i), e) for i, (name, e) in rows])


def _materials_project(date: str | None) -> Corpus:
    folder, today = cache_root() / "materials_project", datetime.date.today().isoformat()
    cached = sorted(path.stem for path in folder.glob("[0-9]*.json"))
    date = today if date == "today" else date or max(cached, default=today)
    if date in cached:
        return _as_corpus(read_record(folder / f"{date}.json", FORMAT))
    if date != today:
        raise InputError(f"no query of {date} is cached; there are: {', '.join(cached) or 'none'}")
    try:
        record = {"format": FORMAT, "date": date, **_query()}
        corpus = _as_corpus(record)
    except (requests.RequestException, KeyError, TypeError) as error:
        raise InputError(f"the Materials Project query failed: {one_line(error)}") from error
    write_json(folder / f"{date}.json", record)
    return corpus


def _query() -> dict[str, Any]:
    """Page through the summaries. pymatgen's client would drop the database version."""
    key = os.environ.get("MP_API_KEY", "").strip()
    if not key:
        raise InputError("corpus=mp needs your Materials Project key in MP_API_KEY")
    url = os.environ.get("MP_API_ENDPOINT", ENDPOINT).rstrip("/") + "/materials/summary/"
    entries: list[dict[str, Any]] = []
    while True:
        query = {**QUERY, "_skip": str(len(entries))}
        reply = requests.get(url, query, headers={"X-API-KEY": key}, timeout=(5, 120))
        reply.raise_for_status()
        page = reply.json()
        entries += page["data"]
        if entries and len(entries) >= page["meta"]["total_doc"]:
            return {"database": page["meta"].get("db_version"), "entries": entries}
        if not page["data"]:
            raise InputError(f"the Materials Project's reply ended after {len(entries)} entries")


def _as_corpus(record: dict[str, Any]) -> Corpus:
    polymorphs = [
        Polymorph(row["material_id"], crystal_from_dict(row["structure"]), row["energy_above_hull"])
        for row in record["entries"]
        if row["energy_above_hull"] is not None
    ]
    database = f" {record['database']}" if record["database"] else ""
    return Corpus(f"Materials Project{database}, queried {record['date']}", polymorphs)
