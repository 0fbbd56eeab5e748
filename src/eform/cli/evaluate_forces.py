"""`eform evaluate task=forces`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from omegaconf import DictConfig

from eform.cli.hydra_app import typed
from eform.cli.potentials import open_potential
from eform.errors import InputError, require
from eform.storage import check_can_write, write_json

if TYPE_CHECKING:
    from eform.structure.record import Crystal

GPA = 160.2177  # in one eV/Å³
PRINTED_GROUPS = 20
COLUMNS = (
    ("energy, meV/atom", "energy", "mae", 1000, 1),
    ("shifted", "shifted_energy", "mae", 1000, 1),
    ("forces, eV/Å", "forces", "mae", 1, 4),
    ("median frame", "forces", "median_mae", 1, 4),
    ("stress, GPa", "stress", "mae", GPA, 2),
)


@dataclass(frozen=True)
class FrameSource:
    path: Path
    label: str | None
    forces: str | None
    stress: str | None
    virial: str | None
    group: str | None
    per_cell: bool | None
    scale: Literal["total", "mp2019", "mp2020", "own"] | None


@dataclass(frozen=True)
class ForceSettings:
    task_name: str
    potential: dict[str, Any]
    model: str | list[str] | None
    device: str
    out_dir: Path
    data: FrameSource


def score_forces(config: DictConfig) -> None:
    from tqdm import tqdm

    from eform.data.frames import FrameKeys, read_frames
    from eform.data.settings import DataSettings
    from eform.evaluation.forces import FORMAT, compare, summarise
    from eform.reports.forces import write_report

    settings = typed(ForceSettings, config)
    data, out_dir = settings.data, settings.out_dir.expanduser()
    path = data.path.expanduser()
    require(path.exists(), f"{path} does not exist")
    holds_run = any(out_dir.glob("fold_*")) or (out_dir / "model.safetensors").exists()
    require(not holds_run, f"{out_dir} holds a training run and its scores: choose another out_dir")
    check_can_write(out_dir / "metrics.json")
    keys = FrameKeys(data.label, data.forces, data.stress, data.virial, data.group)
    as_trained = DataSettings("file", str(path), data.label, per_cell=data.per_cell, frames=True)
    per_cell = as_trained.divides(holds_frames=True)
    scale = data.scale or ("total" if per_cell else "own")
    try:
        rows = list(read_frames(path, keys, per_cell))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error

    potential = open_potential(settings.potential, settings.model)
    calculator = potential.make()
    progress = tqdm(rows, unit="frame", disable=None)
    comparisons = compare(progress, calculator, _rescaler(calculator, scale))
    summary = {"format": FORMAT, "potential": potential.record, "data": path.resolve().name}
    summary |= summarise(comparisons)
    write_json(out_dir / "metrics.json", summary)
    write_report(comparisons, summary, out_dir / "report.html")
    _print_table(summary)
    print(f"Report: {out_dir / 'report.html'}")


def _rescaler(calculator: Any, scale: str) -> "Callable[[float, Crystal], float] | None":
    from eform.potential.calculator import Calculator
    from eform.potential.scales import SCALES, convert

    own = calculator.predictor.model.target.scale if isinstance(calculator, Calculator) else None
    if own not in SCALES or scale not in SCALES:
        return None
    return lambda energy, crystal: convert(energy, crystal, own, scale)


def _print_table(summary: dict[str, Any]) -> None:
    print(f"MAEs of {summary['potential']['name']} on {summary['data']}")
    groups = list(summary["groups"].items()) if len(summary["groups"]) <= PRINTED_GROUPS else []
    lines = [("all", summary["all"]), *groups]
    width = max(5, *(len(name) for name, _ in lines))
    print("group".ljust(width), "frames", *(column[0] for column in COLUMNS), sep="  ")
    for name, scores in lines:
        cells = [
            (f"{unit * scores[kind][key]:.{digits}f}" if scores[kind] else "-").rjust(len(title))
            for title, kind, key, unit, digits in COLUMNS
        ]
        print(name.ljust(width), f"{scores['frames']:6}", *cells, sep="  ")
    if failures := summary["failures"]:
        first = failures[0]
        print(f"{len(failures)} frames failed and are left out; {first['id']}: {first['error']}")
