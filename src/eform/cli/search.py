"""`eform search`."""

from eform.cli import arguments as shared
from eform.cli import ranking
from eform.screening.settings import FORMULA_ATOMS, MAX_ATOMS, SYSTEM_ATOMS


@shared.plain_warnings()
def main(arguments: list[str]) -> int:
    parser = shared.new_parser(
        "search",
        "Make candidate crystals, relax and rank them, and prepare a short list for DFT.\n"
        "After a kill, the same command goes on where it stopped.",
        "eform search BaZrS3 --output found",
    )
    parser.add_argument(
        "target",
        help="a formula (BaZrS3), a chemical system (Ba-Zr-S), or a CIF with partly occupied sites",
    )
    parser.add_argument(
        "--effort", type=float, default=1.0, help="multiplies the work, and the time (default: 1)"
    )
    parser.add_argument(
        "--max-atoms",
        type=int,
        help=f"in a cell (default: {FORMULA_ATOMS} for a formula, {SYSTEM_ATOMS} for a system, "
        f"{MAX_ATOMS} for orderings)",
    )
    parser.add_argument(
        "--sample", action="store_true", help="where a CIF has too many orderings, take random ones"
    )
    ranking.add_options(parser)
    options = parser.parse_intermixed_args(arguments)
    relax = shared.relax_options(options)

    from eform.screening.search.run import run_search

    return ranking.run(
        lambda job: run_search(
            job, options.target, options.effort, options.max_atoms, options.sample
        ),
        options,
        relax,
    )
