"""Results that are slow to compute, kept in benchmarks/results as they end."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from eform.storage import read_record, write_text

RESULTS = Path(__file__).parent / "results"
FORMAT = 1


class Kept:
    """A JSON file of results by key, one to a line. Several processes can add to it."""

    def __init__(self, path: Path) -> None:
        self.path, self.results = path, _read(path)

    def get(self, key: str, compute: Callable[[], Any]) -> Any:
        if key not in self.results:
            result = compute()
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path.with_name(f".{self.path.name}.lock")):
                self.results = _read(self.path) | {key: result}
                lines = ",\n".join(json.dumps({k: v})[1:-1] for k, v in self.results.items())
                write_text(self.path, f'{{"format": {FORMAT}, "results": {{\n{lines}\n}}}}\n')
        return self.results[key]


def _read(path: Path) -> dict[str, Any]:
    return read_record(path, FORMAT)["results"] if path.exists() else {}
