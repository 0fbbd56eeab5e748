"""`eform predict`."""

import csv
import sys
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from eform.cli.arguments import FORMATS, new_parser, progress, report_refusal
from eform.crystal.files.reader import Entry, read_paths
from eform.crystal.record import as_crystal
from eform.parallel import chunks, ordered_map
from eform.storage import csv_cell

if TYPE_CHECKING:
    from eform.inference.predictor import Predictor

CHUNK_ATOMS = 3000
CHUNKS_WORTH_WORKERS = 8


def main(arguments: list[str]) -> int:
    parser = new_parser(
        "predict",
        "Write source, formula and e_form (eV/atom) of each structure to stdout, as CSV.",
        "eform predict NaCl.cif candidates/ > energies.csv",
    )
    parser.add_argument("paths", nargs="+", type=Path, help=f"files or folders: {FORMATS}")
    options = parser.parse_intermixed_args(arguments)
    _predictor(options.model, options.device)  # refuse a bad model before any output

    entries = chunks(read_paths(options.paths), CHUNK_ATOMS, lambda e: len(e.atoms or "?"))
    head = list(islice(entries, CHUNKS_WORTH_WORKERS))
    parallel = len(head) == CHUNKS_WORTH_WORKERS and options.device == "cpu"
    work = partial(_predict_chunk, options.model, options.device)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["source", "formula", "e_form"])
    refused = False
    rows = chain.from_iterable(ordered_map(work, chain(head, entries), parallel))
    for source, formula, result in progress(rows, "Predicting"):
        if isinstance(result, float):
            writer.writerow([csv_cell(source), formula, f"{result:.6f}"])
        else:
            report_refusal(source, result)
            refused = True
    return int(refused)


@cache
def _predictor(model: Path | None, device: str) -> "Predictor":
    from eform.inference.predictor import load

    return load(model, device)


def _predict_chunk(
    model: Path | None, device: str, entries: list[Entry]
) -> list[tuple[str, str, object]]:
    """Each entry's source, its formula, and its energy or the cause of its refusal."""
    crystals = {i: as_crystal(e.atoms) for i, e in enumerate(entries) if e.atoms is not None}
    outcomes = _predictor(model, device).outcomes(crystals.values())
    return [
        (e.source, crystals[i].formula, next(outcomes))
        if i in crystals
        else (e.source, "", e.error)
        for i, e in enumerate(entries)
    ]
