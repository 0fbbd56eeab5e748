"""`eform label`."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from eform.cli.hydra_app import run_hydra, typed
from eform.cli.potentials import is_eform, open_potential
from eform.errors import require


def main(arguments: list[str]) -> int:
    return run_hydra("label", label, arguments)


def label(config: DictConfig) -> None:
    from eform.data.sources import DataSettings, open_data
    from eform.labelling import run
    from eform.labelling.export import check_export, export_frames
    from eform.labelling.structures import as_data_set, read_structures

    @dataclass(frozen=True)
    class Settings:
        data: DataSettings
        potential: dict[str, Any]
        out_dir: Path
        structures: list[Path] | Path
        export: Path | None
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
    out_dir = settings.out_dir.expanduser()
    stored = run.stored_record(out_dir)
    teacher = open_potential(
        settings.potential, settings.model, stored=stored.get("teacher"), note=settings.note
    )
    student = {"_target_": "eform.Calculator", "model": settings.student}
    if export := settings.export and settings.export.expanduser():
        check_export(export)
    if structures := _listed(settings.structures):
        require(not settings.data.path, "give structures or data.path, not both")
        require(bool(export), "frames of structures are read from a file: add export=FILE.extxyz")
        data = as_data_set(structures, frames.max_atoms)
        frames = replace(frames, fold="all", validation_rows=0)
    else:
        data = open_data(settings.data)
    shards = run.label(
        data,
        frames,
        teacher,
        out_dir,
        student=open_potential(
            {"name": "eform", "calculator": student}, stored=stored.get("student")
        )
        if settings.student
        else None,
        excluded=[atoms.numbers for _, atoms in read_structures(_listed(settings.exclude))],
        timeout=settings.timeout,
    )
    print(
        f"{settings.out_dir} holds {len(shards)} shards, model-labelled by {teacher.record['name']}"
    )
    if export:
        scale = teacher.make().scale if is_eform(settings.potential) else None
        export_frames(shards, data.table, export, scale)
        print(f"{export} holds their frames")


def _listed(paths: list[Path] | Path) -> list[Path]:
    return paths if isinstance(paths, list) else [paths]
