"""Self-contained HTML reports. The templates escape every value."""

import base64
from io import BytesIO
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from eform import __version__
from eform.network.bases import PERIODS, periodic_table
from eform.storage import write_text
from eform.structure.record import MAX_ATOMIC_NUMBER

BLUE, ORANGE, GREY = "#1f6fb2", "#d9730d", "#888888"


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = Environment(
        loader=PackageLoader("eform.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = number
    write_text(path, environment.get_template(template).render(version=__version__, **values))


def number(value: float | None, digits: int = 3, scale: float = 1) -> str:
    return "–" if value is None or value != value else f"{scale * value:z.{digits}f}"


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), dpi=130, layout="constrained")


def as_image(figure: Figure) -> str:
    """The figure as the source of an `<img>`."""
    buffer = BytesIO()
    figure.savefig(buffer, format="png")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def table_positions() -> dict[int, tuple[int, int]]:
    """Each atomic number's row and column, from 1, in the usual 18-column periodic table."""
    positions = {}
    for atomic_number, one_hot in enumerate(periodic_table()[1 : MAX_ATOMIC_NUMBER + 1], 1):
        period, column = (int(part.argmax()) + 1 for part in (one_hot[:PERIODS], one_hot[PERIODS:]))
        in_f_block = 3 <= column <= 16
        positions[atomic_number] = (
            (period + 3, column) if in_f_block else (period, column if column < 3 else column - 14)
        )
    return positions
