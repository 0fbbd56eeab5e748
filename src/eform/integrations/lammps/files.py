"""The model as LAMMPS reads it, and an input to start from."""

import filecmp
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.data import atomic_numbers, chemical_symbols, covalent_radii
from ase.io.lammpsdata import write_lammps_data

from eform.errors import require
from eform.integrations.lammps.plugin import PLUGIN
from eform.native.choice import MAX_DEGREE
from eform.potential.domain import has_vacuum
from eform.potential.file import save_model
from eform.potential.model import Model, Weights
from eform.potential.scales import element_offsets
from eform.storage import atomic_path
from eform.structure.checks import check_elements
from eform.structure.record import as_crystal

INPUT, DATA, REPEAT_TO = "example.in", "example.data", 12.0  # Å
SCRIPT = """\
# Half a picosecond at 300 K and {held}. Run it in this folder: lmp -in {input}
plugin load ./{plugin}
units metal
read_data {data}
replicate {repeats}

pair_style eform
pair_coeff * * {model} {symbols}

timestep {timestep}
neighbor 1.0 bin
velocity all create 300 1 loop geom
fix dynamics all {ensemble}
thermo_style custom step temp pe etotal press vol
thermo 50
run {steps}
"""


def for_lammps(model: Model[Weights], structure: Atoms | None) -> Model[Weights]:
    """The model with one scale: its labels' or, for a structure, that of the calculator."""
    model.target.require_energy("LAMMPS")
    network = model.network
    require(
        network.kind == "eform" and network.settings["degree"] <= MAX_DEGREE,
        f"LAMMPS takes eform's own network, with angles up to degree {MAX_DEGREE}",
    )
    require(
        not network.settings.get("cell_mean", True),
        "the model is not local: each atom sees a mean over the whole cell, which LAMMPS cannot "
        "split. Use universal, or train with model.cell_mean=false",
    )
    require(
        bool(model.provenance.get("relaxes")),
        "the model was trained on energies alone: fine-tune it with experiment=relax",
    )
    if structure is None:
        return replace(model, stated_scale=None)
    check_elements(as_crystal(structure), model.elements)
    # An element that the structure lacks may have no offset.
    scale, references = model.calculator_scale, model.reference_energies
    offsets = np.nan_to_num(element_offsets(structure.numbers, model.target.scale, scale))
    return replace(
        model,
        target=replace(model.target, scale=scale),
        stated_scale=None,
        reference_energies=offsets if references is None else offsets + references,
    )


def write_files(folder: Path, name: str, model: Model[Weights], structure: Atoms | None) -> Path:
    """The model's file, which is returned, and the example with its structure."""
    path = folder / f"{name if re.fullmatch(r'[A-Za-z0-9_.-]+', name) else 'model'}.safetensors"
    atoms = _example(model.elements) if structure is None else structure
    symbols = list(dict.fromkeys(atoms.get_chemical_symbols()))
    heights = 1 / atoms.cell.reciprocal().lengths()
    timestep = 0.0005 if "H" in symbols else 0.002  # ps
    is_open = has_vacuum(as_crystal(atoms))  # a barostat would squeeze the vacuum out
    script = SCRIPT.format(
        held="constant volume" if is_open else "no pressure",
        ensemble="nvt temp 300 300 0.1" if is_open else "npt temp 300 300 0.1 aniso 0 0 1",
        input=INPUT,
        plugin=PLUGIN,
        data=DATA,
        repeats=" ".join(f"{count:.0f}" for count in np.ceil(REPEAT_TO / heights)),
        model=path.name,
        symbols=" ".join(symbols),
        timestep=timestep,
        steps=round(0.5 / timestep),
    )
    data = partial(write_lammps_data, atoms=atoms, specorder=symbols, masses=True, reduce_cell=True)
    _write_new(path, partial(save_model, model))
    _write_new(folder / DATA, data)
    _write_new(folder / INPUT, lambda scratch: scratch.write_text(script))
    return path


def _example(elements: list[int]) -> Atoms:
    if {atomic_numbers["Mg"], atomic_numbers["O"]} <= set(elements):
        return bulk("MgO", "rocksalt", 4.25, cubic=True)
    largest = max(elements, key=lambda number: covalent_radii[number])
    return bulk(chemical_symbols[largest], "fcc", 8**0.5 * covalent_radii[largest], cubic=True)


def _write_new(path: Path, write: Callable[[Path], object]) -> None:
    with atomic_path(path) as scratch:
        write(scratch)
        require(
            not path.exists() or filecmp.cmp(path, scratch, shallow=False),
            f"{path} exists, with other content: move it away, or choose another --output",
        )
