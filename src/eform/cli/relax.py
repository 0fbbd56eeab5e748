"""`eform relax`."""

from pathlib import Path

from eform.cli.arguments import FORMATS, add_relax_limits, new_parser, report_refusal
from eform.crystal.files.reader import format_of, read_file
from eform.crystal.files.writer import check_writable, write_structures
from eform.errors import InputError
from eform.inference.relaxation import OPTIMIZERS, Relaxed, RelaxSettings, relax

NOT_CONVERGED = 3


def main(arguments: list[str]) -> int:
    parser = new_parser(
        "relax",
        "Relax the atoms and the cell, and write the result. Fixed atoms stay fixed.\n"
        f"The exit status is {NOT_CONVERGED} if a relaxation did not converge.",
        "eform relax POSCAR --output relaxed.cif",
    )
    parser.add_argument("path", type=Path, help=FORMATS)
    parser.add_argument(
        "--output", type=Path, help="its suffix sets the format (default: relaxed_<name>, here)"
    )
    parser.add_argument("--force", action="store_true", help="replace an existing output file")
    parser.add_argument("--optimizer", choices=OPTIMIZERS, type=str.upper, default="BFGS")
    add_relax_limits(parser)
    options = parser.parse_args(arguments)
    settings = RelaxSettings(options.optimizer, options.fmax, options.steps)
    entries = list(read_file(options.path))
    output = options.output or Path(f"relaxed_{options.path.name}")
    if options.output or format_of(options.path.name):
        check_writable(output, len(entries))
    if output.exists() and not options.force:
        raise InputError(f"{output} exists: choose another --output, or add --force")

    from eform.inference.calculator import Calculator

    calculator = Calculator(options.model, options.device)
    ends = []
    for entry in entries:
        try:
            if entry.atoms is None:
                raise InputError(entry.error)
            ends.append(relax(entry.atoms, calculator, "full", settings))
        except InputError as error:
            report_refusal(entry.source, error)
        else:
            held = ", keeping the file's constraints" if entry.atoms.constraints else ""
            print(f"{entry.source}: {_describe(ends[-1])}{held}")
    if ends:
        write_structures(output, [end.atoms for end in ends])
        print(f"Wrote {output}")
    if len(ends) < len(entries):
        return 1
    return 0 if all(end.converged for end in ends) else NOT_CONVERGED


def _describe(end: Relaxed) -> str:
    return (
        f"{'converged' if end.converged else 'did not converge'} in {end.steps} steps; "
        f"e_form {end.energy:.4f} eV/atom, volume {end.volume_change:+.1%}, "
        f"atoms moved {end.displacement:.3f} Å (RMS)"
    )
