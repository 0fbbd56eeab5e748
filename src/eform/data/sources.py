"""Where a data set comes from, and its table in the cache."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pooch

from eform.data import matbench
from eform.data.cache import cached_folder
from eform.data.corpus import matcalc_corpus
from eform.data.parquet import read_parquet
from eform.data.table import CrystalTable, Row
from eform.errors import InputError
from eform.model.target import FORMATION_ENERGY, Target

# Files with a published name, by sha256.
KNOWN_FILES = {
    matbench.SHA256: "Matbench mp_e_form",
    "124c40b7627190c86d3fc5296ad7e5b1970e6099fcfa2a94be0ec6ebcd3ed5bf": "rebuilt Matbench",
}


@dataclass(frozen=True)
class DataSettings:
    """`source` is matbench, demo or file. `label` names an extxyz file's target, in eV/atom."""

    source: str = "matbench"
    path: str | None = None
    label: str = "e_form"

    def __post_init__(self) -> None:
        if self.source not in ("matbench", "demo", "file"):
            raise InputError(f"data must be matbench, demo or file, not {self.source!r}")
        if self.source == "file" and not self.path:
            raise InputError("data=file needs data.path=<file or folder>")
        if self.source != "file" and self.path:
            raise InputError("data.path needs data=file")


@dataclass(frozen=True)
class DataSet:
    """A table in the cache. `digest` identifies the content that it was read from."""

    name: str
    digest: str
    folder: Path
    table: CrystalTable
    target: Target = FORMATION_ENERGY

    @property
    def provenance(self) -> dict[str, str | bool]:
        return {
            "name": self.name,
            "sha256": self.digest,
            "official": self.digest == matbench.SHA256,
        }


def open_data(settings: DataSettings) -> DataSet:
    """Read the data once; later calls only map the cached arrays."""
    if settings.source == "demo":
        return _cached("demo (matcalc's elemental structures)", matcalc_corpus().fingerprint, _demo)
    path = matbench.fetch() if settings.source == "matbench" else Path(str(settings.path))
    path = path.expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist")
    try:
        return _open_path(path, settings.label)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _open_path(path: Path, label: str) -> DataSet:
    name = path.name.lower().removesuffix(".gz")
    if path.is_file() and name.endswith((".parquet", ".json")):
        digest = pooch.file_hash(str(path))
        read = read_parquet if name.endswith(".parquet") else matbench.read_json
        return _cached(KNOWN_FILES.get(digest, path.name), digest, lambda: read(path))
    # Imported here, so that training from Parquet or JSON needs no pymatgen.
    from eform.data.labelled_files import open_labelled

    digest, rows = open_labelled(path, label)
    return _cached(path.resolve().name, digest, rows)


def _cached(name: str, digest: str, rows: Callable[[], Iterable[Row]]) -> DataSet:
    folder = cached_folder("tables", digest, lambda into: CrystalTable.from_rows(rows()).save(into))
    return DataSet(name, digest, folder, CrystalTable.open(folder))


def _demo() -> Iterator[Row]:
    polymorphs = matcalc_corpus().polymorphs
    lowest: dict[str, float] = {}
    for row in polymorphs:
        lowest[row.element] = min(row.energy, lowest.get(row.element, row.energy))
    return (Row(row.id, row.crystal, row.energy - lowest[row.element]) for row in polymorphs)
