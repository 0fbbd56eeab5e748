"""The folder of one fold's run. `metrics.json` is written last, and marks it as finished."""

import pickle
import secrets
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml

from eform.errors import InputError
from eform.jobs.resume import changes, only_writer, require_same
from eform.migrations import newest, run_config, upgrade
from eform.potential.file import FILE_NAME
from eform.storage import atomic_path, read_record, remove_stale_scratch, write_json, write_text

FORMAT = 1  # of metrics.json and identity.json
# These change where or how fast a run goes, but not what it is.
FREE_KEYS = {
    "run_dir",
    "data.path",
    "data.check_labels",
    "init_from",
    "trainer.threads",
    "trainer.workers",
    "trainer.checkpoint_minutes",
    "trainer.cuda_graphs",
    "trainer.engine",
    "teacher.shards",
    "sources.*.path",
    "kept",
}
# A config that is cut short is still YAML, but lacks this.
LAST_KEY = "init_from_sha256"
DAMAGE = (
    *(RuntimeError, EOFError, OSError, LookupError, ValueError),
    *(pickle.PickleError, zipfile.BadZipFile, zlib.error),
)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.start = path / "start.safetensors"  # a copy of `init_from`
        self.network = path / "network.py"  # a copy of the file of a user's own class
        self.checkpoint = path / "checkpoint.ckpt"
        self.history = path / "history.csv"
        self.model = path / FILE_NAME
        self.predictions = path / "predictions.csv"
        self.validation = path / "validation.csv"
        self.formulas = path / "formulas.csv"
        self.metrics = path / "metrics.json"
        self.identity = path / "identity.json"

    @classmethod
    def of_fold(cls, run_dir: str | Path, fold: int | str) -> "RunFolder":
        return cls(Path(run_dir).expanduser() / f"fold_{fold}")

    def read_metrics(self) -> dict[str, Any]:
        return read_record(self.metrics, FORMAT)

    def read_config(self) -> dict[str, Any]:
        """The settings that the run began with, in today's format."""
        damaged = InputError(
            f"{self.config} is cut short or damaged: restore it, or choose another run_dir"
        )
        content = self.config.read_bytes()
        try:
            config = yaml.safe_load(content)
        except (yaml.YAMLError, RecursionError) as error:
            raise damaged from error
        if not isinstance(config, dict) or not config.get("format") or not content.endswith(b"\n"):
            raise damaged
        if LAST_KEY not in config:
            raise damaged
        return upgrade(config, run_config.STEPS, self.config)

    def read_checkpoint(self) -> dict[str, Any] | None:
        """The saved state, or None if there is none. Reading it runs no code."""
        import torch

        if not self.checkpoint.exists():
            return None
        with self.checkpoint.open("rb") as file:
            try:
                # torch stores a checksum of each part, but does not look at it.
                if part := zipfile.ZipFile(file).testzip():
                    raise zipfile.BadZipFile(part)
                file.seek(0)
                saved: dict[str, Any] = torch.load(file, "cpu", weights_only=True)
            except DAMAGE as error:
                raise InputError(
                    f"{self.checkpoint} is cut short or damaged: restore it, or delete it to train "
                    "this fold from its start"
                ) from error
        return saved

    def read_id(self) -> str | None:
        """What names this run to a tracker. Runs of earlier releases stored none."""
        return str(read_record(self.identity, FORMAT)["id"]) if self.identity.exists() else None

    def write_id(self, run_id: str) -> None:
        write_json(self.identity, {"format": FORMAT, "id": run_id})

    @property
    def holds_work(self) -> bool:
        return any(path.exists() for path in (self.checkpoint, self.model, self.metrics))

    def stored_config(self) -> dict[str, Any] | None:
        """The config of the work that is here, if there is any."""
        if self.holds_work and not self.config.exists():
            raise InputError(f"{self.path} holds a run with no config: choose another run_dir")
        return self.read_config() if self.holds_work else None

    @contextmanager
    def claim(
        self, config: Mapping[str, Any], start: Path | None = None, code: str | None = None
    ) -> Iterator[None]:
        """Hold the folder for a run with this config; refuse if it holds another run's work."""
        with only_writer(self.path):
            config = {"format": newest(run_config.STEPS), **config}
            config[LAST_KEY] = config.pop(LAST_KEY, None)
            for draft in list(self.path.glob(".[0-9]*.*.*")):
                remove_stale_scratch(draft.with_name(draft.name.split(".", 2)[2]))
            if stored := self.stored_config():
                remedy = "repeat its command, choose another run_dir, or delete that folder"
                then = fixed_settings(stored)
                require_same(self.path, then, dict.fromkeys(then) | fixed_settings(config), remedy)
            else:
                self.write_id(secrets.token_hex(8))
                write_text(self.config, yaml.safe_dump(config, sort_keys=False))
                self.network.unlink(missing_ok=True)
                if code:
                    write_text(self.network, code)
            if start and start != self.start and not self.metrics.exists():
                with atomic_path(self.start) as scratch:
                    scratch.write_bytes(start.read_bytes())
            yield


def fixed_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """What makes a run the one that it is, by dotted key."""
    return {
        key: value
        for key, value in flatten(config).items()
        if not any(fnmatchcase(key, free) for free in FREE_KEYS)
    }


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """The dotted keys in which two runs' configs differ."""
    return list(changes(fixed_settings(old), fixed_settings(new)))


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        name = prefix + key
        flat |= (
            flatten(value, name + ".") if value and isinstance(value, Mapping) else {name: value}
        )
    return flat
