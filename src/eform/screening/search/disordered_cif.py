"""A CIF with partly occupied sites. pymatgen would guess its symmetry, and drop some sites."""

from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
from ase.data import chemical_symbols
from ase.geometry import cell_to_cellpar
from pymatgen.core import Lattice, Structure
from scipy.spatial import KDTree

from eform.errors import InputError, require
from eform.io import formula
from eform.io.cif import contradiction, stated_formula
from eform.io.cif_sites import (
    MAX_OCCUPANCY,
    Sites,
    check_hydrogen,
    check_labels,
    element_readings,
    read_sites,
)
from eform.io.cif_symmetry import cell_and_symmetry
from eform.io.cif_text import read_block, split_cif
from eform.io.content import as_text, read_bytes
from eform.io.orbits import METRIC_TOLERANCE, SAME_POINT, expand, metric_misfit

# Refined occupancies stray from a nominal formula: by this much of a share, plus this of the atoms.
RELATIVE_GAP, ABSOLUTE_GAP = 0.1, 0.01


def read_disordered(path: Path) -> Structure:
    """Under the one reading of its symmetry that gives its formula."""
    bodies = list(split_cif(as_text(read_bytes(path))))
    require(len(bodies) == 1, f"it holds {len(bodies)} structures, and a search takes one")
    block = read_block(bodies[0])
    cell, symmetries = cell_and_symmetry(block)
    sites = read_sites(block, cell)
    text, stated = stated_formula(block, sites)
    ways = element_readings(sites, {symbol for counts in stated for symbol in counts})
    found: dict[str, Structure] = {}
    refusals = []
    for numbers, (name, operations) in product(ways, symmetries.items()):
        try:
            structure = _expanded(sites, numbers, cell, name, operations, bool(stated))
            counts = structure.composition.get_el_amt_dict()
            require(
                not stated or any(_fits(counts, one) for one in stated),
                f"its sites give {formula.spelt(counts)}, but its formula is {text}: look for "
                "atoms without a site, or correct that line",
            )
            found.setdefault(name, structure)
        except InputError as error:
            refusals.append(error)
    if not found:
        raise refusals[0]
    first, *others = found.values()
    require(
        all(map(first.matches, others)),
        f"the symmetry is ambiguous ({' or '.join(found)}): list its operations in the file",
    )
    if not (has_hydrogen := "H" in first.composition) or not stated:
        check_hydrogen(block, sites, has_hydrogen)
    return first


def _expanded(
    sites: Sites,
    numbers: np.ndarray,
    cell: np.ndarray,
    group: str,
    operations: np.ndarray,
    has_formula: bool,
) -> Structure:
    # Each row is a kind of its own, since two rows of one element may share a site.
    orbits = expand(np.arange(len(numbers)), sites.fractional, cell, operations)
    if len(orbits.site) > len(numbers) and metric_misfit(cell, operations) > METRIC_TOLERANCE:
        raise contradiction(cell, group)
    if not has_formula:
        check_labels(sites, numbers, orbits, cell)
    alike = KDTree(orbits.fractional, boxsize=1).query_ball_point(orbits.fractional, SAME_POINT)
    points: dict[int, list[int]] = defaultdict(list)
    for row, near in zip(orbits.site, alike, strict=True):
        points[min(near)].append(row)
    mixtures = []
    for rows in points.values():
        total = sites.occupancy[rows].sum()
        require(
            total <= MAX_OCCUPANCY,
            f"the occupancies of site {sites.names[rows[0]]} add up to {total:g}",
        )
        mixtures.append(mixture := defaultdict[str, float](float))
        for row in rows:
            mixture[chemical_symbols[numbers[row]]] += float(sites.occupancy[row] / max(total, 1))
    lattice = Lattice.from_parameters(*cell_to_cellpar(cell))
    return Structure(lattice, mixtures, orbits.fractional[list(points)]).get_sorted_structure()


def _fits(found: formula.Counts, stated: formula.Counts) -> bool:
    symbols = sorted({*found, *stated})
    amounts = np.array([[one.get(symbol, 0) for symbol in symbols] for one in (found, stated)])
    shares = amounts / amounts.sum(axis=1, keepdims=True)
    return np.allclose(shares[0], shares[1], RELATIVE_GAP, ABSOLUTE_GAP)
