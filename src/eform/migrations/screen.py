"""The progress of a screen or a search: its `run.json`, and its shards of results."""

import hashlib
import json

from eform.migrations import Record, Steps


def checksum(shard: Record) -> str:
    content = {name: value for name, value in shard.items() if name != "sha256"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _run_from_1(run: Record) -> Record:
    """It had no copy of its model, and without --scale it was on the model's own scale."""
    return run | {"model_name": None, "model_copies": [], "scale": "own", "search": None}


def _shard_from_1(shard: Record) -> Record:
    """Each outcome was an estimate and a relaxation's ending, and nothing had a checksum."""

    def flat(outcome: Record) -> Record:
        if "refused" in outcome:
            return outcome
        found, ending = dict(outcome["estimate"]), dict(outcome["ending"] or {})
        found["e_form"] = found.pop("value")
        found["relaxed_space_group"] = ending.pop("space_group", None)
        return found | ending | {"space_group": outcome["space_group"]}

    outcomes = {key: flat(outcome) for key, outcome in shard["outcomes"].items()}
    shard = shard | {"format": 2, "rough": False, "outcomes": outcomes}
    return shard | {"sha256": checksum(shard)}


STEPS: Steps = {1: _run_from_1}
SHARD_STEPS: Steps = {1: _shard_from_1}
