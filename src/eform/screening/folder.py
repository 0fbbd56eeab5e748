"""What a screen or a search has finished so far, so that it goes on after a kill.

`run.json` holds its settings, beside a copy of its model. Each `shard-*.json` holds some results,
under their structures' hashes: so files may be added, renamed or reordered meanwhile. A shard
repeats the model and the options, as a cluster's jobs can outlive the run that sent them.
"""

import hashlib
import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from eform.errors import require
from eform.jobs.resume import changes, require_same
from eform.migrations import Record, newest, upgrade
from eform.migrations.screen import SHARD_STEPS, STEPS, checksum
from eform.potential.ensemble import parts_of
from eform.potential.file import save_model
from eform.potential.model_source import ModelSource
from eform.potential.named import file_hash
from eform.progress import say
from eform.storage import atomic_path, read_record, remove_stale_scratch, write_json, write_text

FORMAT = newest(STEPS)
PROGRESS = ".progress"  # hidden, as the output may lie among the candidates
REMEDY = "go on with the same settings, choose another --output, or add --force to start again"


class Folder:
    """Unless `force` starts it again, unfinished work goes on with the model that it began with."""

    def __init__(self, output: Path, force: bool = False) -> None:
        self.output, self.path = output, output.absolute() / PROGRESS
        record = self.path / "run.json"
        self.run = upgrade(read_record(record, FORMAT), STEPS, record) if record.exists() else {}
        self.unfinished = bool(self.run) and not self.run.get("finished")
        self.resumes = self.unfinished and not force and any(self._shards())

    def model_and_scale(
        self, source: ModelSource, scale: str | None
    ) -> tuple[ModelSource, str | None]:
        """A name or a path may mean another model by now, and the default scale may be another."""
        if not self.resumes:
            return source, scale
        same_name = source.model is None or _name(source) == (self.run["model_name"] or "")
        if same_name and self.run["model_copies"]:
            say(f"Going on with the model that {self.output} began with")
            source = self._copy_for(source)
        else:
            source = source.as_stored(self.run["model"])
        return source, scale or self.run["scale"]

    def begin(self, source: ModelSource, scale: str | None, settings: Record) -> ModelSource:
        """Keep the stored results if they still hold. Return the model to work with."""
        copies = self.run.get("model_copies", [])
        model = self.run["model"] if "+".join(copies) == source.hash() else source.hash()
        now = {"model": model, **settings}
        if self.resumes:
            require_same(self.output, self.run, now, REMEDY)
        elif changes(self.run, {"model": model, "relax": settings["relax"]}):
            for path in self._shards():
                path.unlink()
        if model != self.run.get("model") or not (self.resumes and copies):
            now |= {"model_name": _name(source), "model_copies": self._copy(source)}
        self.run |= {"format": FORMAT, **now, "scale": scale, "finished": False}
        write_json(self.path / "run.json", self.run)
        return source if source.is_loaded else self._copy_for(source)

    def finish(self) -> None:
        write_json(self.path / "run.json", self.run | {"finished": True})
        for path in self._shards():
            remove_stale_scratch(path)

    def stored(self) -> Iterable[Record]:
        return filter(None, map(self._read, self._shards()))

    def load(self, header: Record, keys: Iterable[str]) -> Record:
        """A shard's outcomes, or nothing."""
        return self._read(self._shard_path(header, keys)).get("outcomes", {})

    def save(self, header: Record, outcomes: Record) -> None:
        shard = {"format": newest(SHARD_STEPS), "model": self.run["model"], **header}
        shard["outcomes"] = outcomes
        shard["sha256"] = checksum(shard)
        write_text(self._shard_path(header, outcomes), json.dumps(shard))

    def _read(self, path: Path) -> Record:
        """Nothing if the file is missing or damaged: its structures are then done again."""
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            shard = upgrade(read_record(path, newest(SHARD_STEPS)), SHARD_STEPS, path)
            if shard["sha256"] == checksum(shard) and shard["model"] == self.run["model"]:
                return shard
        return {}

    def _shard_path(self, header: Record, keys: Iterable[str]) -> Path:
        digest = hashlib.sha256(json.dumps([header, *keys]).encode()).hexdigest()
        return self.path / f"shard-{digest[:16]}.json"

    def _shards(self) -> list[Path]:
        return sorted(self.path.glob("shard-*.json"))

    def _copy(self, source: ModelSource) -> list[str]:
        """Copy the model's files here, in place of any others, and return their hashes."""
        draft, hashes = self.path / "model.safetensors", []
        for part in source.paths or parts_of(source.predictor.model):
            if isinstance(part, Path):
                with atomic_path(draft) as scratch:
                    shutil.copyfile(part, scratch)
            else:
                save_model(part, draft)
            hashes.append(file_hash(draft))
            draft.replace(self._model_path(hashes[-1]))
        for path in set(self.path.glob("model-*")) - set(map(self._model_path, hashes)):
            path.unlink()
        return hashes

    def _copy_for(self, source: ModelSource) -> ModelSource:
        paths = [self._model_path(digest) for digest in self.run["model_copies"]]
        for path, digest in zip(paths, self.run["model_copies"], strict=True):
            require(
                path.is_file() and file_hash(path) == digest,
                f"{path}, the copy of the model, is missing or damaged: restore it, or add --force",
            )
        return source.with_model(paths if len(paths) > 1 else paths[0])

    def _model_path(self, digest: str) -> Path:
        return self.path / f"model-{digest[:16]}.safetensors"


def _name(source: ModelSource) -> str | None:
    """How the user named the model."""
    return None if source.is_loaded else str(source.model)
