"""`eform evaluate task=ordering`."""

import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from eform.cli.hydra_app import typed
from eform.errors import InputError

if TYPE_CHECKING:
    from eform.evaluation.ordering.runner import Potential

# Not the package's default: no teacher touched this one, so its unseen rows are truly unseen.
DEFAULT_MODEL = "matbench"


def rank_polymorphs(config: DictConfig) -> None:
    from joblib import cpu_count

    from eform.data.corpus_sources import CorpusSettings, open_corpus
    from eform.evaluation.ordering.leaderboard import collect
    from eform.evaluation.ordering.metrics import METRICS
    from eform.evaluation.ordering.runner import run_potential
    from eform.relax.ase_optimizers import RelaxSettings
    from eform.reports.ordering import write_report

    @dataclass(frozen=True)
    class Settings:
        task_name: str
        potential: dict[str, Any]
        corpus: CorpusSettings
        model: str | None
        device: str
        modes: list[str] | str
        out_dir: Path
        merge: list[Path]
        seen_by: str | None
        relax: RelaxSettings
        relax_max_atoms: int | None
        workers: int | None
        timeout: float
        batch_rows: int = 1

    settings = typed(Settings, config)
    corpus, out_dir = open_corpus(settings.corpus), settings.out_dir.expanduser()
    if settings.modes:
        cores = cpu_count() if settings.device == "cpu" else 1
        run_potential(
            _potential(settings.potential, settings.model, out_dir),
            corpus,
            [settings.modes] if isinstance(settings.modes, str) else settings.modes,
            out_dir,
            settings.relax,
            relax_max_atoms=settings.relax_max_atoms,
            workers=cores if settings.workers is None else settings.workers,
            timeout=settings.timeout,
            batch_rows=settings.batch_rows if _is_eform(settings.potential) else 1,
        )
    standings = collect(corpus, [out_dir, *map(Path.expanduser, settings.merge)], settings.seen_by)
    standings.write(out_dir)
    write_report(standings, out_dir / "report.html")
    columns = ["mode", "potential", *METRICS, "coverage", "rows"]
    if standings.leaderboard.potential.nunique() > 1:
        columns += ["common_mean_spearman", "common_rows"]
    print(f"Polymorph ordering on {corpus.name}")
    print(standings.leaderboard[columns].to_string(index=False, float_format="%.4f"))
    if doubted := standings.rows.note.count():
        print(
            f"warning: {doubted:,} of {len(standings.rows):,} rows are in doubt, "
            "with the cause under `note` in rows.csv",
            file=sys.stderr,
        )
    if corpus.caveat:
        print(corpus.caveat, file=sys.stderr)
    print(f"Report: {out_dir / 'report.html'}")


def _is_eform(config: dict[str, Any]) -> bool:
    return bool(config["calculator"]["_target_"] == "eform.Calculator")


def _potential(config: dict[str, Any], model: str | None, out_dir: Path) -> "Potential":
    import pooch

    from eform.evaluation.ordering.runner import Potential, stored_identity
    from eform.potential.file import find_model, load_model

    name, calculator = str(config["name"]), config["calculator"]
    if not _is_eform(config):
        if model is not None and model not in calculator.values():
            raise InputError("model= is for potential=eform; see potential.calculator for others")
        return Potential(name, partial(instantiate, OmegaConf.create(calculator)), calculator)
    named = calculator.get("model")
    if isinstance(named, list):
        raise InputError("the ordering evaluation takes one model, not an ensemble")
    stored_hash = stored_identity(out_dir, name).get("model")
    path = find_model(DEFAULT_MODEL if named is None else named, stored_hash)
    loaded = load_model(path)
    loaded.target.require_energy("the ordering evaluation")
    make = partial(instantiate, OmegaConf.create({**calculator, "model": path}))
    # The weights decide the results, wherever their file lies.
    identity = {**calculator, "model": pooch.file_hash(str(path))}
    return Potential(name, make, identity, loaded.provenance.get("seen"))
