"""The folder of one fold's run. `metrics.json` is written last, and marks it as finished."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from eform.errors import InputError
from eform.model.file import FILE_NAME
from eform.storage import check_format, read_record, write_text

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
}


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

    def read_metrics(self) -> dict[str, Any]:
        return read_record(self.metrics, FORMAT)

    def read_config(self) -> dict[str, Any]:
        config: dict[str, Any] = yaml.safe_load(self.config.read_bytes())
        check_format(config, FORMAT, self.config)
        return config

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
            if not self.holds_work:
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
