"""Whether a model has learnt from a crystal of the same formula, space group and size."""

import hashlib
import math
from collections import Counter

import numpy as np

from eform.structure.record import Crystal
from eform.structure.symmetry import group_and_size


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


def is_among(key: int, sorted_keys: np.ndarray) -> bool:
    index = np.searchsorted(sorted_keys, key)
    return bool(index < len(sorted_keys) and sorted_keys[index] == key)
