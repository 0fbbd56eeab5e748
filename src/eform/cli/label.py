"""`eform label`."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from omegaconf import DictConfig, OmegaConf

from eform.cli.hydra_app import run_hydra, typed
from eform.cli.potentials import open_potential
from eform.errors import InputError


def main(arguments: list[str]) -> int:
    return run_hydra("label", label, arguments)


def label(config: DictConfig) -> None:
    from eform.data.sources import DataSettings, open_data
    from eform.labelling import run

    @dataclass(frozen=True)
    class Settings:
        data: DataSettings
        potential: dict[str, Any]
        out_dir: Path
        exclude: list[Path] | Path
        student: str | None
        note: str
        timeout: float
        model: str | None
        device: str

    OmegaConf.resolve(config)
    frame_keys = [field.name for field in fields(run.LabelSettings)]
    frames = typed(run.LabelSettings, OmegaConf.masked_copy(config, frame_keys))
    other_keys = [str(key) for key in config if key not in frame_keys]
    settings = typed(Settings, OmegaConf.masked_copy(config, other_keys))
    teacher = open_potential(settings.potential, settings.model, note=settings.note)
    student = {"_target_": "eform.Calculator", "model": settings.student}
    excluded = settings.exclude if isinstance(settings.exclude, list) else [settings.exclude]
    shards = run.label(
        open_data(settings.data),
        frames,
        teacher,
        settings.out_dir.expanduser(),
        student=open_potential({"name": "eform", "calculator": student})
        if settings.student
        else None,
        excluded=list(_atomic_numbers(excluded)),
        timeout=settings.timeout,
    )
    print(
        f"{settings.out_dir} holds {len(shards)} shards, model-labelled by {teacher.record['name']}"
    )


def _atomic_numbers(paths: list[Path]) -> Iterator[np.ndarray]:
    from eform.io.reader import read_paths

    for entry in read_paths(map(Path.expanduser, paths)):
        if entry.atoms is None:
            raise InputError(f"{entry.source}: {entry.error}")
        yield entry.atoms.numbers
