"""The folder of one fold's run. `metrics.json` is written last, and marks it as finished."""

import pickle
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from eform.errors import InputError
from eform.potential.file import FILE_NAME
from eform.storage import check_format, read_record, remove_stale_scratch, write_json, write_text

FORMAT = 1
# These change where or how fast a run goes, but not what it is.
FREE_KEYS = {
    "run_dir",
    "data.path",
    "init_from",
    "trainer.threads",
    "trainer.workers",
    "trainer.checkpoint_minutes",
    "trainer.cuda_graphs",
    "trainer.engine",
    "teacher.shards",
}
# A config that is cut short is still YAML, but lacks this.
LAST_KEY = "init_from_sha256"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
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
        check_format(config, FORMAT, self.config)
        if LAST_KEY not in config:
            raise damaged
        return config

    def read_checkpoint(self) -> dict[str, Any] | None:
        """The saved state, or None if there is none. Reading it runs no code."""
        import torch

        if not self.checkpoint.exists():
            return None
        with self.checkpoint.open("rb") as file:
            try:
                saved: dict[str, Any] = torch.load(file, "cpu", weights_only=True)
            except (RuntimeError, EOFError, OSError, LookupError, pickle.PickleError) as error:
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

    def stored_value(self, key: str) -> Any:
        """A dotted key of the config of the work that is here; None if there is none."""
        known = self.holds_work and self.config.exists()
        return flatten(self.read_config()).get(key) if known else None

    @contextmanager
    def claim(self, config: Mapping[str, Any]) -> Iterator[None]:
        """Hold the folder for a run with this config; refuse if it holds another run's work."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise InputError(f"another process is training in {self.path}") from None
        with lock:
            config = {"format": FORMAT, **config}
            config[LAST_KEY] = config.pop(LAST_KEY, None)
            for draft in list(self.path.glob(".[0-9]*.*.*")):
                remove_stale_scratch(draft.with_name(draft.name.split(".", 2)[2]))
            if not self.holds_work:
                self.write_id(secrets.token_hex(8))
                write_text(self.config, yaml.safe_dump(config, sort_keys=False))
            elif not self.config.exists():
                raise InputError(f"{self.path} holds a run with no config: choose another run_dir")
            elif changes := differences(self.read_config(), config):
                raise InputError(
                    f"{self.path} holds a run with another config ({'; '.join(changes)}): "
                    "choose another run_dir, or delete that folder"
                )
            yield


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """The stored keys that now have another value. A key that a later release added is skipped."""
    before, after = flatten(old), flatten(new)
    return [
        f"{key} was {value}, now {after.get(key)}"
        for key, value in before.items()
        if key not in FREE_KEYS and value != after.get(key)
    ]


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        name = prefix + key
        flat |= flatten(value, name + ".") if isinstance(value, Mapping) else {name: value}
    return flat
