"""`eform predict`."""

import math
import sys
from pathlib import Path

from eform.cli import arguments as shared
from eform.errors import InputError
from eform.io.inputs import read_inputs
from eform.potential.uncertainty import error_bar
from eform.progress import progress, say
from eform.screening.entries import formula_of, predict_entries
from eform.storage import csv_cell, csv_writer

ERROR_BAR = ["std", "low", "high", "seen"]


@shared.plain_warnings()
def main(arguments: list[str]) -> int:
    parser = shared.new_parser(
        "predict",
        "Write source, formula and e_form (eV/atom) of each structure to stdout, as CSV.\n"
        "A model of another property names the third column.",
        "eform predict NaCl.cif candidates/ --std > energies.csv",
    )
    parser.add_argument("paths", nargs="+", type=Path, help=f"files or folders: {shared.FORMATS}")
    parser.add_argument(
        "--std", action="store_true", help="add std, low and high (the 90%% interval), and seen"
    )
    shared.add_dispersion(parser)
    options = parser.parse_intermixed_args(arguments)
    source = shared.model_source(options)
    predictor = source.predictor
    scale = predictor.scale_for(options.scale)
    shared.say_quantity(predictor, scale, options.std or options.scale)
    if options.std and predictor.why_no_std:
        say(f"warning: {predictor.why_no_std}")

    extra = ERROR_BAR if options.std else []
    writer = csv_writer(sys.stdout)
    writer.writerow(["source", "formula", csv_cell(predictor.quantity(scale)), *extra])
    refused = False
    outcomes = predict_entries(read_inputs(options.paths), source, scale, options.std)
    for _, entry, found in progress(outcomes, "Predicting"):
        if isinstance(found, InputError):
            shared.report_refusal(entry.source, found)
            refused = True
            continue
        values = [found.value, *map(error_bar(found, predictor.target).get, extra)]
        cells = [_cell(value, predictor.target.is_energy) for value in values]
        writer.writerow([csv_cell(entry.source), formula_of(entry), *cells])
        for note in found.notes:
            shared.report_doubt(entry.source, note)
    return int(refused)


def _cell(value: object, is_energy: bool) -> object:
    if not isinstance(value, float):
        return value
    # Another property may be of any size.
    return "" if math.isnan(value) else format(value, ".6f" if is_energy else ".7g")
