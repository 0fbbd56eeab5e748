"""Which format a file has: by its name or, where the name says too little, by how it starts."""

import re
from pathlib import PurePath

# The formats that can be written too.
SUFFIXES = {
    ".cif": "cif",
    ".vasp": "vasp",
    ".poscar": "vasp",
    ".contcar": "vasp",
    ".xyz": "extxyz",
    ".extxyz": "extxyz",
    ".json": "json",
    ".traj": "traj",
    ".db": "db",
}
READ_ONLY_SUFFIXES = {
    ".mcif": "mcif",
    ".res": "res",
    ".pwi": "espresso-in",
    ".pwo": "espresso-out",
    ".castep": "castep-castep",
    ".lammpstrj": "lammps-dump",
    ".zip": "zip",
}
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}  # with the module that opens each
OUTPUTS = ("vasp-xml", "vasp-out", "espresso-out", "aims-output", "castep-castep", "gpaw-out")
OPENING_BYTES = 2**16
_OPENINGS = {
    "espresso-out": r"^[ \t]*Program PWSCF",
    "vasp-xml": r"\A\s*(<\?xml.*\s*)?<modeling>",
    "vasp-out": r"\A\s*vasp\.\d.*\n\s*executed on",
    "aims-output": r"^[ \t]*Invoking FHI-aims",
    "gpaw-out": r"^  ___ ___ ___ _ _ _",
    "lammps-dump": r"\A\s*ITEM: (TIME|UNITS)",
    "lammps-data": r"^[ \t]*\d+[ \t]+atom types\b",
    "espresso-in": r"(?i)^[ \t]*&system\b",
}


def unpacked_name(name: str) -> str:
    return PurePath(name).stem if PurePath(name).suffix.lower() in COMPRESSIONS else name


def format_of(name: str) -> str | None:
    suffix = PurePath(unpacked_name(name)).suffix.lower()
    if kind := SUFFIXES.get(suffix) or READ_ONLY_SUFFIXES.get(suffix):
        return kind
    as_vasp_spells_it, name = name.startswith("OUTCAR"), name.lower()
    # Converters keep the name: POSCAR.lmp is for LAMMPS.
    if ("poscar" in name or "contcar" in name) and suffix not in (".lmp", ".lammps", ".data"):
        return "vasp"
    if "vasprun" in name and ".xml" in name:
        return "vasp-xml"
    is_outcar = "outcar" in name and (as_vasp_spells_it or suffix in ("", ".outcar"))
    return "vasp-out" if is_outcar else None


def format_by_opening(opening: str) -> str | None:
    if opening.startswith("#!"):  # a job script, which may hold an input
        return None
    return next((kind for kind, mark in _OPENINGS.items() if re.search(mark, opening, re.M)), None)
