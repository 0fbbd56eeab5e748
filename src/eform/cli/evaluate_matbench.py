"""`eform evaluate task=matbench`."""

from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from eform.cli.hydra_app import typed
from eform.errors import InputError
from eform.storage import write_json

SUMMARY_FORMAT = 1


def score_folds(config: DictConfig) -> None:
    from eform.evaluation.matbench.ensemble import read_ensemble
    from eform.evaluation.matbench.scores import PUBLISHED, read_folds, summarise
    from eform.evaluation.matbench.submission import SubmissionSettings, obstacle, write_submission
    from eform.reports.matbench import write_report

    settings = typed(SubmissionSettings, config.submission)
    run_dir = Path(str(config.run_dir)).expanduser()
    named = config.get("members", OmegaConf.create([]))
    members = [Path(str(p)).expanduser() for p in (named if OmegaConf.is_list(named) else [named])]
    if members and any(run_dir.glob("fold_*")):
        raise InputError(f"{run_dir} holds a run of its own: give the ensemble another run_dir")
    folds = read_ensemble(members) if members else read_folds(run_dir)
    summary = {"format": SUMMARY_FORMAT, **summarise(folds), "no_submission": obstacle(folds)}
    write_json(run_dir / "metrics.json", summary)
    write_report(folds, summary, run_dir / "report.html")

    data = summary["data"]
    caveat = "" if data["official"] else " (not the official Matbench file)"
    print(f"Test errors in meV/atom on {data['name']}{caveat}")
    print(f"{'fold':6}{'MAE':>9}{'RMSE':>9}{'worst':>9}   official MAE of {', '.join(PUBLISHED)}")
    for row in [*summary["folds"], *({"fold": name, **summary[name]} for name in ("mean", "std"))]:
        ours = "".join(f"{1000 * row[name]:9.2f}" for name in ("mae", "rmse", "max_error"))
        others = PUBLISHED.values() if isinstance(row["fold"], int) else []
        print(f"{row['fold']:<6}{ours}  ", *(f"{1000 * maes[row['fold']]:.1f}" for maes in others))
    for member, mae in zip(members, summary["member_maes"], strict=True):
        print(f"These are an ensemble's. Alone, {member} has a mean MAE of {1000 * mae:.2f}")
    print(f"Report: {run_dir / 'report.html'}")
    if summary["no_submission"]:
        print(f"No submission: {summary['no_submission']}")
    else:
        print(f"Submission: {write_submission(folds, run_dir / 'submission', settings)}")
