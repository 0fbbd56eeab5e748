"""Folders in the cache: built once under a lock, and built again if they are damaged."""

import errno
import hashlib
import json
import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from eform.storage import cache_root, naming_full_disk, write_json

log = logging.getLogger(__name__)
# Part of every key: a new layout gets new folders, and old ones are simply rebuilt.
FORMAT = 2
SIZES = "sizes.json"


def cached_folder(kind: str, key: Any, build: Callable[[Path], None]) -> Path:
    """The folder for a JSON-able `key`. If there is no whole one, `build` fills one."""
    digest = hashlib.sha256(json.dumps([FORMAT, key], sort_keys=True).encode()).hexdigest()
    folder = cache_root() / kind / digest[:24]
    if _is_whole(folder):
        return folder
    with naming_full_disk(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not _is_whole(folder):
                if folder.exists():
                    log.warning("%s is damaged, and is built again", folder)
                    shutil.rmtree(folder)
                _fill(folder, build)
    return folder


def _fill(folder: Path, build: Callable[[Path], None]) -> None:
    scratch = folder.with_suffix(".partial")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        build(scratch)
        write_json(scratch / SIZES, {file.name: file.stat().st_size for file in scratch.iterdir()})
        scratch.rename(folder)
    except OSError as error:
        # This is how numpy reports a full disk.
        if error.errno is None and " requested and " in str(error):
            raise OSError(errno.ENOSPC, str(error)) from error
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _is_whole(folder: Path) -> bool:
    try:
        sizes = json.loads((folder / SIZES).read_bytes())
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (ValueError, OSError):
        return False
