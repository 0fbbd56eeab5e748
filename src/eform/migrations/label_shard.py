"""Shards of labelled frames. Here a record holds the shard's `arrays` too."""

import json

import numpy as np

from eform.migrations import Record, Steps

_KINDS_OF_1 = [
    *("rest", "small", "medium", "hot", "close", "substituted"),
    *("settled", "vacancy", "surface", "dimer", "student"),
]


def _to_seeded_rattles(record: Record) -> Record:
    """Format 2 has seeded rattles, slides, invented parents, other steps, and more settings."""
    old = dict(record["arrays"])
    parent_ids = json.loads(old.pop("parent_ids").tobytes())
    frames = len(old["kind"])
    arrays = {name: values.astype(np.int64) for name, values in old.items()}
    arrays |= {
        "energy": old["energy"] / 5,
        "force_power": 2 * arrays["force_power"],
        "stress_power": 2 * arrays["stress_power"],
        "moves": arrays["moves"][np.repeat(old["move_step"] > 0, old["sites"])],
        "slide": np.zeros((frames, 2), int),
        "rattle": np.zeros(frames, int),
        "seed": np.zeros(frames, int),
    }
    settings = record["settings"] | {
        "mix": {kind: share for kind, share in record["settings"]["mix"].items() if share},
        "settled": 0.5,
        "student_starts": ["small", "small", "medium", "medium", "substituted"],
        "extra_elements": [],
    }
    # The first shards were made before these could be set.
    settings.setdefault("parents", {"frames": 3, "cheap_atoms": 5, "rarity": 0.35})
    settings["parents"] = settings["parents"] | {
        "source": "data",
        "softness": 0.0,
        "layered": False,
        "lattices": [],
    }
    listed = {"kinds": _KINDS_OF_1, "parent_ids": parent_ids}
    return record | listed | {"arrays": arrays, "settings": settings}


STEPS: Steps = {1: _to_seeded_rattles}
