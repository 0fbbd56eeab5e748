"""The sites that a CIF lists, and the elements that their names stand for."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import lru_cache
from math import isnan

import gemmi
import numpy as np
from ase.data import atomic_names, atomic_numbers, chemical_symbols, covalent_radii

from eform.errors import InputError
from eform.io.cif_text import Block, number, number_at, values
from eform.io.orbits import Orbits
from eform.structure.checks import MAX_ATOMS
from eform.structure.record import OCCUPANCY_TOLERANCE

SHORTEST_BOND = 0.75  # of the sum of covalent radii
MAX_OCCUPANCY = 1.03  # of the atoms on one site together, as refinements round them
_SYMBOLS = frozenset(chemical_symbols[1:])
_NAMES = {name.lower(): symbol for name, symbol in zip(atomic_names, chemical_symbols, strict=True)}
_ORDER_IT = "give an ordered structure, or find its orderings with `eform search`"
_HOLDS_HYDROGEN = re.compile(r"O-?H|O-?W|Wat", re.I)
_SHARE = re.compile(r"([01]?\.\d+)(?:\(\d+\))? *([A-Z].*)")


@dataclass(frozen=True)
class Sites:
    """`codes` are the type symbols or, without them, the labels."""

    names: list[str]
    codes: list[str]
    fractional: np.ndarray
    occupancy: np.ndarray

    def only(self, rows: list[int]) -> "Sites":
        names, codes = ([texts[row] for row in rows] for texts in (self.names, self.codes))
        return Sites(names, codes, self.fractional[rows], self.occupancy[rows])


def read_sites(block: Block, cell: np.ndarray) -> Sites:
    """The sites that hold any of an atom; a mixed one is given once for each element."""
    optional = ["?label", "?type_symbol", "?occupancy", "?calc_flag"]
    for system in ("fract", "Cartn"):
        if table := block.find("_atom_site_", [f"{system}_{axis}" for axis in "xyz"] + optional):
            break
    if not 0 < len(table) <= MAX_ATOMS:
        raise InputError(
            f"it lists {len(table):,} sites with coordinates; 1 to {MAX_ATOMS:,} are allowed"
        )
    places = np.array([_coordinates(list(table.column(index))) for index in range(3)]).T
    labels, kinds, shares, flags = (
        list(map(gemmi.cif.as_string, table.column(index)))
        if table.has_column(index)
        else [""] * len(table)
        for index in range(3, 7)
    )
    names = [label or kind for label, kind in zip(labels, kinds, strict=True)]
    codes = [kind or label for label, kind in zip(labels, kinds, strict=True)]
    parts = {code: _parts(code, is_type=bool(kinds[0])) for code in set(codes)}
    if mixed := [index for index, code in enumerate(codes) if not parts[code]]:
        raise InputError(
            f"site {names[mixed[0]]} is disordered ({codes[mixed[0]]}): give each element a row "
            "with its occupancy, and `eform search` finds the orderings"
        )
    share_of = {share: number(share or "1") for share in set(shares)}
    occupancy = np.array([share_of[share] for share in shares])
    present = occupancy != 0
    for index in (index for index, flag in enumerate(flags) if flag.lower() == "dum"):
        if present[index] and kinds[index] and candidates(kinds[index]):
            raise InputError(f"site {names[index]} is a dummy: its atom has no position")
        present[index] = False
    if len(bad := np.flatnonzero(present & ~np.isfinite(places.sum(axis=1) + occupancy))):
        raise InputError(f"site {names[bad[0]] or bad[0] + 1} has a value that is not a number")
    if not (kept := [(i, *p) for i in np.flatnonzero(present).tolist() for p in parts[codes[i]]]):
        raise InputError("none of its sites holds an atom")
    rows, symbols, portions = map(list, zip(*kept, strict=True))
    fractional = places[rows] if system == "fract" else _fractional(block, places[rows], cell)
    return Sites([names[i] for i in rows], symbols, fractional, occupancy[rows] * portions)


def ordered(sites: Sites) -> Sites:
    """Disorder is an error. Charge states of one element, as Fe2+ and Fe3+, may share a site."""
    codes, places, occupancy = sites.codes, sites.fractional, sites.occupancy.copy()
    present = np.ones(len(codes), dtype=bool)
    firsts: dict[tuple[object, ...], int] = {}
    for index in np.flatnonzero(occupancy < 1 - OCCUPANCY_TOLERANCE).tolist():
        first = firsts.setdefault((candidates(codes[index]), *places[index].round(3)), index)
        if first != index:
            occupancy[first] += occupancy[index]
            present[index] = False
    if len(partial := np.flatnonzero(present & (abs(occupancy - 1) > OCCUPANCY_TOLERANCE))):
        site = np.flatnonzero(present & (abs(places - places[partial[0]]).max(axis=1) < 1e-3))
        mix = ", ".join(f"{(*candidates(codes[i]), codes[i])[0]} {occupancy[i]:g}" for i in site)
        name = "/".join(dict.fromkeys(sites.names[i] for i in site))
        raise InputError(f"site {name} is disordered ({mix}): {_ORDER_IT}")
    return replace(sites, occupancy=occupancy).only(np.flatnonzero(present).tolist())


def _parts(code: str, is_type: bool) -> list[tuple[str, float]]:
    """The Pauling File writes `0.7Cs + 0.3Rb`. Any other mixture in one name gives nothing."""
    terms = [_SHARE.fullmatch(term) for term in re.split(r" *\+ *(?=0?\.\d)", code)]
    parts = [(term[2], float(term[1])) for term in terms if term] if all(terms) else [(code, 1.0)]
    return [] if any(_is_mixed(name, is_type) for name, _ in parts) else parts


def _coordinates(texts: list[str]) -> list[float]:
    plain = list(map(gemmi.cif.as_number, texts))
    # Old ICSD files write zero as a lone point.
    return [0 if x == "." else number(x) for x in texts] if isnan(sum(plain)) else plain


def _fractional(block: Block, cartesian: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """By the file's own axes, or else with a along x and b in the xy plane."""
    for system in ("fract", "Cartn"):
        for tag in ("tran_matrix_{}{}", "transf_matrix[{}][{}]"):
            tags = [f"_atom_sites_{system}_{tag.format(i, j)}" for i in "123" for j in "123"]
            matrix = np.reshape([number_at(block, name) for name in tags], (3, 3))
            if np.isfinite(matrix).all():
                vector = "tran_vector_{}" if "[" not in tag else "transf_vector[{}]"
                tags = [f"_atom_sites_{system}_{vector.format(i)}" for i in "123"]
                shift = np.nan_to_num([number_at(block, name) for name in tags])
                if system == "fract":
                    return np.asarray(cartesian @ matrix.T + shift)
                return np.linalg.solve(matrix, (cartesian - shift).T).T
    return np.linalg.solve(cell.T, cartesian.T).T


@lru_cache(maxsize=4096)
def _is_mixed(code: str, is_type: bool) -> bool:
    """As in `0.7Cs + 0.3Rb`, `Cs0.7Rb0.3`, `Fe/Ni` or `FeNi`; a label `C1B` is one atom."""
    elements = [word for word in re.findall("[A-Z][a-z]?", code) if word in _SYMBOLS]
    if elements and re.search(r"^0?\.\d|[A-Za-z] ?\(?0?\.\d+(?![\d.]*[-+]$)", code):
        return is_type or len(set(elements)) > 1 or not code[0].isalpha()
    parts = [candidates(part.strip(" ()")) for part in re.split(r"[/,|&]|(?<!\d)\+", code)]
    if len({part[0] for part in parts if part and "spin" not in code}) > 1:
        return True
    joined = re.fullmatch(r"([A-Z][a-z])\d*[- ]?([A-Z][a-z])\d*", code)
    return bool(joined and joined[1] != joined[2] and set(joined.groups()) <= _SYMBOLS)


@lru_cache(maxsize=4096)
def candidates(code: str) -> tuple[str, ...]:
    """The elements that a name such as `Na1+`, `BaA` or `HO1` may begin with; the longer first."""
    letters = _letters(code)
    if letters and letters.lower() in _NAMES:
        return (_NAMES[letters.lower()],)
    if letters.lower().startswith("wat"):
        return ("O",)
    first = "H" if letters.upper() in ("D", "T") or letters[:1] == "D" else letters[:1].upper()
    return tuple(dict.fromkeys(s for s in (letters[:2].capitalize(), first) if s in _SYMBOLS))


def _letters(code: str) -> str:
    return re.split("[^A-Za-z]", code.strip(), maxsplit=1)[0]


def element_readings(sites: Sites, stated: Collection[str]) -> list[np.ndarray]:
    """Atomic numbers of the sites. `stated` are the formula's elements, and may allow two ways."""
    chosen = {code: _elements(code, stated) for code in dict.fromkeys(sites.codes)}
    longer = {code: symbols[0] for code, symbols in chosen.items()}
    by_case = {code: symbols[-1 if code[:2].isupper() else 0] for code, symbols in chosen.items()}
    ways = [longer] if longer == by_case else [longer, by_case]
    return [np.array([atomic_numbers[way[code]] for code in sites.codes]) for way in ways]


def _elements(code: str, stated: Collection[str]) -> list[str]:
    options, letters = candidates(code), _letters(code)
    if fitting := [symbol for symbol in options if symbol in stated]:
        return fitting
    # With no formula to go by, the element must stand clear of what follows it.
    tail = letters[len(options[0]) :] if options else ""
    clear = options and (
        not tail
        or letters.lower() in _NAMES
        or _HOLDS_HYDROGEN.match(code)
        or (len(options[0]) == 2 and (tail[0].isupper() or len(tail) == 1))
        or (options[0] in "HO" and len(tail) == 1)
    )
    if not clear or re.match(r"T\d", code):  # zeolites number their tetrahedral sites so
        raise InputError(f"site {code!r} names no known element: add _atom_site_type_symbol")
    return [options[0]]


def _is_doubtful(code: str) -> bool:
    """Whether letter case leaves `HO1` open between holmium and hydrogen."""
    return len(candidates(code)) > 1 and not code[:2].istitle()


def check_labels(sites: Sites, numbers: np.ndarray, orbits: Orbits, cell: np.ndarray) -> None:
    """Where a label may be read in two ways, the heavier element must have room on its site."""
    fractional, radii = orbits.fractional, covalent_radii[numbers[orbits.site]]
    listed, firsts = np.unique(orbits.site, return_index=True)
    doubtful = [(s, i) for s, i in zip(listed, firsts, strict=True) if _is_doubtful(sites.codes[s])]
    for site, index in doubtful[:200]:  # a fault in the labels' style shows early
        gaps = fractional - fractional[index]
        distances = np.linalg.norm((gaps - gaps.round()) @ cell, axis=1)
        distances[index] = np.inf
        # Partly occupied sites need not be filled together.
        distances[sites.occupancy[orbits.site] + sites.occupancy[site] <= MAX_OCCUPANCY] = np.inf
        if numbers[site] > 100 or (distances < SHORTEST_BOND * (radii + radii[index])).any():
            code = sites.codes[site]
            raise InputError(
                f"site {code} is ambiguous ({' or '.join(candidates(code))}): give each atom a "
                "site, with its element as _atom_site_type_symbol"
            )


def check_hydrogen(block: Block, sites: Sites, has_hydrogen: bool) -> None:
    """Other signs than the formula that hydrogen atoms are missing."""
    counted = any(number(n) > 0 for n in values(block, "_atom_site_attached_hydrogens"))
    if counted:
        raise InputError("it counts hydrogen atoms without giving their positions")
    if not has_hydrogen and (wet := [code for code in sites.codes if _HOLDS_HYDROGEN.match(code)]):
        raise InputError(f"site {wet[0]} is hydroxyl or water, but no hydrogen has a position")
