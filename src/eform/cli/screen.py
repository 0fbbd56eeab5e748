"""`eform screen`."""

from pathlib import Path

from eform.cli import arguments as shared
from eform.relax.options import SCREEN_RATTLE, SLURM_MINUTES, WITHIN, check_unrelaxed

SHOWN = 20


@shared.plain_warnings()
def main(arguments: list[str]) -> int:
    parser = shared.new_parser(
        "screen",
        "Rank candidates by their distance from the convex hull of a reference data set.\n"
        "After a kill, the same command goes on where it stopped.",
        "eform screen candidates/ --relax --output screened",
    )
    parser.add_argument("paths", nargs="+", type=Path, help=f"files or folders: {shared.FORMATS}")
    parser.add_argument("--output", type=Path, required=True, help="a folder for the results")
    parser.add_argument("--force", action="store_true", help="replace earlier results there")
    parser.add_argument(
        "--reference",
        default="matbench",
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
        default=WITHIN,
        help="the hull distance in eV/atom whose probability is given (default: %(default)s)",
    )
    parser.add_argument("--relax", action="store_true", help="relax each candidate first")
    shared.add_relax_limits(parser, SCREEN_RATTLE)
    parser.add_argument("--slurm", metavar="PARTITION", help="run as an array of --workers jobs")
    parser.add_argument(
        "--slurm-minutes",
        type=int,
        default=SLURM_MINUTES,
        help="for each job (default: %(default)s)",
    )
    options = parser.parse_intermixed_args(arguments)
    if not options.relax:
        check_unrelaxed(options.rattle, options.fix_cell, options.fix_symmetry)
    relax = shared.relax_options(options) if options.relax else None

    from eform.reports.screen_folder import screen_into
    from eform.screening.run import ScreenSettings
    from eform.screening.shards import Resources

    settings = ScreenSettings(
        options.reference,
        options.scale,
        relax,
        options.within,
        options.label,
        options.reference_scale,
        Resources(options.workers, options.slurm, options.slurm_minutes),
    )
    source = shared.model_source(options)
    screened = screen_into(
        options.output, options.paths, source, settings, options.force, shared.report_refusal
    )
    shared.name_the_quantity(source.predictor.target, screened.scale, options.scale)
    print(shared.on_one_line(f"Distance from the hull of {screened.reference}, in eV/atom"))
    for row in screened.rows[:SHOWN]:
        distance = "no rank" if row["rank"] is None else f"{row['hull_distance']:+.3f}"
        note = f"  ({row['note']})" if row["note"] else ""
        print(f"{distance:>8}  {row['formula']:14}  {shared.on_one_line(row['source'])}{note}")
    table = shared.on_one_line(str(options.output / "screen.csv"))
    print(f"All {len(screened.rows)} are in {table} and report.html")
    return int(bool(screened.refused))
