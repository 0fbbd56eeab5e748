"""`eform lammps`."""

import argparse
from pathlib import Path


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "eform lammps",
        description="Build `pair_style eform` as a plugin for LAMMPS, and write a model file and "
        "an example input beside it.",
        epilog="Example: eform lammps --output md --structure MgO.cif",
    )
    parser.add_argument("--output", type=Path, required=True, help="the folder to write")
    parser.add_argument("--model", help="a name from `eform models`, a model file or a run folder")
    parser.add_argument(
        "--structure", type=Path, help="a structure file for the example (default: MgO)"
    )
    parser.add_argument("--lmp", help="the LAMMPS program (default: the lmp that is installed)")
    parser.add_argument(
        "--source", type=Path, help="LAMMPS's source, if the program came without C++ headers"
    )
    options = parser.parse_args(arguments)

    from eform.integrations.lammps.files import INPUT, for_lammps, write_files
    from eform.integrations.lammps.plugin import build_plugin, find_program
    from eform.io.reader import read_one
    from eform.potential.file import find_model, read_model

    source = find_model(options.model)
    structure = read_one(options.structure) if options.structure else None
    given = read_model(source)
    model, program = for_lammps(given, structure), find_program(options.lmp, options.source)
    path = write_files(options.output, source.stem, model, structure)
    build_plugin(options.output, program, options.source)
    print(f"Wrote the plugin, {path.name} and {INPUT} to {options.output}")
    if model.target.scale != given.calculator_scale:
        print(
            f"Its energies are on the {model.target.scale} scale. With --structure they are "
            f"{given.calculator_scale} energies, as the calculator's; the forces are the same."
        )
    print(f"In that folder, run: lmp -in {INPUT}")
    return 0
