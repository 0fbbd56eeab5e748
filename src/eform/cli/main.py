"""The `eform` command."""

import os
import sys
from importlib import import_module

from eform import __version__
from eform.errors import InputError, one_line

COMMANDS = {
    "predict": "formation energies of structure files, as CSV",
    "relax": "relax a structure and write it",
    "screen": "rank candidates by their distance from the convex hull",
    "search": "find the crystals of a formula or a system, or a disordered one's orderings",
    "train": "train the network on one fold",
    "evaluate": "score Matbench folds or forces, or rank elemental polymorphs",
    "label": "disturb training rows, and label the frames with a potential",
    "calibrate": "give a finished model error bars",
    "lammps": "build the pair style for LAMMPS, with a model and an example input",
    "models": "list the named models",
}
USAGE = "\n".join(
    [
        "usage: eform COMMAND ...\n",
        *(f"  {name:11}{purpose}" for name, purpose in COMMANDS.items()),
        "\nExample: eform predict NaCl.cif",
        "Each command has --help.",
    ]
)


def main() -> int:
    command, *arguments = sys.argv[1:] or [""]
    if command in ("-h", "--help", "--version"):
        print(__version__ if command == "--version" else USAGE)
        return 0
    if command not in COMMANDS:
        print(USAGE, file=sys.stderr)
        return 2
    return run(command, arguments)


def run(command: str, arguments: list[str]) -> int:
    """Run a command, and return its exit status."""
    try:
        status: int = import_module(f"eform.cli.{command}").main(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has had enough; Python must not flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (InputError, OSError) as error:
        print(f"error: {one_line(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status
