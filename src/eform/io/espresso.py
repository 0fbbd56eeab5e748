"""The input of Quantum ESPRESSO's pw.x. ASE parses it, but builds no cell from `ibrav`."""

import re
from collections.abc import Mapping
from io import StringIO
from itertools import dropwhile, takewhile
from typing import Any

import numpy as np
from ase import Atoms
from ase.geometry import cellpar_to_cell
from ase.io import espresso

from eform.errors import InputError
from eform.io.fixed import fix
from eform.structure.checks import MAX_ATOMS

BOHR = espresso.units["Bohr"]
_SITE = re.compile(r"\S+\s+[-+.\d]\S*\s")
_BODY = [[1, 1, 1], [-1, 1, 1], [-1, -1, 1]]
# Twice the primitive vectors, in those of the conventional cell; from pw.x's manual.
_CENTRED = {
    2: [[-1, 0, 1], [0, 1, 1], [-1, 1, 0]],
    3: _BODY,
    -3: [[-1, 1, 1], [1, -1, 1], [1, 1, -1]],
    7: [[1, -1, 1], [1, 1, 1], [-1, -1, 1]],
    9: [[1, 1, 0], [-1, 1, 0], [0, 0, 2]],
    -9: [[1, -1, 0], [1, 1, 0], [0, 0, 2]],
    91: [[2, 0, 0], [0, 1, -1], [0, 1, 1]],
    10: [[1, 0, 1], [1, 1, 0], [0, 1, 1]],
    11: _BODY,
    13: [[1, 0, -1], [0, 2, 0], [1, 0, 1]],
}


def parse_espresso_input(text: str) -> Atoms:
    text = re.sub(r"(?i)\b(atomic_positions|cell_parameters)\b", lambda m: m[0].upper(), text)
    # ASE needs a comma or a new line before each setting. No text in quotes bears on an atom.
    text = re.sub(r"""'.*?'|".*?"|[#!].*""", "", text)
    text = re.sub(r"(?i)(?<=[ \t])(?!alat)(?=[a-z]\w*(\([\d, ]+\))?[ \t]*=)", "\n", text)
    namelists, cards = espresso.read_fortran_namelist(StringIO(text))
    system = {key.lower(): value for key, value in namelists.get("system", {}).items()}
    if "space_group" in system or not {"ibrav", "nat"} <= system.keys():
        raise InputError("its &SYSTEM needs ibrav and nat, and every atom listed: no space_group")
    if not 0 < system["nat"] <= MAX_ATOMS:
        raise InputError(f"it counts {system['nat']:,} atoms; 1 to {MAX_ATOMS:,} are allowed")
    length = system["celldm(1)"] * BOHR if system.get("celldm(1)") else system.get("a")
    if system["ibrav"]:
        if any(card.startswith("CELL_PARAMETERS") for card in cards):
            raise InputError("it has two cells: set ibrav=0, or remove CELL_PARAMETERS")
        cell = _bravais(system) * length
    elif (cell := espresso.get_cell_parameters(cards, alat=length)[0]) is None:
        raise InputError("the structure has no cell: ibrav=0 needs CELL_PARAMETERS")
    rest = list(dropwhile(lambda line: not line.startswith("ATOMIC_POS"), cards))[1:]
    if (listed := len(list(takewhile(_SITE.match, rest)))) != system["nat"]:
        raise InputError(f"it counts {system['nat']} atoms, but gives {listed}")
    sites = espresso.get_atomic_positions(
        cards, system["nat"], cell, length or np.linalg.norm(cell[0])
    )
    labels, positions, free = zip(*sites, strict=True)
    atoms = Atoms(list(map(espresso.label_to_symbol, labels)), positions, cell=cell, pbc=True)
    fix(atoms, np.array([flags or (1, 1, 1) for flags in free]) == 0, cartesian=True)
    return atoms


def _bravais(system: Mapping[str, Any]) -> np.ndarray:
    """The primitive vectors, in units of a."""
    kind = system["ibrav"]

    def setting(index: int, name: str) -> float:
        if f"celldm({index})" in system:
            return float(system[f"celldm({index})"])
        if name not in system or "a" not in system:
            raise InputError(f"ibrav={kind} needs celldm({index}), or A and {name.upper()}")
        return float(system[name] / (system["a"] if index < 4 else 1))

    setting(1, "a")  # refuses a lattice with no length
    if kind not in {1, 4, 5, -5, 6, 8, 12, -12, 14, *_CENTRED}:
        raise InputError(f"ibrav={kind} is not read: give the run's output, or CELL_PARAMETERS")
    if abs(kind) == 5:
        cosine = setting(4, "cosab")
        x, y, z = np.sqrt([(1 - cosine) / 2, (1 - cosine) / 6, (1 + 2 * cosine) / 3])
        if kind == 5:
            return np.array([[x, -y, z], [0, 2 * y, z], [-x, -y, z]])
        return np.asarray((z + 2**0.5 * y * (1 - 3 * np.eye(3))) / 3**0.5)
    b = setting(2, "b") if abs(kind) >= 8 else 1
    c = setting(3, "c") if abs(kind) >= 4 else 1
    cosines = [0, 0, -0.5 if kind == 4 else 0]
    if kind == 14:
        cosines = [setting(4, "cosbc"), setting(5, "cosac"), setting(6, "cosab")]
    elif kind in (12, 13):
        cosines[2] = setting(4, "cosab")
    elif kind == -12:
        cosines[1] = setting(5, "cosac")
    conventional = cellpar_to_cell([1, b, c, *np.degrees(np.arccos(cosines))])
    return np.asarray(np.divide(_CENTRED.get(kind, 2 * np.eye(3)), 2) @ conventional)
