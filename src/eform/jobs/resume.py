"""A folder of long work has one writer at a time, and goes on only as it began."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from eform.errors import InputError


@contextmanager
def only_writer(folder: Path) -> Iterator[None]:
    """Hold the folder against other processes. The lock ends with this one, even after a kill."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"another process is writing to {folder}: wait for it, or choose another folder"
        ) from None
    with lock:
        yield


def changes(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """The earlier value of each setting of `now` that differs, by its dotted name."""
    found: dict[str, Any] = {}
    for name, value in json.loads(json.dumps(now)).items():  # as it would be read back
        before = earlier.get(name)
        if isinstance(value, dict) and isinstance(before, Mapping):
            inner = changes(before, dict.fromkeys(before) | value)
            found |= {f"{name}.{key}": old for key, old in inner.items()}
        elif before != value:
            found[name] = before
    return found


def require_same(
    folder: Path, earlier: Mapping[str, Any], now: Mapping[str, Any], remedy: str
) -> None:
    """Refuse to mix work of other settings into a folder."""
    if changed := changes(earlier, now):
        listed = ", ".join(_describe(name, value) for name, value in changed.items())
        raise InputError(f"{folder} holds work that began with {listed}: {remedy}")


def _describe(name: str, value: Any) -> str:
    is_long = len(str(value)) > 40  # as a hash is
    return f"another {name}" if is_long else f"{name}={value}"
