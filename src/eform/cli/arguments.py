"""What the commands on structure files share."""

import argparse
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from eform.errors import one_line, printable
from eform.potential.model_source import ModelSource
from eform.potential.predictor import Predictor
from eform.progress import say
from eform.relax.options import RelaxOptions

FORMATS = "CIF, POSCAR, extxyz, JSON, .traj, .db, .res, VASP and Quantum ESPRESSO runs, .zip"


def new_parser(command: str, purpose: str, example: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"eform {command}",
        description=purpose,
        epilog=f"Example:\n  {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--model", help="a name from `eform models`, a model file or a run folder")
    parser.add_argument("--network", help="the model's class, as module.Class, if that is your own")
    parser.add_argument(
        "--scale",
        choices=("mp2019", "mp2020", "total"),
        type=str.lower,
        help="of the energies (default: mp2020 for universal, else the model's own)",
    )
    parser.add_argument("--device", default="cpu", help="cpu (default) or cuda")
    parser.add_argument(
        "--engine",
        choices=("auto", "native", "torch"),
        default="auto",
        help="auto (default) is native where that is installed",
    )
    return parser


def add_dispersion(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dispersion",
        choices=("d3",),
        type=str.lower,
        help="add van der Waals attraction, which layered and molecular crystals need",
    )


def model_source(options: argparse.Namespace) -> ModelSource:
    dispersion = getattr(options, "dispersion", None)
    return ModelSource(options.model, options.device, options.engine, dispersion, options.network)


def add_relax_limits(parser: argparse.ArgumentParser, rattle: float = 0.0) -> None:
    parser.add_argument(
        "--fmax", type=float, default=RelaxOptions.fmax, help="in eV/Å (default: %(default)s)"
    )
    parser.add_argument(
        "--steps", type=int, default=RelaxOptions.steps, help="at most (default: %(default)s)"
    )
    parser.add_argument(
        "--rattle",
        type=float,
        default=rattle,
        help="noise in Å that takes a symmetric start off its saddle (default: %(default)s)",
    )
    parser.add_argument("--seed", type=int, default=0, help="of the rattle (default: %(default)s)")
    parser.add_argument("--fix-cell", action="store_true", help="move the atoms alone")
    parser.add_argument("--fix-symmetry", action="store_true", help="keep the space group")
    parser.add_argument("--workers", type=int, help="processes (default: one a core, up to 16)")


def relax_options(options: argparse.Namespace) -> RelaxOptions:
    names = RelaxOptions.__dataclass_fields__
    return RelaxOptions(**{name: value for name, value in vars(options).items() if name in names})


def say_quantity(predictor: Predictor, scale: str | None, asked: object) -> None:
    """On stderr. A pipe gets no line for Matbench's own energies, unless it was `asked` for."""
    if not asked and scale == "mp2019" and not sys.stderr.isatty():
        return
    unit = f"in {predictor.target.unit}" if predictor.target.unit else "with no unit"
    unit = "a probability" if predictor.target.is_class else unit
    name = "training labels'" if scale == "own" else scale
    on = f", on the {name} scale" if scale else ""
    say(printable(f"{predictor.quantity(scale)} is {unit}{on}"))


def report_refusal(source: str, cause: object) -> None:
    say(f"error: {on_one_line(source)}: {on_one_line(str(cause))}")


def report_doubt(source: str, doubt: str) -> None:
    say(f"warning: {on_one_line(source)}: {doubt}")


def on_one_line(text: str) -> str:
    """A file's name must not start a line of its own, or steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in printable(text))


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Print each warning once, as a line like the errors'."""
    shown = set()

    def show(message: Warning, *where: object, **more: object) -> None:
        if (line := one_line(message)) not in shown:
            shown.add(line)
            say(f"warning: {line}")

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=DeprecationWarning)
        warnings.showwarning = show  # type: ignore[assignment]
        yield
