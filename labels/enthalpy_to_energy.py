"""Copy frames whose `energy` is an enthalpy at `pressure` (GPa), with the energy in its place."""

import sys
from pathlib import Path

import ase.io
from ase.units import GPa

source, output = map(Path, sys.argv[1:])
frames = ase.io.read(source, ":")
for atoms in frames:
    atoms.calc.results["energy"] -= atoms.info["pressure"] * GPa * atoms.get_volume()
ase.io.write(output, frames)
