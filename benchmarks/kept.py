"""Results that are slow to compute, kept as they end. Delete a file to compute it again."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from eform.storage import check_format, write_text

RESULTS = Path(__file__).parent / "results"
FORMAT = 1


class Kept:
    """JSON lines: a header, and then a key and its result on each.

    The header's `note` says what computed the results, if it was not the script as it stands.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.results, self.note = path, {}, ""
        if path.exists():
            header, *pairs = map(json.loads, path.read_text(encoding="utf-8").splitlines())
            check_format(header, FORMAT, path)
            self.results, self.note = dict(pairs), header.get("note", "")

    def get(self, key: str, compute: Callable[[], Any]) -> Any:
        if key not in self.results:
            self.results[key] = compute()
            if not self.path.exists():
                self.path.parent.mkdir(parents=True, exist_ok=True)
                write_text(self.path, json.dumps({"format": FORMAT}) + "\n")
            with self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps([key, self.results[key]]) + "\n")
        return self.results[key]
