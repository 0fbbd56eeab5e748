"""What a search is for, as the user typed it."""

import re
from collections import Counter
from fractions import Fraction
from math import gcd

import numpy as np
from ase.data import atomic_numbers
from ase.symbols import Symbols

from eform.errors import InputError, require
from eform.progress import say
from eform.thermo.references.record import System, reduced_counts

Formula = tuple[int, ...]  # the atomic numbers of one formula unit, in order
MAX_SYSTEM_ELEMENTS, MAX_FORMULA_ELEMENTS = 4, 6
EXPECTED = "give a formula (BaZrS3), a chemical system (Ba-Zr-S) or a disordered structure's file"
_SYMBOL = r"[A-Z][a-z]?"
_PLAIN = str.maketrans("₀₁₂₃₄₅₆₇₈₉‐‑–—−", "0123456789-----")


def parse_system(text: str) -> System | None:
    """None unless the text has hyphens."""
    symbols = [part.strip() for part in text.translate(_PLAIN).split("-")]
    if len(symbols) == 1:
        return None
    system = tuple(sorted({_number(symbol.capitalize()) for symbol in symbols}))
    require(len(system) > 1, f"{text} has one element: for its polymorphs, give {symbols[0]}")
    require(
        len(system) <= MAX_SYSTEM_ELEMENTS,
        f"a system may have up to {MAX_SYSTEM_ELEMENTS} elements, and {text} has {len(system)}: "
        "search its subsystems, or single formulas",
    )
    return system


def parse_formula(text: str, max_atoms: int) -> Formula:
    from pymatgen.core import Composition

    plain = text.translate(_PLAIN)
    _refuse_ambiguous(plain)
    plain = re.sub(r"[·•∙⋅*]\s*([\d.]*)([^·•∙⋅*]+)", r"(\2)\1", plain)  # a hydrate's water
    require(
        bool(re.fullmatch(r"[\s(\[]*[A-Z][A-Za-z0-9.()\[\]\s]{0,200}", plain)),
        f"{text!r} is not understood: {EXPECTED}",
    )
    for symbol in re.findall(r"[A-Z][a-z]*|[a-z]+", plain):
        _number(symbol)
    try:
        amounts = Composition(plain).get_el_amt_dict()
    except ValueError:
        raise InputError(f"{text!r} is not a formula: {EXPECTED}") from None
    counts = reduced_counts(amounts)
    if is_rounded := counts.sum() > max_atoms:
        counts = reduced_counts({symbol: _unrounded(one) for symbol, one in amounts.items()})
    require(
        len(amounts) <= MAX_FORMULA_ELEMENTS,
        f"a formula may have up to {MAX_FORMULA_ELEMENTS} elements, and {text} has {len(amounts)}",
    )
    require(
        counts.sum() <= max_atoms,
        f"{text} needs a cell of {counts.sum():,} atoms, and --max-atoms is {max_atoms}: raise "
        "that, or give a simpler formula",
    )
    numbers = np.repeat(np.arange(len(counts)), counts).tolist()
    if is_rounded:
        say(f"{text} is rounded to {Symbols(numbers).get_chemical_formula('metal')}")
    return tuple(numbers)


def formula_of(numbers: list[int]) -> Formula:
    counts = Counter(numbers)
    units = gcd(*counts.values())
    return tuple(number for number in sorted(counts) for _ in range(counts[number] // units))


def _refuse_ambiguous(text: str) -> None:
    require(
        not re.fullmatch(r"[A-Z][a-z]?(\s+[A-Z][a-z]?)+", text),
        f"{text!r} may be a formula or a system: give {''.join(text.split())} or "
        + "-".join(text.split()),
    )
    for stop in re.finditer(r"(?<![^\d]0)\.", text):
        before, after = text[: stop.start()], text[stop.end() :]
        repeats = set(re.findall(_SYMBOL, before)) & set(re.findall(_SYMBOL, after))
        is_of_group = re.search(r"[)\]]\d+$", before)
        require(
            not ((repeats and not is_of_group) or re.match(r"[\d.]*(H2O|NH3)|\D", after)),
            f"the full stop in {text} may be a decimal point, or join two parts: give whole "
            f"numbers, or join the parts with *, as in {before}*{after}",
        )


def _unrounded(amount: float) -> float:
    """A third, for 0.33."""
    simple = float(Fraction(amount).limit_denominator(8))
    return simple if simple and abs(simple - amount) <= 0.00501 else amount


def _number(symbol: str) -> int:
    if not (number := atomic_numbers.get(symbol, 0)):
        raise InputError(f"{symbol!r} is not an element: {EXPECTED}")
    return int(number)
