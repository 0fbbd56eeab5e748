"""`eform screen`."""

from pathlib import Path

from eform.cli import arguments as shared
from eform.cli import ranking
from eform.screening.settings import relaxing


@shared.plain_warnings()
def main(arguments: list[str]) -> int:
    parser = shared.new_parser(
        "screen",
        "Rank candidates by their distance from the convex hull of a reference data set.\n"
        "After a kill, the same command goes on where it stopped.",
        "eform screen candidates/ --relax --output screened",
    )
    parser.add_argument("paths", nargs="+", type=Path, help=f"files or folders: {shared.FORMATS}")
    parser.add_argument("--relax", action="store_true", help="relax each candidate first")
    ranking.add_options(parser)
    options = parser.parse_intermixed_args(arguments)
    relax = relaxing(options.relax, shared.relax_options(options))

    from eform.screening.run import run_screen

    return ranking.run(
        lambda job: run_screen(job, options.paths, shared.report_refusal), options, relax
    )
