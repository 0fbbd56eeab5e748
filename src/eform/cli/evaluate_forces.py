"""`eform evaluate task=forces`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ase.units import GPa
from omegaconf import DictConfig

from eform.cli.hydra_app import typed
from eform.cli.potentials import open_potential, own_class
from eform.errors import require
from eform.storage import check_can_write, write_json

PRINTED_GROUPS = 20
COLUMNS = (
    ("energy, meV/atom", "energy", "mae", 1000, 1),
    ("shifted", "shifted_energy", "mae", 1000, 1),
    ("forces, eV/Å", "forces", "mae", 1, 4),
    ("median frame", "forces", "median_mae", 1, 4),
    ("stress, GPa", "stress", "mae", 1 / GPa, 2),
)


def score_forces(config: DictConfig) -> None:
    from eform.data.sources import DataSettings, open_data
    from eform.evaluation.forces import FORMAT, compare, summarise
    from eform.reports.forces import write_report
    from eform.training.run.checks import check_labels

    @dataclass(frozen=True)
    class Settings:
        task_name: str
        potential: dict[str, Any]
        network: dict[str, Any]
        model: str | list[str] | None
        device: str
        out_dir: Path
        data: DataSettings

    settings = typed(Settings, config)
    out_dir = settings.out_dir.expanduser()
    holds_run = any(out_dir.glob("fold_*")) or (out_dir / "model.safetensors").exists()
    require(not holds_run, f"{out_dir} holds a training run and its scores: choose another out_dir")
    check_can_write(out_dir / "metrics.json")
    potential = open_potential(settings.potential, settings.model, own_class(settings.network))
    data = open_data(settings.data)
    require(data.target.is_energy, f"data.label must be an energy, not {data.target}")
    check_labels(data, np.arange(len(data.table)), settings.data, base=None)

    comparisons = compare(data, potential.make())
    summary = {"format": FORMAT, "potential": potential.record, "data": data.name}
    summary |= summarise(comparisons)
    write_json(out_dir / "metrics.json", summary)
    write_report(comparisons, summary, out_dir / "report.html")
    _print_table(summary)
    print(f"Report: {out_dir / 'report.html'}")


def _print_table(summary: dict[str, Any]) -> None:
    print(f"MAEs of {summary['potential']['name']} on {summary['data']}")
    groups = list(summary["groups"].items()) if len(summary["groups"]) <= PRINTED_GROUPS else []
    lines = [("all", summary["all"]), *groups]
    if summary["learnt"]:
        lines = [("not learnt", summary["all"]), *groups, ("learnt", summary["learnt"])]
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
