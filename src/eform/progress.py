"""Progress bars for terminals and notebooks. In a log file they would share lines with errors."""

import sys
from collections.abc import Iterable, Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import TypeVar

Item = TypeVar("Item")
DELAY = 2  # seconds before a bar appears


def progress(
    items: Iterable[Item], name: str, total: int | None = None, done: int = 0
) -> Iterator[Item]:
    """`done` counts the structures that an earlier run finished."""
    in_notebook = _in_notebook()
    if not (in_notebook or sys.stderr.isatty()):
        return iter(items)
    bar = import_module("tqdm.notebook" if in_notebook and find_spec("ipywidgets") else "tqdm").tqdm
    return iter(bar(items, name, total, unit=" structures", delay=DELAY, initial=done))


def say(line: str) -> None:
    """Print on stderr, above any bar."""
    if "tqdm" in sys.modules:
        sys.modules["tqdm"].tqdm.write(line, sys.stderr)
    else:
        print(line, file=sys.stderr)


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")
