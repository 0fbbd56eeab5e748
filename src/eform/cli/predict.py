"""`eform predict`."""

import math
import sys
from pathlib import Path

from eform.cli import arguments as shared
from eform.io.inputs import read_inputs
from eform.potential.estimates import CHUNK_ATOMS, predict_lines
from eform.potential.scales import output_scale
from eform.progress import progress, say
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
    options = parser.parse_intermixed_args(arguments)
    source = shared.model_source(options)
    target = source.predictor.target
    scale = output_scale(target, options.scale)
    shared.name_the_quantity(target, scale, options.std or options.scale)
    if options.std and source.predictor.why_no_std:
        say(f"warning: {source.predictor.why_no_std}")

    extra = ERROR_BAR if options.std else []
    writer = csv_writer(sys.stdout)
    writer.writerow(["source", "formula", csv_cell(target.name), *extra])
    refused = False
    lines = predict_lines(read_inputs(options.paths), source, scale, options.std, CHUNK_ATOMS)
    for _, name, formula, outcome in progress(lines, "Predicting"):
        if isinstance(outcome, str):
            shared.report_refusal(name, outcome)
            refused = True
            continue
        values = [outcome.value, *map(outcome.error_bar().get, extra)]
        writer.writerow([csv_cell(name), formula, *(_cell(v, target.is_energy) for v in values)])
        for note in outcome.notes:
            shared.report_doubt(name, note)
    return int(refused)


def _cell(value: object, is_energy: bool) -> object:
    if not isinstance(value, float):
        return value
    # Another property may be of any size.
    return "" if math.isnan(value) else format(value, ".6f" if is_energy else ".7g")
