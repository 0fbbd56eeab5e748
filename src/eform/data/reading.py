"""The record of what was read from a user's files, and what was left out."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from eform.errors import InputError
from eform.storage import write_json

COUNTS = ("frames", "energy", "forces", "stress")
SHOWN = 20  # files with a line of their own
FILE_NAME = "reading.json"


@contextmanager
def errors_in(place: object) -> Iterator[None]:
    """Put a file or a row before the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


@dataclass
class Reading:
    """By file: how many frames gave each of `COUNTS`, and how many each cause left out."""

    read: dict[str, dict[str, int]] = field(default_factory=dict)
    left_out: dict[str, dict[str, int]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    states_groups: bool = False
    is_class: bool = False
    scales: list[str] = field(default_factory=list)  # that frames state; "" for those with none

    def count(self, file: str, *has_labels: bool) -> None:
        counts = self.read.setdefault(file, dict.fromkeys(COUNTS, 0))
        for name, has in zip(COUNTS, (True, *has_labels), strict=True):
            counts[name] += bool(has)

    def leave_out(self, file: str, cause: str) -> None:
        causes = self.left_out.setdefault(file, {})
        causes[cause] = causes.get(cause, 0) + 1

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def table(self) -> str:
        """For people to read. Of many files, only those that lost a frame get a line."""
        files = sorted({*self.read, *self.left_out})
        if not files:
            return "\n".join(self.notes)
        shown = files if len(files) <= SHOWN else sorted(self.left_out)[:SHOWN]
        lines = [["file", *COUNTS, "left out"], *(self._line(file, [file]) for file in shown)]
        if len(files) > 1:
            lines.append(self._line(f"all {len(files):,} files", files))
        width = max(len(line[0]) for line in lines)
        rows = (
            "  ".join([name.ljust(width), *(count.rjust(7) for count in counts), lost]).rstrip()
            for name, *counts, lost in lines
        )
        return "\n".join([*rows, *self.notes])

    def _line(self, name: str, files: list[str]) -> list[str]:
        read, lost = Counter[str](), Counter[str]()
        for file in files:
            read.update(self.read.get(file))
            lost.update(self.left_out.get(file))
        causes = "; ".join(f"{count:,} ({cause})" for cause, count in lost.most_common(SHOWN))
        return [name, *(f"{read[count]:,}" for count in COUNTS), causes]

    def save(self, folder: Path) -> None:
        write_json(folder / FILE_NAME, asdict(self))

    @classmethod
    def open(cls, folder: Path) -> "Reading":
        return cls(**json.loads((folder / FILE_NAME).read_bytes()))
