"""Self-contained HTML reports. The templates escape every value."""

import base64
import gzip
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ase.data import atomic_numbers
from jinja2 import Environment, PackageLoader, StrictUndefined

from eform import __version__
from eform.storage import write_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, GREY = "#1f6fb2", "#888888"
PERIOD_ENDS = (0, 2, 10, 18, 36, 54, 86, 118)


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = Environment(
        loader=PackageLoader("eform.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, gzipped=gzipped)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    write_text(path, environment.get_template(template).render(version=__version__, **values))


def number(value: float | None, digits: int = 3, scale: float = 1) -> str:
    return "–" if value is None or value != value else f"{scale * value:z.{digits}f}"


def gzipped(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


def new_plot(x_label: str, y_label: str) -> "Axes":
    """One plot to an image, and no wider than a telephone, so that a page never shrinks it much."""
    from matplotlib.figure import Figure

    axes = Figure(figsize=(3.6, 3.3), dpi=200, layout="constrained").subplots()
    axes.set_xlabel(x_label, parse_math=False)
    axes.set_ylabel(y_label, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def parity_plot(true: Any, predicted: Any, source: str, unit: str) -> str:
    axes = new_plot(f"{source}, {unit}", f"predicted, {unit}")
    axes.axline((min(true), min(true)), slope=1, color=GREY, linewidth=0.8)
    size, alpha = (2, 0.5) if len(true) > 5000 else (12, 0.8)
    axes.scatter(true, predicted, s=size, color=BLUE, alpha=alpha, linewidths=0)
    axes.locator_params(nbins=5)
    return as_image(axes)


def as_image(axes: "Axes") -> str:
    """The plot as the source of an `<img>`."""
    buffer = BytesIO()
    axes.get_figure(root=True).savefig(buffer, format="png", transparent=True)  # type: ignore[union-attr]
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def periodic_table(shades: Mapping[str, float]) -> list[dict[str, Any]]:
    """Each element's place in the usual 18 columns, and its shade, from −1 to 1, if it has one."""
    cells = []
    for symbol, z in list(atomic_numbers.items())[1:]:
        row = next(period for period, end in enumerate(PERIOD_ENDS) if z <= end)
        after, before = z - PERIOD_ENDS[row - 1], PERIOD_ENDS[row] - z
        if after > 2 and before > 15:  # the f block
            row, column = row + 3, after
        else:
            column = after if after <= 2 and before else 18 - before
        cells.append({"symbol": symbol, "row": row, "column": column, "shade": shades.get(symbol)})
    return cells
