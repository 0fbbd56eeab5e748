"""`eform evaluate task=ordering`."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from eform.cli.hydra_app import typed
from eform.cli.potentials import is_eform, open_potential, own_class
from eform.errors import InputError, require
from eform.jobs.pool import core_count
from eform.potential.ase_potential import Potential

# Not the package's default: no teacher touched this one, so its unseen rows are truly unseen.
DEFAULT_MODEL = "matbench"


def rank_polymorphs(config: DictConfig) -> None:
    from eform.data.corpus_sources import CorpusSettings, open_corpus
    from eform.evaluation.ordering.leaderboard import collect
    from eform.evaluation.ordering.metrics import METRICS
    from eform.evaluation.ordering.runner import RELAX_KEYS, run_potential
    from eform.relax.options import PRECONDITIONED, RelaxOptions
    from eform.reports.ordering import write_report

    @dataclass(frozen=True)
    class Settings:
        task_name: str
        potential: dict[str, Any]
        corpus: CorpusSettings
        network: dict[str, Any]
        model: str | None
        device: str
        modes: list[str] | str
        out_dir: Path
        merge: list[Path]
        seen_by: str | None
        relax: RelaxOptions
        relax_max_atoms: int | None
        workers: int | None
        timeout: float
        batch_rows: int

    settings = typed(Settings, config)
    require(set(config.relax) <= set(RELAX_KEYS), f"relax takes only {', '.join(RELAX_KEYS)}")
    require(settings.relax.optimizer != PRECONDITIONED, "relax.optimizer is BFGS, FIRE or LBFGS")
    corpus, out_dir = open_corpus(settings.corpus), settings.out_dir.expanduser()
    if settings.modes:
        cores = core_count() if settings.device == "cpu" else 1
        run_potential(
            _potential(settings.potential, settings.model, own_class(settings.network), out_dir),
            corpus,
            [settings.modes] if isinstance(settings.modes, str) else settings.modes,
            out_dir,
            settings.relax,
            relax_max_atoms=settings.relax_max_atoms,
            workers=cores if settings.workers is None else settings.workers,
            timeout=settings.timeout,
            batch_rows=settings.batch_rows if is_eform(settings.potential) else 1,
        )
    standings = collect(corpus, [out_dir, *map(Path.expanduser, settings.merge)], settings.seen_by)
    standings.write(out_dir)
    write_report(standings, out_dir / "report.html")
    columns = ["mode", "potential", *METRICS, "coverage", "rows"]
    if standings.leaderboard.potential.nunique() > 1:
        columns += ["common_mean_spearman", "common_rows"]
    print(f"Polymorph ordering on {corpus.name}")
    print(standings.leaderboard[columns].to_string(index=False, float_format="%.4f"))
    if noted := standings.rows.note.count():
        print(
            f"warning: {noted:,} of {len(standings.rows):,} rows are in doubt, "
            "with the cause under `note` in rows.csv",
            file=sys.stderr,
        )
    if corpus.caveat:
        print(corpus.caveat, file=sys.stderr)
    print(f"Report: {out_dir / 'report.html'}")


def _potential(
    config: dict[str, Any], model: str | None, network: str | None, out_dir: Path
) -> Potential:
    from eform.evaluation.ordering.runner import MODEL_COPY, potential_folder, stored_plan
    from eform.potential.file import find_model, read_model
    from eform.potential.named import file_hash, is_name

    name, calculator = str(config["name"]), config["calculator"]
    if not is_eform(config):
        return Potential(
            open_potential(config, model, network).make, {"name": name, "identity": calculator}
        )
    named = calculator.get("model") or DEFAULT_MODEL
    if isinstance(named, list):
        raise InputError("the ordering evaluation takes one model, not an ensemble")
    if name == "eform" and not is_name(named):  # the leaderboard names another network as it is
        name = re.sub(r"\W", "_", read_model(named).network.kind.rpartition(".")[2])
    folder = potential_folder(out_dir, name)
    stored = stored_plan(folder)
    path = find_model(named, stored.get("potential", {}).get("model"))
    if is_name(named) and stored.get("named") == named and (folder / MODEL_COPY).exists():
        path = folder / MODEL_COPY
    loaded = read_model(path, network)
    if loaded.other_kinds:
        loaded.network.to_torch()  # a missing class is named here, and not by a worker
    loaded.target.require_energy("the ordering evaluation")
    # The weights decide the results, wherever their file lies.
    identity = {**calculator, "model": file_hash(path)}
    record = {"name": name, "identity": identity, "seen": loaded.provenance.get("seen")}
    config = {"name": name, "calculator": {**calculator, "model": str(path)}}
    make = open_potential(config, network=network).make
    return Potential(make, record | {"file": path, "named": named if is_name(named) else None})
