"""Where a data set comes from, and its table in the cache."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from eform.data import matbench
from eform.data.cache import cached_folder
from eform.data.corpus import matcalc_corpus
from eform.data.parquet import read_parquet
from eform.data.settings import DataSettings
from eform.data.table import CrystalTable, Row, content_digest
from eform.errors import InputError
from eform.potential.named import file_hash
from eform.potential.target import FORMATION_ENERGY, Target

__all__ = ["KNOWN_FILES", "DataSet", "DataSettings", "open_data"]

log = logging.getLogger(__name__)
# Files of formation energies with a published name, by sha256.
KNOWN_FILES = {
    matbench.SHA256: "Matbench mp_e_form",
    "124c40b7627190c86d3fc5296ad7e5b1970e6099fcfa2a94be0ec6ebcd3ed5bf": "rebuilt Matbench",
}


@dataclass(frozen=True)
class DataSet:
    """A table in the cache. `digest` identifies the content that it was read from.

    `task` is the Matbench task whose ids it has, if any. `learns_slopes` says that its forces and
    stress are labels; otherwise they only show which rows are not at rest.
    """

    name: str
    digest: str
    folder: Path
    table: CrystalTable
    target: Target = FORMATION_ENERGY
    task: str | None = None
    learns_slopes: bool = False

    @property
    def provenance(self) -> dict[str, str | bool]:
        return {
            "name": self.name,
            "sha256": self.digest,
            "official": self.digest == matbench.find_task(self.task or "mp_e_form").sha256,
        }


def open_data(settings: DataSettings) -> DataSet:
    """Read the data once; later calls only map the cached arrays."""
    if settings.source == "demo":
        name, digest = "demo (matcalc's elemental structures)", matcalc_corpus().fingerprint
        return _cached(name, digest, digest, _demo, settings.target())
    path = Path(settings.path).expanduser() if settings.path else matbench.fetch(settings.task)
    if not path.exists():
        raise InputError(f"{path} does not exist")
    try:
        name = path.name.lower().removesuffix(".gz")
        is_table = path.is_file() and name.endswith((".parquet", ".json"))
        if is_table or settings.source == "matbench":
            return _open_table(path, settings, name.endswith(".parquet"))
        return _open_structures(path, settings)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _open_table(path: Path, settings: DataSettings, is_parquet: bool) -> DataSet:
    task, label = matbench.find_task(settings.task), settings.label or "e_form"
    digest = file_hash(path) if path.is_file() else ""
    is_official, other = digest == task.sha256, matbench.official_task(digest)
    if settings.source == "matbench" and not is_official:
        remedy = f"set data.task={other.name}" if other else "other data needs data=file"
        raise InputError(f"it is not the official file of {task.dataset}: {remedy}")
    if other and not is_official:
        log.warning("%s is the file of %s: set data.task=%s", path, other.dataset, other.name)
    if is_parquet and label != "e_form":
        digest = content_digest([digest, label])
    name = f"Matbench {task.name}" if is_official else KNOWN_FILES.get(digest, path.name)
    is_mp2019 = settings.is_default_task and (is_official or digest in KNOWN_FILES)
    per_cell = settings.divides(holds_frames=False)
    target = settings.target(per_cell, is_mp2019)
    if not is_mp2019:
        settings.warn_of_label(target, per_cell)

    def rows() -> Iterator[Row]:
        found = read_parquet(path, label) if is_parquet else matbench.read_json(path, task.name)
        return _per_atom(found) if per_cell else found

    key = digest if settings.is_default_task and not per_cell else [digest, task.name, per_cell]
    if settings.frames:
        target.require_energy("data.frames=true")
        key = [key, "frames"]  # a table that an earlier release cached has no forces
    data = _cached(name, digest, key, rows, target)
    data = replace(data, learns_slopes=settings.frames and data.table.has_slopes)
    return replace(data, task=task.name) if is_mp2019 or not settings.is_default_task else data


def _open_structures(path: Path, settings: DataSettings) -> DataSet:
    # Imported here, so that training from Parquet or JSON needs no pymatgen.
    from eform.data.labelled_files import frame_keys, holds_frames, open_labelled

    per_cell = settings.divides(holds_frames(path, settings))
    target = settings.target(per_cell)
    settings.warn_of_label(target, per_cell)
    if settings.frames:
        target.require_energy("data.frames=true")
    digest, rows = open_labelled(path, settings)
    key = [digest, settings.frames, per_cell, vars(frame_keys(settings))]
    read = (lambda: _per_atom(rows())) if per_cell else rows
    data = _cached(path.resolve().name, digest, key, read, target)
    return replace(data, learns_slopes=settings.frames and data.table.has_slopes)


def _per_atom(rows: Iterable[Row]) -> Iterator[Row]:
    return (row._replace(label=row.label / max(len(row.crystal), 1)) for row in rows)


def _cached(
    name: str, digest: str, key: Any, rows: Callable[[], Iterable[Row]], target: Target
) -> DataSet:
    def build(into: Path) -> None:
        CrystalTable.from_rows(rows()).save(into)

    folder = cached_folder("tables", key, build, CrystalTable.open)
    return DataSet(name, digest, folder, CrystalTable.open(folder), target)


def _demo() -> Iterator[Row]:
    polymorphs = matcalc_corpus().polymorphs
    lowest: dict[str, float] = {}
    for row in polymorphs:
        lowest[row.element] = min(row.energy, lowest.get(row.element, row.energy))
    return (Row(row.id, row.crystal, row.energy - lowest[row.element]) for row in polymorphs)
