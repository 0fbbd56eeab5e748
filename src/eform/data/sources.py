"""Where a data set comes from, and its table in the cache."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from eform.cache import cached_folder
from eform.data import frames, matbench
from eform.data.corpus import matcalc_corpus
from eform.data.folds import stratified_test_folds
from eform.data.id_prop import listed_rows, listings, read_id_prop
from eform.data.json_stream import column_names
from eform.data.reading import Reading, errors_in
from eform.data.settings import NO_KEY
from eform.data.settings import DataSettings as DataSettings
from eform.data.table import CrystalTable, Row, content_digest
from eform.data.trajectories import group_trajectories
from eform.errors import InputError, require
from eform.io.units import unit_size
from eform.potential.named import file_hash
from eform.potential.target import FORMATION_ENERGY, Target

# Files of formation energies with a published name, by sha256.
KNOWN_FILES = {
    matbench.TASKS[matbench.DEFAULT_TASK].sha256: "Matbench mp_e_form",
    "124c40b7627190c86d3fc5296ad7e5b1970e6099fcfa2a94be0ec6ebcd3ed5bf": "rebuilt Matbench",
}
Read = Callable[[Reading], Iterable[Row]]


@dataclass(frozen=True)
class DataSet:
    """A table in the cache. `digest` identifies the content that it was read from.

    `task` is the Matbench task whose ids it has, if any. `learns_forces` says that its forces and
    stress are labels; otherwise they only show which rows are not at rest.
    """

    name: str
    digest: str
    folder: Path
    table: CrystalTable
    target: Target = FORMATION_ENERGY
    task: str | None = None
    learns_forces: bool = False
    reading: Reading = field(default_factory=Reading)

    @property
    def is_class(self) -> bool:
        """Whether every label was true or false; the table has them as 1 and 0."""
        return self.reading.is_class

    @property
    def provenance(self) -> dict[str, str | bool]:
        return {
            "name": self.name,
            "sha256": self.digest,
            "official": self.digest
            == matbench.find_task(self.task or matbench.DEFAULT_TASK).sha256,
        }


def open_data(settings: DataSettings) -> DataSet:
    """Read the data once; later calls only map the cached arrays."""
    if settings.source == "demo":
        name, digest = "demo (matcalc's elemental structures)", matcalc_corpus().fingerprint
        return _cached(name, digest, digest, _demo, settings)
    path = Path(settings.path).expanduser() if settings.path else matbench.fetch(settings.task)
    require(path.exists(), f"{path} does not exist")
    name = path.name.lower().removesuffix(".gz")
    is_listed = path.is_dir() and (not settings.frames or bool(listings(path)))
    is_table = path.is_file() and name.endswith((".parquet", ".json"))
    with errors_in(path):
        if settings.source == "matbench" or is_table:
            return _open_table(path, settings, name.endswith(".parquet"))
        if is_listed or name.endswith(".csv"):
            return _open_listed(path, settings)
        return _open_structures(path, settings)


def _open_table(path: Path, settings: DataSettings, is_parquet: bool) -> DataSet:
    _refuse(
        settings, "group", "pressure", "forces", "forces_unit", "forces_sign", "stress", "virial"
    )
    task, label = matbench.find_task(settings.task), settings.label or "e_form"
    digest = file_hash(path) if path.is_file() else ""
    is_official, other = digest == task.sha256, matbench.official_task(digest)
    if not is_official and (settings.source == "matbench" or (other and settings.rules > 1)):
        remedy = f"set data.task={other.name}" if other else "other data needs data=file"
        raise InputError(f"it is not the official file of {task.dataset}: {remedy}")
    if is_parquet and label != "e_form":
        digest = content_digest([digest, label])
    name = f"Matbench {task.name}" if is_official else KNOWN_FILES.get(digest, path.name)
    is_mp2019 = settings.is_default_task and (is_official or digest in KNOWN_FILES)
    is_own_json = not (is_parquet or is_official) and settings.is_default_task
    if is_own_json and settings.rules > 1 and len(columns := column_names(path)) == 2:
        settings = settings.for_column(columns[1])
    per_cell = settings.divides(holds_frames=False)

    def read(_: Reading) -> Iterator[Row]:
        if not is_parquet:
            return _per_atom(matbench.read_json(path, task.name), settings, per_cell)
        from eform.data.parquet import read_parquet  # pyarrow is slow to import

        return _per_atom(read_parquet(path, label), settings, per_cell)

    key = [digest, task.name, per_cell, settings.energy_unit]
    if settings.frames or settings.rules == 1:  # else one table serves, and its graphs
        key += [settings.rules, settings.group]
    data = _cached(name, digest, key, read, settings, per_cell, is_mp2019, settings.frames)
    return replace(data, task=task.name) if is_mp2019 or not settings.is_default_task else data


def _open_listed(path: Path, settings: DataSettings) -> DataSet:
    _refuse(settings, "group", "pressure")
    column, listed = read_id_prop(path, settings.label or "e_form")
    if column and settings.rules > 1 and settings.is_default_task:
        settings = settings.for_column(column)
    per_cell = settings.divides(holds_frames=False)
    digest = content_digest([(r.id, r.label, r.test_fold, file_hash(r.path)) for r in listed])

    def read(_: Reading) -> Iterator[Row]:
        return _per_atom(listed_rows(listed, settings), settings, per_cell)

    return _cached(path.resolve().name, digest, _key(digest, settings), read, settings, per_cell)


def _open_structures(path: Path, settings: DataSettings) -> DataSet:
    per_cell, names = settings.divides(holds_frames=True), [path.name]
    if path.is_dir():
        files = frames.frame_files(path, settings.rules)
        names = [file.path.relative_to(path).as_posix() for file in files]
        content: Any = [
            (name, file_hash(file.path))
            for name, file in zip(names, files, strict=True)
            if file.kind in frames.LABELLED and file.path.is_file()
        ]
    else:
        content = file_hash(path)
    digest = content_digest([content, settings.label])

    def read(reading: Reading) -> Iterator[Row]:
        rows = frames.frame_rows if settings.frames else frames.crystal_rows
        return rows(path, settings, per_cell, reading)

    key = [_key(digest, settings), names]
    return _cached(path.resolve().name, digest, key, read, settings, per_cell, may_group=True)


def _refuse(settings: DataSettings, *unread: str) -> None:
    """A setting that this kind of file cannot obey must not pass as if it did."""
    obeyed_anyway = {"group": (NO_KEY, "id"), "forces": ("forces",), "forces_sign": (1,)}
    for name in unread:
        require(
            getattr(settings, name) in (None, *obeyed_anyway.get(name, [NO_KEY]))
            or settings.rules == 1,
            f"data.{name} has no effect on a table: unset it, or save the rows as extended XYZ",
        )


def _key(digest: str, settings: DataSettings) -> list[Any]:
    return [digest, asdict(settings) | {"path": None, "pooling": None, "check_labels": None}]


def _per_atom(rows: Iterable[Row], settings: DataSettings, per_cell: bool) -> Iterator[Row]:
    size = unit_size(settings.energy_unit or "eV", "energy")
    for row in rows:
        atoms = max(len(row.crystal), 1) if per_cell else 1
        yield row._replace(label=row.label * size / atoms) if per_cell or size != 1 else row


def _cached(
    name: str,
    digest: str,
    key: Any,
    read: Read,
    settings: DataSettings,
    per_cell: bool = False,
    is_mp2019: bool = False,
    may_group: bool = False,
) -> DataSet:
    """`read` runs only if the cache has no table for `key`. `may_group` looks for trajectories."""

    def build(into: Path) -> None:
        reading, states_folds = Reading(is_class=True), False

        def rows() -> Iterator[Row]:
            nonlocal states_folds
            for row in read(reading):
                reading.is_class &= isinstance(row.label, bool | np.bool_)
                states_folds = row.test_fold is not None
                yield row

        table = CrystalTable.from_rows(rows())
        if reading.is_class and not states_folds and table.groups is None and settings.rules > 1:
            table = replace(table, test_fold=stratified_test_folds(table.labels))
        elif may_group and settings.group is None and settings.rules > 1:
            table = group_trajectories(table, reading, settings.frames, states_folds)
        table.save(into)
        reading.save(into)

    folder = cached_folder("tables", key, build)
    table, reading = CrystalTable.open(folder), Reading.open(folder)
    if any(reading.scales) and not settings.scale:
        stated = {scale or "total" for scale in reading.scales}
        require(
            len(stated) == 1,
            f"its frames are on the scales {' and '.join(sorted(stated))}: give each as a source",
        )
        settings = replace(settings, scale=stated.pop())
    target = settings.target(per_cell, is_mp2019, reading.is_class)
    if settings.frames:
        target.require_energy("data.frames=true")
    learns_forces = settings.frames and table.has_forces_or_stress
    return DataSet(name, digest, folder, table, target, None, learns_forces, reading)


def _demo(_: Reading) -> Iterator[Row]:
    polymorphs = matcalc_corpus().polymorphs
    lowest: dict[str, float] = {}
    for row in polymorphs:
        lowest[row.element] = min(row.energy, lowest.get(row.element, row.energy))
    return (Row(row.id, row.crystal, row.energy - lowest[row.element]) for row in polymorphs)
