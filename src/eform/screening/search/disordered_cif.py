"""A CIF with partly occupied sites. pymatgen reads its sites, but would guess its symmetry."""

import warnings
from pathlib import Path

import numpy as np
from pymatgen.core import Structure, SymmOp
from pymatgen.io.cif import CifParser

from eform.errors import InputError, one_line, require
from eform.io import formula
from eform.io.cif_symmetry import cell_and_symmetry
from eform.io.cif_text import number, read_block, split_cif, values
from eform.io.content import as_text, read_bytes
from eform.io.orbits import centred

# Refined occupancies stray from a nominal formula: by this much of a share, plus this of the atoms.
RELATIVE_GAP, ABSOLUTE_GAP = 0.1, 0.01


def read_disordered(path: Path) -> Structure:
    """Under the one reading of its symmetry that gives its formula."""
    bodies = list(split_cif(as_text(read_bytes(path))))
    require(len(bodies) == 1, f"it holds {len(bodies)} structures, and a search takes one")
    block = read_block(bodies[0])
    found: dict[str, Structure] = {}
    cell, readings = cell_and_symmetry(block)
    for name, operations in readings.items():
        try:
            found[name] = _expanded(_with_centred_sites(bodies[0], cell, operations), operations)
        except InputError as error:
            cause = str(error)
    if not found:
        raise InputError(cause)
    counts = {name: _counts(structure) for name, structure in found.items()}
    some = next(iter(counts.values()))
    text = values(block, "_chemical_formula_sum", "_chemical_formula_structural")
    if stated := formula.readings(text[0], some) if text else []:
        found = {name: found[name] for name in found if any(_fits(counts[name], s) for s in stated)}
        require(
            bool(found),
            f"its sites give {formula.spelt(some)}, but its formula is {text[0]}: look for atoms "
            "without a site, or correct that line",
        )
    first, *others = found.values()
    require(
        all(map(first.matches, others)),
        f"the symmetry is ambiguous ({' or '.join(found)}): list its operations in the file",
    )
    return first


def _with_centred_sites(body: str, cell: np.ndarray, operations: np.ndarray) -> str:
    """pymatgen would make three sites of one at 0.333, 0.667."""
    block = read_block(body)
    for row in block.find("_atom_site_fract_", [*"xyz"]):
        site = np.array([[*map(number, row)]])
        if np.isfinite(site).all():
            for axis, value in enumerate(centred(site, cell, operations)[0][0]):
                row[axis] = f"{value:.9f}"
    return block.as_string()


def _expanded(text: str, operations: np.ndarray) -> Structure:
    with warnings.catch_warnings(record=True, action="always") as faults:
        try:
            parser = CifParser.from_str(text, occupancy_tolerance=1.03)
            parser.get_symops = lambda _: list(map(SymmOp, operations))
            return parser.parse_structures(primitive=False)[0]
        except Exception as error:  # pymatgen raises errors of every type, and warns of their cause
            raise InputError(one_line(Warning(faults[-1].message) if faults else error)) from error


def _counts(structure: Structure) -> formula.Counts:
    counts: dict[str, float] = {}
    for symbol, amount in structure.composition.get_el_amt_dict().items():
        symbol = "H" if symbol in ("D", "T") else symbol
        counts[symbol] = counts.get(symbol, 0) + amount
    return counts


def _fits(found: formula.Counts, stated: formula.Counts) -> bool:
    symbols = sorted({*found, *stated})
    amounts = np.array([[one.get(symbol, 0) for symbol in symbols] for one in (found, stated)])
    shares = amounts / amounts.sum(axis=1, keepdims=True)
    return np.allclose(shares[0], shares[1], RELATIVE_GAP, ABSOLUTE_GAP)
