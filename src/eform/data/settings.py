"""What a run is told about its data, and the target that follows from it."""

import logging
import re
from dataclasses import dataclass

from eform.data import matbench
from eform.defaults import default
from eform.errors import require
from eform.potential.target import ENERGY_UNIT, Target

log = logging.getLogger(__name__)
ENERGY_NAMES = re.compile(r"e_?form|formation|energy|enthalpy|hull|^(e_?f|d_?[eh]_?f?|e)$", re.I)
PROPERTY_NAMES = re.compile(
    r"gap|modul|vrh|^(log\d*_?)?(bulk|shear)$|poisson|hardness|dielectric|refractive|phonon|"
    r"phdos|frequenc|conductiv|capacity|seebeck|temperature|density|volume|magmom|magneti[sz]ation",
    re.I,
)
# Names that say nothing, so that no warning is due.
PLAIN_NAMES = ("target", "label", "y")
CELL_ENERGY_NAMES = re.compile(r"(\w+_)?(free_|total_)?energy|toten|e_?tot(al)?", re.I)
PER_ATOM_NAMES = re.compile(r"^e_form|per_?atom|/atom", re.I)


@dataclass(frozen=True)
class DataSettings:
    """`source` is matbench, demo or file. `conf/data/file.yaml` explains the rest."""

    source: str = "matbench"
    path: str | None = default("data.path")
    label: str | None = default("data.label")
    unit: str | None = default("data.unit")
    scale: str | None = default("data.scale")
    per_cell: bool | None = default("data.per_cell")
    pooling: str | None = default("data.pooling")
    task: str = default("data.task")
    frames: bool = default("data.frames")
    forces: str | None = default("data.forces")
    stress: str | None = default("data.stress")
    virial: str | None = default("data.virial")
    group: str | None = default("data.group")

    def __post_init__(self) -> None:
        require(
            self.source in ("matbench", "demo", "file"),
            f"data must be matbench, demo or file, not {self.source!r}",
        )
        require(
            self.source != "file" or bool(self.path), "data=file needs data.path=<file or folder>"
        )
        require(self.source != "demo" or not self.path, "data.path needs data=file")
        require(self.source != "demo" or self.is_default_task, "data.task needs data=matbench")
        require(self.source == "file" or not self.per_cell, "data.per_cell needs data=file")
        matbench.find_task(self.task)

    @property
    def is_default_task(self) -> bool:
        return matbench.find_task(self.task).name == matbench.DEFAULT_TASK

    def divides(self, holds_frames: bool) -> bool:
        """Whether the labels are whole cells', to be divided by the atoms."""
        if self.per_cell is not None:
            return self.per_cell
        if self.label is None:
            return holds_frames
        return self.frames and not PER_ATOM_NAMES.search(self.label)

    def target(self, per_cell: bool = False, is_mp2019: bool = False) -> Target:
        """`is_mp2019` says that the file is Matbench's formation energies."""
        if not self.is_default_task:
            task = matbench.find_task(self.task)
            return Target(task.label, task.unit, self.pooling or "learnt", self.scale)
        name, unit = self.label or "e_form", self.unit
        if unit in (None, ENERGY_UNIT) and not self.scale and PROPERTY_NAMES.search(name):
            unit = ""
        elif unit is None:
            unit = ENERGY_UNIT if self.scale or ENERGY_NAMES.search(name) else ""
        if unit != ENERGY_UNIT:
            require(not is_mp2019, f"Matbench's formation energies are in {ENERGY_UNIT}")
            return Target(name, unit, self.pooling or "learnt", self.scale)
        scale = self.scale or ("mp2019" if is_mp2019 else "total" if per_cell else "own")
        require(scale == "mp2019" or not is_mp2019, "Matbench's labels are on the mp2019 scale")
        return Target(
            "energy" if scale == "total" else "e_form", unit, self.pooling or "mean", scale
        )

    def warn_of_label(self, target: Target, per_cell: bool) -> None:
        """Where the label's name belies what it is taken for."""
        name = self.label or "e_form"
        if not target.unit and self.unit == ENERGY_UNIT:
            log.warning(
                "%s is taken as a property that is no energy: data.unit names its unit, and "
                "data.scale=own makes it an energy in eV/atom",
                name,
            )
        if not target.is_energy or name.lower() in PLAIN_NAMES:
            return
        is_cells = CELL_ENERGY_NAMES.fullmatch(name) and "form" not in name.lower()
        if is_cells and not per_cell and self.per_cell is None:
            log.warning(
                "%s is taken as eV/atom, but ASE's `energy` is a whole cell's: data.per_cell=true "
                "divides it by the atoms, and data.per_cell=false says that it is per atom",
                name,
            )
        elif not ENERGY_NAMES.search(name) and not self.scale:
            log.warning(
                "%s is taken as an energy in eV/atom: for another property, set data.unit", name
            )
