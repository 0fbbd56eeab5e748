"""What earlier releases stored, brought up to today's formats.

Each kind of stored thing has a module here, whose `STEPS[n]` turns format n into format n + 1.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from eform.storage import check_format

Record = dict[str, Any]
Steps = Mapping[int, Callable[[Record], Record]]


def newest(steps: Steps) -> int:
    return len(steps) + 1


def upgrade(record: Record, steps: Steps, source: Path | str) -> Record:
    """The record in the newest format. One that a later release wrote is refused."""
    check_format(record, newest(steps), source)
    for number in range(record["format"], newest(steps)):
        record = steps[number](record) | {"format": number + 1}
    return record
