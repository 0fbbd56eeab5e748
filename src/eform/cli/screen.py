"""`eform screen`."""

from pathlib import Path

from eform.cli.arguments import FORMATS, add_relax_limits, new_parser, progress, report_refusal
from eform.crystal.files.reader import read_paths
from eform.errors import InputError
from eform.inference.relaxation import RelaxSettings

SHOWN = 20


def main(arguments: list[str]) -> int:
    parser = new_parser(
        "screen",
        "Rank candidates by their distance from the convex hull of a reference data set.",
        "eform screen candidates/ --relax --output screened",
    )
    parser.add_argument("paths", nargs="+", type=Path, help=f"files or folders: {FORMATS}")
    parser.add_argument("--output", type=Path, required=True, help="a folder for the results")
    parser.add_argument("--force", action="store_true", help="replace earlier results there")
    parser.add_argument(
        "--reference",
        default="matbench",
        help="matbench (default; downloaded once), or a data set as data=file reads it",
    )
    parser.add_argument("--label", default="e_form", help="the reference's key for its energies")
    parser.add_argument("--relax", action="store_true", help="relax each candidate first")
    add_relax_limits(parser)
    options = parser.parse_intermixed_args(arguments)
    relax = RelaxSettings(fmax=options.fmax, steps=options.steps) if options.relax else None

    from eform.data.sources import DataSettings, open_data
    from eform.inference.hull import Hull
    from eform.inference.predictor import load
    from eform.inference.screening import screen
    from eform.reports import screen as screen_report

    earlier = [options.output / name for name in screen_report.FILES]
    if (found := next(filter(Path.exists, earlier), None)) and not options.force:
        raise InputError(f"{found} exists: choose another --output, or add --force")
    predictor = load(options.model, options.device)
    named = options.reference in ("matbench", "demo")
    source, path = (options.reference, None) if named else ("file", options.reference)
    reference = open_data(DataSettings(source, path, options.label))
    options.output.mkdir(parents=True, exist_ok=True)

    readable, refused = [], []
    for entry in read_paths(options.paths):
        if entry.atoms is None:
            report_refusal(entry.source, entry.error)
            refused.append((entry.source, entry.error))
        else:
            readable.append(entry)
    hull, ranked = Hull(reference.table), []
    outcomes = screen(predictor, hull, [entry.atoms for entry in readable], relax)
    for index, outcome in progress(outcomes, "Screening", len(readable)):
        if isinstance(outcome, InputError):
            report_refusal(readable[index].source, outcome)
            refused.append((readable[index].source, str(outcome)))
        else:
            ranked.append((readable[index].source, outcome))
    if not ranked:
        raise InputError("no candidate could be screened")
    ranked.sort(key=lambda pair: (pair[1].stability.distance, pair[0]))
    trained_on = predictor.model.provenance.get("data", {}).get("name")
    rows = screen_report.write_results(
        options.output, ranked, refused, hull, reference.name, trained_on
    )
    print(f"Distance from the hull of {reference.name}, in eV/atom")
    for row in rows[:SHOWN]:
        note = f"  ({row['note']})" if row["note"] else ""
        print(f"{row['hull_distance']:+8.3f}  {row['formula']:14}  {row['source']}{note}")
    print(f"All {len(rows)} are in {options.output / 'screen.csv'} and report.html")
    return int(bool(refused))
