"""Numbers from matcalc and pymatgen, which take seconds to import. The file names their sources."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import chemical_symbols

# `benchmarks/reference_data.py` writes the first, and `benchmarks/scales.py --fit` the second.
FILES = (
    Path(__file__).with_name("reference_data.json"),
    Path(__file__).with_name("scale_shifts.json"),
)


@cache
def table(name: str) -> dict[str, Any]:
    return next(one[name] for path in FILES if name in (one := json.loads(path.read_bytes())))


@cache
def by_number(name: str) -> np.ndarray:
    """A table of the elements, by atomic number, with NaN where it has no entry."""
    return np.array([table(name).get(symbol, np.nan) for symbol in chemical_symbols])
