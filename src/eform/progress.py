"""Progress bars for terminals and notebooks. In a log file they would share lines with errors."""

import sys
import time
from collections.abc import Iterable, Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import TypeVar

Item = TypeVar("Item")
DELAY = 2  # seconds before a bar appears
LINE_SECONDS = 60  # between two lines that take a bar's place in a log


def shows_bars() -> bool:
    return _in_notebook() or sys.stderr.isatty()


def progress(
    items: Iterable[Item], name: str, total: int | None = None, done: int = 0
) -> Iterator[Item]:
    """`done` counts the structures that an earlier run finished."""
    if not shows_bars():
        return iter(items)
    has_widgets = _in_notebook() and find_spec("ipywidgets")
    bar = import_module("tqdm.notebook" if has_widgets else "tqdm").tqdm
    return iter(bar(items, name, total, unit=" structures", delay=DELAY, initial=done))


def logged_progress(items: Iterable[Item], name: str, total: int) -> Iterator[Item]:
    """Like `progress`, but a log gets a plain line now and then."""
    said_at = time.monotonic()
    for count, item in enumerate(progress(items, name, total), 1):
        yield item
        if time.monotonic() - said_at >= LINE_SECONDS and not shows_bars():
            say(f"{name}: {count:,} of {total:,} done")
            said_at = time.monotonic()


def say(line: str) -> None:
    """Print on stderr, above any bar."""
    if "tqdm" in sys.modules:
        sys.modules["tqdm"].tqdm.write(line, sys.stderr)
    else:
        print(line, file=sys.stderr)


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")
