"""The official Matbench file: finding or fetching it, and streaming its layout."""

import gzip
import os
import zlib
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import ijson
import pooch
import requests
from filelock import FileLock

from eform.crystal.record import crystal_from_dict
from eform.data.folds import official_id
from eform.data.table import Row
from eform.errors import InputError, one_line
from eform.storage import cache_root

FILE_NAME = "matbench_mp_e_form.json.gz"
SHA256 = "dedcb1d4ba2e3e50dbdd45ba5bc647a00e9c2bcf8f8bf556dc8e92caa39eb21f"
URLS = (
    f"https://ml.materialsproject.org/projects/{FILE_NAME}",
    "https://ndownloader.figshare.com/files/17476028",
)
TIMEOUTS = (3, 30)  # seconds to connect, and between two pieces


def fetch() -> Path:
    """The official file, checked against its hash: ours, matminer's, or a new download."""
    target = cache_root() / FILE_NAME
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        for path in (target, *_matminer_copies()):
            if path.is_file() and pooch.file_hash(str(path)) == SHA256:
                return path
        failures = []
        if target.exists():
            failures.append("the cached copy was damaged, and is deleted")
            target.unlink()
        for url in URLS:
            download = pooch.HTTPDownloader(progressbar=True, timeout=TIMEOUTS)
            try:
                return Path(pooch.retrieve(url, SHA256, FILE_NAME, target.parent, None, download))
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


def _matminer_copies() -> list[Path]:
    folders = [Path(os.environ["MATMINER_DATA"])] if os.environ.get("MATMINER_DATA") else []
    if (matminer := find_spec("matminer")) and matminer.origin:
        folders.append(Path(matminer.origin).parent / "datasets")
    return [folder.expanduser() / FILE_NAME for folder in folders]


def read_json(path: Path) -> Iterator[Row]:
    """Stream `{"data": [[structure, e_form], ...]}`; rows get the official ids, in order."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        try:
            for index, record in enumerate(ijson.items(file, "data.item", use_float=True)):
                try:
                    structure, label = record
                    yield Row(official_id(index), crystal_from_dict(structure), float(label))
                except (TypeError, ValueError) as error:
                    raise InputError(
                        f"row {index + 1} is not a usable [structure, e_form] pair: {error}"
                    ) from error
        except (ijson.JSONError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"the file is truncated or not JSON: {one_line(error)}") from error
