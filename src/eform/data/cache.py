"""Folders in the cache: built once under a lock, and complete or absent."""

import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from eform.storage import cache_root

# Part of every key: a new layout gets new folders, and old ones are simply rebuilt.
FORMAT = 1


def cached_folder(kind: str, key: Any, build: Callable[[Path], None]) -> Path:
    """The folder for a JSON-able `key`. If there is none yet, `build` fills one."""
    digest = hashlib.sha256(json.dumps([FORMAT, key], sort_keys=True).encode()).hexdigest()
    folder = cache_root() / kind / digest[:24]
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            scratch = folder.with_suffix(".partial")
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            try:
                build(scratch)
                scratch.rename(folder)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    return folder
