"""What a screen has finished so far, so that it goes on after a kill.

`run.json` holds the model's hash and the relaxation's options. Each `shard-*.json` holds some
outcomes, under their structures' hashes: so files may be added, renamed or reordered meanwhile.
A shard repeats the model and the options, as a cluster's jobs can outlive the run that sent them.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from eform.errors import InputError
from eform.relax.options import RelaxOptions
from eform.screening.assessment import Outcome, from_record, to_record
from eform.storage import read_record, remove_stale_scratch, write_json, write_text

FORMAT = 1
FOLDER = ".progress"  # hidden, as the output may lie among the candidates


class ScreenStore:
    def __init__(self, output: Path) -> None:
        self.output, self.folder = output, output.absolute() / FOLDER
        self._run: dict[str, Any] = {}

    def earlier_run(self) -> dict[str, Any] | None:
        path = self.folder / "run.json"
        return read_record(path, FORMAT) if path.exists() else None

    def check(self, model_hash: str, options: RelaxOptions | None) -> None:
        """Refuse to lose an unfinished screen's work to other settings."""
        earlier = self.earlier_run()
        changed = _changes(earlier, _describe(model_hash, options)) if earlier else ""
        if earlier and changed and not earlier.get("finished") and any(self._shards()):
            raise InputError(
                f"{self.output} holds an unfinished screen with {changed}: go on with the same "
                "settings, choose another --output, or add --force to start again"
            )

    def begin(self, model_hash: str, options: RelaxOptions | None) -> None:
        """Keep the stored outcomes if they still hold."""
        earlier, self._run = self.earlier_run(), _describe(model_hash, options)
        if earlier and _changes(earlier, self._run):
            for path in self._shards():
                path.unlink()
        write_json(self.folder / "run.json", self._run | {"finished": False})

    def finish(self) -> None:
        write_json(self.folder / "run.json", self._run | {"finished": True})
        for path in self._shards():
            remove_stale_scratch(path)

    def outcomes(self) -> dict[str, Outcome]:
        found: dict[str, Outcome] = {}
        for path in self._shards():
            found |= self.read(path)
        return found

    def path(self, shard: Mapping[str, object]) -> Path:
        digest = hashlib.sha256("".join(shard).encode()).hexdigest()
        return self.folder / f"shard-{digest[:16]}.json"

    def read(self, path: Path) -> dict[str, Outcome]:
        """Nothing if the file is missing or damaged: its structures are then assessed again."""
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            shard = read_record(path, FORMAT)
            if not _changes(shard, self._run):
                return {key: from_record(record) for key, record in shard["outcomes"].items()}
        return {}

    def save(self, outcomes: Mapping[str, Outcome]) -> None:
        records = {key: to_record(outcome) for key, outcome in outcomes.items()}
        write_text(self.path(outcomes), json.dumps(self._run | {"outcomes": records}))

    def _shards(self) -> list[Path]:
        return sorted(self.folder.glob("shard-*.json"))


def _describe(model_hash: str, options: RelaxOptions | None) -> dict[str, Any]:
    # A setting may be one of NumPy's numbers, which JSON does not take.
    relax = options and {name: np.asarray(value).item() for name, value in vars(options).items()}
    return {"format": FORMAT, "model": model_hash, "relax": relax}


def _changes(earlier: Mapping[str, Any], run: Mapping[str, Any]) -> str:
    """How the earlier run differs, in words."""
    if earlier.get("model") != run["model"]:
        return "another model"
    before, now = earlier.get("relax"), run["relax"]
    if not (before and now):
        return "--relax" if before else "no --relax" if now else ""
    return ", ".join(f"{name}={value}" for name, value in before.items() if now.get(name) != value)
