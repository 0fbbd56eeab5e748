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
    ".zip": "zip",
}
VASP_OUTPUTS = ("vasp-xml", "vasp-out")
OUTPUTS = (*VASP_OUTPUTS, "espresso-out")
SHARED_SUFFIXES = (".in", ".inp", ".out", ".log", ".xml")  # many programs use these
OPENING_BYTES = 2**16
_OPENINGS = {
    "espresso-out": re.compile(rb"^\s*Program PWSCF", re.M),
    "espresso-in": re.compile(rb"^[ \t]*&system\b", re.M | re.I),
    "vasp-xml": re.compile(rb"<modeling>"),
    "vasp-out": re.compile(rb"\A\s*vasp\.\d.*\n\s*executed on"),
}


def suffix_of(name: str) -> str:
    return PurePath(name.lower().removesuffix(".gz")).suffix


def format_of(name: str) -> str | None:
    if kind := SUFFIXES.get(suffix := suffix_of(name)) or READ_ONLY_SUFFIXES.get(suffix):
        return kind
    as_vasp_spells_it, name = name.startswith("OUTCAR"), name.lower()
    if "poscar" in name or "contcar" in name:
        return "vasp"
    if "vasprun" in name and ".xml" in name:
        return "vasp-xml"
    is_outcar = "outcar" in name and (as_vasp_spells_it or suffix in ("", ".outcar"))
    return "vasp-out" if is_outcar else None


def may_be_structure(name: str) -> bool:
    """Whether a name without a format of its own is worth a look at the file's start."""
    return suffix_of(name) in SHARED_SUFFIXES or "outcar" in name.lower()


def format_by_opening(content: bytes) -> str | None:
    opening = content[:OPENING_BYTES].removeprefix(b"\xef\xbb\xbf")
    return next((kind for kind, start in _OPENINGS.items() if start.search(opening)), None)
