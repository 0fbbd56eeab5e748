"""What `eform screen` and `eform search` share: their options, and what they print."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eform.cli import arguments as shared
from eform.errors import require
from eform.relax.options import RelaxOptions
from eform.screening.settings import RATTLE, ScreenSettings

if TYPE_CHECKING:
    from eform.screening.job import Job
    from eform.screening.run import Screened

SHOWN = 20


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", type=Path, required=True, help="a folder for the results")
    parser.add_argument("--force", action="store_true", help="replace earlier results there")
    parser.add_argument(
        "--reference",
        help="matbench (default; downloaded once), mp (the Materials Project; needs MP_API_KEY), "
        "a CSV of formulas and energies, pymatgen entries, or a data set as data=file reads it",
    )
    parser.add_argument("--label", default="e_form", help="the reference's key for its energies")
    parser.add_argument(
        "--reference-scale", type=str.lower, help="of a reference that does not state its own"
    )
    parser.add_argument(
        "--within",
        type=float,
        default=ScreenSettings.within,
        help="the hull distance in eV/atom whose probability is given (default: %(default)s)",
    )
    parser.add_argument(
        "--short-list",
        type=int,
        default=ScreenSettings.short_list,
        help="the most crystals to prepare for DFT (default: %(default)s)",
    )
    parser.add_argument(
        "--check",
        nargs="+",
        metavar=("POTENTIAL", "KEY=VALUE"),
        help="score the short list again with one of the potential= group, such as sevennet",
    )
    shared.add_relax_limits(parser, RATTLE)
    parser.add_argument("--slurm", metavar="PARTITION", help="run as an array of --workers jobs")
    parser.add_argument(
        "--slurm-minutes",
        type=int,
        default=ScreenSettings.slurm_minutes,
        help="for each job (default: %(default)s)",
    )


def run(
    work: "Callable[[Job], Screened]", options: argparse.Namespace, relax: RelaxOptions | None
) -> int:
    from eform.driver import run_job

    chosen: dict[str, Any] = vars(options) | {"relax": relax, "check_scale": None}
    if options.check:
        chosen["check"], chosen["check_scale"] = _calculator(*options.check, device=options.device)
    settings = ScreenSettings(**{name: chosen[name] for name in ScreenSettings.__annotations__})
    screened = run_job(work, shared.model_source(options), settings, options.output, options.force)
    _print(screened, options.output)
    return int(bool(screened.refused))


def _calculator(name: str, *overrides: str, device: str) -> tuple[Any, str | None]:
    """A potential of the `potential=` group, and the scale of its energies if it states one."""
    from omegaconf import OmegaConf

    from eform.cli.potentials import is_eform, open_potential
    from eform.defaults import CONF

    paths = {path.stem: path for path in sorted((CONF / "potential").glob("*.yaml"))}
    name = name.removeprefix("potential=")
    require(name in paths, f"--check takes one of {', '.join(paths)}, not {name!r}")
    for override in overrides:
        require(
            bool(re.match(r"\+*(model|device|potential\.[\w.]+)=", override)),
            f"{override!r} follows --check, which takes model=, device= and potential.KEY=",
        )
    config = OmegaConf.merge(
        {"device": device, "model": None, "potential": OmegaConf.load(paths[name])},
        OmegaConf.from_dotlist([override.lstrip("+") for override in overrides]),
    )
    chosen: Any = OmegaConf.to_container(config.potential, resolve=True)
    if is_eform(chosen):
        chosen["calculator"].setdefault("untrained_forces", False)
    return open_potential(chosen, config.model).make(), chosen.get("scale")


def _print(screened: "Screened", output: Path) -> None:
    reference, rows = screened.hull.reference, screened.rows
    scale = "the model's own" if rows[0].scale == "own" else f"the {rows[0].scale}"
    lines = [f"Distance from the hull of {reference.name}, in eV/atom on {scale} scale"]
    for row in [row for row in rows if row.duplicate_of is None][:SHOWN]:
        distance = "no rank" if row.rank is None else f"{row.hull_distance:+.3f}"
        remarks = [
            row.short_list and f"short list {row.short_list}",
            row.check_hull_distance is not None and f"checked at {row.check_hull_distance:+.3f}",
            row.reference_match and f"known as {row.reference_match}",
            row.cells()["note"],
        ]
        remark = "; ".join(str(one) for one in remarks if one)
        place = f"{row.origin or row.source}  ({remark})" if remark else row.origin or row.source
        group = row.relaxed_space_group or row.space_group or ""
        lines.append(f"{distance:>8}  {row.crystal.formula:14}  {group:>3}  {place}")
    lines.append(f"All {len(rows)} are in {output / 'screen.csv'} and report.html")
    if listed := sum(bool(row.short_list) for row in rows):
        lines.append(f"{listed} on the short list, with inputs for VASP: {output / 'short_list'}")
    elif any(row.rivals_known for row in rows):
        lines.append(f"No short list: nothing new is likely to lie --within {rows[0].within:g}")
    elif all(row.is_partly_oxidised for row in rows):
        lines.append("No short list: the model's energies of partly oxidised metals lack +U")
    else:
        lines.append("No short list: the reference does not know these crystals' rivals")
    print("\n".join(map(shared.on_one_line, lines)))
