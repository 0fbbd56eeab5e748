"""Matbench's tasks on structures: their table, their files, and the files' layout."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from filelock import FileLock

from eform.data.folds import OFFICIAL_ROWS, official_test_folds
from eform.data.json_stream import stream_items
from eform.data.table import Row, as_label
from eform.errors import InputError, one_line
from eform.progress import shows_bars
from eform.storage import cache_root, naming_full_disk
from eform.structure.record import crystal_from_dict

DEFAULT_TASK = "mp_e_form"
SITE = "https://ml.materialsproject.org/projects"
TIMEOUTS = (3, 30)  # seconds to connect, and between two pieces


@dataclass(frozen=True)
class Task:
    """`column` is the target's name in the file, and `label` its name in our outputs.

    `unit` is as Matbench writes it. The table follows the `matbench` and `matminer` packages.
    """

    name: str
    column: str
    label: str
    unit: str
    rows: int
    sha256: str
    urls: tuple[str, ...] = ()  # if it has any but the usual one
    is_class: bool = False

    @property
    def dataset(self) -> str:
        return f"matbench_{self.name}"

    @property
    def file_name(self) -> str:
        return f"{self.dataset}.json.gz"

    @property
    def id_prefix(self) -> str:
        return f"mb-{self.name.replace('_', '-')}-"

    def id(self, row: int) -> str:
        return f"{self.id_prefix}{row + 1:0{len(str(self.rows))}d}"

    def test_ids(self, fold: int) -> list[str]:
        if self.is_class:
            raise ValueError(f"the folds of {self.name} depend on its labels")
        folds = official_test_folds(self.rows)
        return [self.id(row) for row in np.flatnonzero(folds == fold).tolist()]


# fmt: off
TASKS = {
    task.name: task
    for task in (
        Task(
            DEFAULT_TASK, "e_form", "e_form", "eV/atom", OFFICIAL_ROWS,
            "dedcb1d4ba2e3e50dbdd45ba5bc647a00e9c2bcf8f8bf556dc8e92caa39eb21f",
            (
                f"{SITE}/matbench_mp_e_form.json.gz",
                "https://ndownloader.figshare.com/files/17476028",
            ),
        ),
        Task(
            "mp_gap", "gap pbe", "band_gap", "eV", 106_113,
            "58b65746bd88329986ed66031a2ac1369c7c522f7bc9f9081528e07097c2c057",
        ),
        Task(
            "perovskites", "e_form", "heat_of_formation", "eV/unit cell", 18_928,
            "4641e2417f8ec8b50096d2230864468dfa08278dc9d257c327f65d0305278483",
        ),
        Task(
            "log_gvrh", "log10(G_VRH)", "log_shear_modulus", "log10(GPa)", 10_987,
            "098af941f4c663270f1fe21abf20ffad6fb85ecbfcba5786ceac03983ac29da7",
        ),
        Task(
            "log_kvrh", "log10(K_VRH)", "log_bulk_modulus", "log10(GPa)", 10_987,
            "44b113ddb7e23aa18731a62c74afa7e5aa654199e0db5f951c8248a00955c9cd",
        ),
        Task(
            "dielectric", "n", "refractive_index", "unitless", 4_764,
            "83befa09bc2ec2f4b6143afc413157827a90e5e2e42c1eb507ccfa01bf26a1d6",
        ),
        Task(
            "phonons", "last phdos peak", "last_phonon_peak", "cm^-1", 1_265,
            "4db551f21ec5f577e6202725f10e34dfc509aa7df3a6bdaac497da7f6dbbb9b3",
        ),
        Task(
            "jdft2d", "exfoliation_en", "exfoliation_energy", "meV/atom", 636,
            "26057dc4524e193e32abffb296ce819b58b6e11d1278cae329a2f97817a4eddf",
        ),
        Task(
            "mp_is_metal", "is_metal", "is_metal", "", 106_113,
            "9a028ed5750a4c76ca36e9f3c8d48fe0bf3fb21b76ec2289e58ae7048d527919", is_class=True,
        ),
    )
}
# fmt: on


def find_task(name: str = DEFAULT_TASK) -> Task:
    """A task by its name, with or without `matbench_`."""
    task = TASKS.get(name.removeprefix("matbench_"))
    if task is None:
        raise InputError(f"data.task must be one of {', '.join(TASKS)}, not {name!r}")
    return task


def official_task(digest: str) -> Task | None:
    """The task whose official file has this sha256."""
    return next((task for task in TASKS.values() if task.sha256 == digest), None)


def fetch(task: str = DEFAULT_TASK) -> Path:
    """The official file, checked against its hash: ours, matminer's, or a new download."""
    import pooch  # slow to import
    import requests

    wanted = find_task(task)
    target = cache_root() / wanted.file_name
    target.parent.mkdir(parents=True, exist_ok=True)
    with naming_full_disk(target), FileLock(target.with_suffix(".lock")):
        for path in (target, *_matminer_copies(wanted)):
            if path.is_file() and pooch.file_hash(str(path)) == wanted.sha256:
                return path
        failures = []
        if target.exists():
            failures.append("the cached copy was damaged, and is deleted")
            target.unlink()
        for url in wanted.urls or [f"{SITE}/{wanted.file_name}"]:
            download = pooch.HTTPDownloader(progressbar=shows_bars(), timeout=TIMEOUTS)
            try:
                pooch.retrieve(url, wanted.sha256, target.name, target.parent, None, download)
                return target
            except ValueError:
                failures.append(f"{url} sent a truncated or wrong file")
            except requests.HTTPError as error:
                failures.append(one_line(error))
            except requests.RequestException:
                failures.append(f"{url} could not be reached, or broke off")
    raise InputError(
        f"could not download Matbench ({'; '.join(failures)}). Fetch the file elsewhere and put it "
        f"at {target}, or try data=demo, which needs no download"
    )


def _matminer_copies(task: Task) -> list[Path]:
    folders = [Path(os.environ["MATMINER_DATA"])] if os.environ.get("MATMINER_DATA") else []
    if (matminer := find_spec("matminer")) and matminer.origin:
        folders.append(Path(matminer.origin).parent / "datasets")
    return [folder.expanduser() / task.file_name for folder in folders]


def read_json(path: Path, task: str = DEFAULT_TASK) -> Iterator[Row]:
    """Stream `{"data": [[structure, target], ...]}`; rows get the task's ids, in order."""
    wanted = find_task(task)
    for index, record in enumerate(stream_items(path, "data.item")):
        try:
            structure, label = record
            label = as_label(label == 1 if wanted.is_class and label in (0, 1) else label)
            row = Row(wanted.id(index), crystal_from_dict(structure), label)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"row {index + 1} is not a usable [structure, {wanted.column}] pair: {error}"
            ) from error
        yield row
