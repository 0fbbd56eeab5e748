"""What a run is told about its data, and the target that follows from it."""

import re
from dataclasses import dataclass, replace

from eform.data import matbench
from eform.data.reading import errors_in
from eform.defaults import default
from eform.errors import require
from eform.io.units import unit_size
from eform.potential.target import ENERGY_UNIT, TOTALS, Target

NO_KEY = "none"
# Where yz, xz and xy stand among six numbers.
SHEAR_ORDERS = {"ase": [3, 4, 5], "vasp": [4, 5, 3], "lammps": [5, 4, 3]}
ENERGY_NAMES = re.compile(r"e[_ ]?form|formation|energy|enthalpy|hull|^(e_?f|d_?[eh]_?f?|e)$", re.I)
PROPERTY_NAMES = re.compile(
    r"gap|modul|vrh|^(log\d*_?)?(bulk|shear)$|poisson|hardness|dielectric|refractive|phonon|"
    r"phdos|frequenc|conductiv|capacity|seebeck|temperature|density|volume|magmom|magneti[sz]ation",
    re.I,
)
# Names that say nothing: the settings alone say what such a label is.
PLAIN_NAMES = ("target", "targets", "label", "y", "value", "prop", "property")
CELL_ENERGY_NAMES = re.compile(
    r"([\w ]*energy|toten|e_?tot(al)?)([_ ](dft|ref|pbe|vasp|tot|total|ev))*", re.I
)
RELATIVE_NAMES = re.compile(
    "form|cohes|bind|atom|hull|decomp|mix|rel(?!ax)|relaxation|ads|surf|exfol", re.I
)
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
    pressure: str | None = default("data.pressure")
    energy_unit: str | None = default("data.energy_unit")
    forces_unit: str | None = default("data.forces_unit")
    stress_unit: str | None = default("data.stress_unit")
    forces_sign: int = default("data.forces_sign")
    stress_sign: int = default("data.stress_sign")
    stress_order: str = default("data.stress_order")
    check_labels: bool = default("data.check_labels")
    rules: int = default("data.rules")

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
        for kind in ("energy", "forces", "stress"):
            if unit := getattr(self, f"{kind}_unit"):
                unit_size(unit, kind)
            require(getattr(self, f"{kind}_sign", 1) in (1, -1), f"data.{kind}_sign is 1 or -1")
        require(self.stress_order in SHEAR_ORDERS, "data.stress_order is ase, vasp or lammps")

    @property
    def is_default_task(self) -> bool:
        return matbench.find_task(self.task).name == matbench.DEFAULT_TASK

    @property
    def is_energy(self) -> bool:
        """Whether the label is an energy, going by the settings and then by its name."""
        name = self.label or "e_form"
        if not self.is_default_task or self.unit not in (None, ENERGY_UNIT):
            return False
        is_named = bool(self.unit or ENERGY_NAMES.search(name))
        return bool(self.scale) or (is_named and not PROPERTY_NAMES.search(name))

    def divides(self, holds_frames: bool) -> bool:
        """Whether the labels are whole cells', to be divided by the atoms."""
        if self.per_cell is not None:
            return self.per_cell
        if self.label is None:
            return holds_frames
        if self.frames:
            return not PER_ATOM_NAMES.search(self.label)
        return self.rules > 1 and self.is_energy and _names_cell_energy(self.label)

    def for_column(self, column: str) -> "DataSettings":
        """The settings for a table's only column of labels, such as `band gap (eV)`."""
        name, _, unit = (part.strip(" )]") for part in column.replace("[", "(").partition("("))
        is_chosen = name.lower() in PLAIN_NAMES or self.label not in (None, "e_form", column)
        named = self if is_chosen else replace(self, label=name or self.label)
        if self.unit not in (None, ENERGY_UNIT):
            return named
        is_per_atom = bool(PER_ATOM_NAMES.search(column))
        is_settled = self.per_cell is not None or is_chosen or self.label == column or is_per_atom
        require(
            is_settled or not _names_cell_energy(name),
            f"its column {column} may be per cell or per atom: set data.per_cell=true or false",
        )
        if not unit:
            return named
        if not named.is_energy or not (self.scale or ENERGY_NAMES.search(named.label or "e_form")):
            return replace(named, unit=unit)
        unit, says_atom = re.subn(r"(?i)\s*(/|per)\s*atom$", "", unit)
        require(
            "mol" not in unit.lower() or bool(says_atom) or self.per_cell is not None,
            f"its column {column} may be per mole of atoms, of cells or of formula units: set "
            "data.per_cell=false for atoms or true for cells, or else convert it to eV/atom",
        )
        per_cell = False if is_per_atom and self.per_cell is None else self.per_cell
        with errors_in(f"its column {column} needs data.unit, if it is another property"):
            return replace(named, energy_unit=self.energy_unit or unit, per_cell=per_cell)

    def target(self, per_cell: bool, is_mp2019: bool, is_class: bool) -> Target:
        """`is_mp2019` says that the file is Matbench's formation energies."""
        if not self.is_default_task:
            task = matbench.find_task(self.task)
            return Target(task.label, task.unit, self.pooling or "learnt", self.scale)
        name = self.label or "e_form"
        if is_class and self.rules > 1:
            return Target("class" if name == "e_form" else name, "", self.pooling or "learnt")
        if not self.is_energy:
            require(not is_mp2019, f"Matbench's formation energies are in {ENERGY_UNIT}")
            unit = "" if self.unit == ENERGY_UNIT else self.unit or ""
            return Target(name, unit, self.pooling or "learnt", self.scale)
        is_stated = any((self.scale, self.frames, self.per_cell, self.energy_unit))
        is_named = bool(ENERGY_NAMES.search(name)) or name.lower() in PLAIN_NAMES
        require(
            is_stated or is_named or self.rules == 1,
            f"{name} may be an energy or another property: set data.scale=own for an energy in "
            "eV/atom, or else data.unit to its unit (data.unit=null if it has none)",
        )
        scale = self.scale or ("mp2019" if is_mp2019 else "total" if per_cell else "own")
        require(scale == "mp2019" or not is_mp2019, "Matbench's labels are on the mp2019 scale")
        name = "energy" if scale in TOTALS else "e_form"
        return Target(name, ENERGY_UNIT, self.pooling or "mean", scale)


def _names_cell_energy(name: str) -> bool:
    """As ASE's `energy` does, and `dft_energy`; not `formation_energy` or `cohesive_energy`."""
    return bool(CELL_ENERGY_NAMES.fullmatch(name)) and not RELATIVE_NAMES.search(name)
