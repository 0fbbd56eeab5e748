"""`eform relax`."""

import os
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path

from eform.cli import arguments as shared
from eform.errors import InputError
from eform.io.formats import format_of
from eform.io.reader import Entry, read_paths
from eform.io.writer import check_writable, default_output, write_structures
from eform.progress import progress, say
from eform.relax.options import NOT_CONVERGED, OPTIMIZER_NAMES, PRECONDITIONED
from eform.screening.entries import relax_entries
from eform.storage import check_can_write
from eform.structure.record import Prediction

UNCONVERGED_STATUS = 3


@shared.plain_warnings()
def main(arguments: list[str]) -> int:
    parser = shared.new_parser(
        "relax",
        "Relax the atoms and the cell, and write the result. Fixed coordinates stay fixed.\n"
        f"The exit status is {UNCONVERGED_STATUS} if a relaxation did not converge.",
        "eform relax POSCAR --rattle 0.05 --output relaxed.cif",
    )
    parser.add_argument("paths", nargs="+", type=Path, help=f"files or folders: {shared.FORMATS}")
    parser.add_argument(
        "--output",
        help="a file, whose suffix sets the format, or a folder/ (default: relaxed_<name>, here)",
    )
    parser.add_argument("--force", action="store_true", help="replace existing output files")
    parser.add_argument("--pressure", type=float, default=0.0, help="in GPa")
    parser.add_argument(
        "--optimizer",
        choices=OPTIMIZER_NAMES,
        type=str.upper,
        default=PRECONDITIONED,
        help="PRECON (default) takes the fewest steps; the others are ASE's",
    )
    shared.add_relax_limits(parser)
    shared.add_dispersion(parser)
    options = parser.parse_intermixed_args(arguments)
    relax = shared.relax_options(options)
    entries, files = _plan(options.paths, options.output)
    for path, members in files.items():
        check_writable(path, len(members))
        if path.exists() and not options.force:
            raise InputError(f"{path} exists: choose another --output, or add --force")

    source = shared.model_source(options)
    predictor = source.predictor
    predictor.require_forces("relaxation")
    scale = predictor.scale_for(options.scale)
    for path in {path.parent: path for path in files}.values():
        check_can_write(path)
    shared.say_quantity(predictor, scale, options.scale)
    ends: dict[Hashable, Prediction] = {}
    last_of: dict[Hashable, Path] = {members[-1]: path for path, members in files.items()}
    results = relax_entries(enumerate(entries), source, relax, scale, options.workers)
    for index, entry, end in progress(results, "Relaxing", len(entries)):
        if isinstance(end, InputError):
            shared.report_refusal(entry.source, end)
        else:
            ends[index] = end
        # Each file is written as soon as it is whole, so that an interruption loses little.
        if home := last_of.get(index):
            whole = [(entries[i].source, ends[i]) for i in files[home] if i in ends]
            _write(home, whole, predictor.quantity(scale))
    if len(ends) < len(entries):
        return 1
    return 0 if all(end.converged for end in ends.values()) else UNCONVERGED_STATUS


def _plan(paths: Sequence[Path], output: str | None) -> tuple[list[Entry], dict[Path, list[int]]]:
    """Every entry, and the indices of those that go into each output file."""
    many = len(paths) > 1 or paths[0].is_dir()
    is_folder = output and (output.endswith(("/", os.sep)) or Path(output).is_dir())
    one_file = output and not is_folder and (not many or format_of(Path(output).name))
    parents = [_absolute(path if path.is_dir() else path.parent) for path in paths]
    entries: list[Entry] = []
    files: dict[Path, list[int]] = defaultdict(list)
    origins: dict[Path, Path] = {}
    for given in dict.fromkeys(paths):
        for entry in read_paths([given]):
            entries.append(entry)
            if entry.atoms is None or entry.path is None:
                continue
            origin = _absolute(entry.path)
            name = default_output(origin).name
            bare = origin.with_name(name.removeprefix("relaxed_"))
            if output and one_file:
                path = Path(output)
            elif output:
                path = output / bare.relative_to(os.path.commonpath(parents))
            elif given.is_dir():
                path = f"relaxed_{_absolute(given).name}" / bare.relative_to(_absolute(given))
            else:
                path = Path(name)
            if not one_file and origins.setdefault(path, origin) != origin:
                raise InputError(
                    f"{origins[path]} and {origin} would both be written to {path}: give --output "
                    "a folder, or one .extxyz file"
                )
            files[path].append(len(entries) - 1)
    return entries, files


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def _write(path: Path, ends: Sequence[tuple[str, Prediction]], quantity: str) -> None:
    for source, end in ends:
        assert end.atoms is not None
        end.atoms.info.setdefault("source", source)
        held = ", keeping the file's constraints" if end.atoms.constraints else ""
        print(
            f"{shared.on_one_line(source)}: "
            f"{'converged' if end.converged else 'did not converge'} in {end.steps} steps; "
            f"{quantity} {end.value:.4f} eV/atom, volume {end.volume_change:+.1%}, "
            f"atoms moved {end.displacement:.3f} Å (RMS){held}"
        )
        for note in end.notes:
            if note != NOT_CONVERGED:
                shared.report_doubt(source, note)
    if ends:
        for note in write_structures(path, [end.atoms for _, end in ends]):
            say(f"warning: {note}")
        print(f"Wrote {shared.on_one_line(str(path))}")
