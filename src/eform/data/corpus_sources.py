"""Where a corpus comes from: `matcalc`, the Materials Project, or the user."""

import datetime
from dataclasses import dataclass
from typing import Any

from eform.data.corpus import Corpus, Polymorph, matcalc_corpus
from eform.data.materials_project import database_version, query
from eform.data.sources import DataSettings, open_data
from eform.errors import InputError, require
from eform.storage import cache_root, read_record, write_json
from eform.structure.record import crystal_from_dict

FORMAT = 1
QUERY = {
    "nelements_min": "1",
    "nelements_max": "1",
    "deprecated": "false",
    "_fields": "material_id,structure,energy_above_hull",
    "_sort_fields": "material_id",
}
# This route can neither sort nor leave out deprecated materials.
THERMO_QUERY = {
    "nelements_min": "1",
    "nelements_max": "1",
    "_fields": "material_id,deprecated,energy_above_hull,energy_type,entries",
}
THERMO_TYPE = "GGA_GGA+U"
MIXED = (
    "This is the published protocol's summary query, which can mix GGA and r2SCAN energies within "
    f"an element. corpus.thermo_type={THERMO_TYPE} takes GGA alone."
)


@dataclass(frozen=True)
class CorpusSettings:
    source: str = "matcalc"
    path: str | None = None
    label: str = "e_form"
    date: str | None = None
    thermo_type: str | None = None
    per_cell: bool | None = None

    def __post_init__(self) -> None:
        require(
            self.thermo_type is None or (self.source, self.thermo_type) == ("mp", THERMO_TYPE),
            f"corpus.thermo_type is for corpus=mp, and must be {THERMO_TYPE} or null",
        )


def open_corpus(settings: CorpusSettings) -> Corpus:
    if settings.source == "matcalc":
        return matcalc_corpus()
    if settings.source == "mp":
        return _materials_project(settings.date, settings.thermo_type)
    if settings.source != "file":
        raise InputError(f"corpus must be matcalc, mp or file, not {settings.source!r}")
    data = open_data(
        DataSettings("file", settings.path, settings.label, scale="own", per_cell=settings.per_cell)
    )
    table = data.table
    rows = enumerate(zip(table.ids.tolist(), table.labels.tolist(), strict=True))
    return Corpus(data.name, [Polymorph(name, table.crystal(i), e) for i, (name, e) in rows])


def _materials_project(date: str | None, thermo_type: str | None) -> Corpus:
    folder = cache_root() / "materials_project" / (thermo_type or "")
    today = datetime.date.today().isoformat()
    cached = sorted(path.stem for path in folder.glob("[0-9]*.json"))
    date = today if date == "today" else date or max(cached, default=today)
    if date in cached:
        return _as_corpus(read_record(folder / f"{date}.json", FORMAT), thermo_type)
    if date != today:
        raise InputError(f"no query of {date} is cached; there are: {', '.join(cached) or 'none'}")
    try:
        entries = _thermo_entries(thermo_type) if thermo_type else query("materials/summary", QUERY)
        if len({entry["material_id"] for entry in entries}) < max(len(entries), 1):
            raise InputError("the Materials Project sent no entries, or one twice: try again")
        record = {"format": FORMAT, "date": date, "database": database_version()}
        corpus = _as_corpus({**record, "entries": entries}, thermo_type)
    except (KeyError, TypeError) as error:
        raise InputError(f"an entry of the Materials Project is incomplete ({error!r})") from error
    write_json(folder / f"{date}.json", {**record, "entries": entries})
    return corpus


def _thermo_entries(thermo_type: str) -> list[dict[str, Any]]:
    """Rows like the summary's, each with the geometry of the calculation that gave its energy."""
    documents = query("materials/thermo", {**THERMO_QUERY, "thermo_types": thermo_type})
    return [
        {
            "material_id": document["material_id"],
            "structure": document["entries"][document["energy_type"]]["structure"],
            "energy_above_hull": document["energy_above_hull"],
        }
        for document in sorted(documents, key=lambda document: document["material_id"])
        if not document.get("deprecated")
    ]


def _as_corpus(record: dict[str, Any], thermo_type: str | None) -> Corpus:
    polymorphs = [
        Polymorph(row["material_id"], crystal_from_dict(row["structure"]), row["energy_above_hull"])
        for row in record["entries"]
        if row["energy_above_hull"] is not None
    ]
    source = " ".join(filter(None, ("Materials Project", record["database"], thermo_type)))
    return Corpus(f"{source}, queried {record['date']}", polymorphs, None if thermo_type else MIXED)
