"""Whether a model has learnt from a crystal of the same formula, space group and size."""

import hashlib
import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from eform.structure.record import Crystal
from eform.structure.symmetry import MAX_SYMMETRY_ATOMS, group_and_size


def structure_key(crystal: Crystal) -> int:
    """A 64-bit hash of the reduced formula, the space group and the primitive cell's atom count.

    Model files store these, so it must never change.
    """
    counts = sorted(Counter(crystal.numbers.tolist()).items())
    units = math.gcd(*(count for _, count in counts))
    group, size = group_and_size(crystal)
    text = " ".join(f"{number}:{count // units}" for number, count in counts) + f" {group} {size}"
    digest = hashlib.blake2b(text.encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def was_seen(crystal: Crystal, calibrations: Sequence[Mapping[str, np.ndarray]]) -> bool | None:
    """By any of these models. None if it is not on record, and a record is missing or partial."""
    records = [one for one in calibrations if "seen" in one]
    if not records or len(crystal) > MAX_SYMMETRY_ATOMS:
        return None
    if crystal.pbc.all():
        key = structure_key(crystal)
        if any(_is_among(key, one["seen"]) for one in records):
            return True
    partial = len(records) < len(calibrations) or any("partial" in one for one in records)
    return None if partial else False


def _is_among(key: int, sorted_keys: np.ndarray) -> bool:
    index = np.searchsorted(sorted_keys, key)
    return bool(index < len(sorted_keys) and sorted_keys[index] == key)
