"""`eform evaluate task=matbench`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig, OmegaConf

from eform.cli.hydra_app import typed
from eform.errors import InputError
from eform.storage import write_json

if TYPE_CHECKING:
    from eform.evaluation.matbench.scores import Fold

SUMMARY_FORMAT = 1


def score_folds(config: DictConfig) -> None:
    from eform.evaluation.matbench.ensemble import read_ensemble
    from eform.evaluation.matbench.scores import mixed_starts, read_folds, summarise
    from eform.evaluation.matbench.submission import SubmissionSettings, obstacle, write_submission
    from eform.reports.matbench import write_report

    settings = typed(SubmissionSettings, config.submission)
    run_dir = Path(str(config.run_dir)).expanduser()
    members = _paths(config.members)
    if members and any(run_dir.glob("fold_*")):
        raise InputError(f"{run_dir} holds a run of its own: give the ensemble another run_dir")
    folds = read_ensemble(members) if members else read_folds(run_dir)
    other_tasks = [
        read_folds(paths[0]) if len(paths) == 1 else read_ensemble(paths)
        for paths in map(_paths, _listed(config.merge))
    ]
    summary = {"format": SUMMARY_FORMAT, **summarise(folds), "no_submission": obstacle(folds)}
    refusal = None
    if not summary["no_submission"]:
        try:
            submission = write_submission(folds, run_dir / "submission", settings, other_tasks)
        except InputError as error:  # one of the other tasks; this one's scores still stand
            refusal, summary["no_submission"] = error, str(error).removeprefix("no submission: ")
    write_json(run_dir / "metrics.json", summary)
    write_report(folds, summary, run_dir / "report.html")

    _print_scores(folds, summary, members)
    if differing := summary["settings_that_differ"]:
        print(f"The folds were trained with different settings: {', '.join(differing)}")
    if mixed_starts(folds):
        print(
            "warning: these folds started from different weights (see init_from_sha256 in each "
            "config.yaml): train them again in a new run_dir",
            file=sys.stderr,
        )
    print(f"Report: {run_dir / 'report.html'}")
    if summary["no_submission"] and (run_dir / "submission").exists():
        print(f"{run_dir / 'submission'} is from an earlier scoring, not from these folds")
    if refusal:
        raise refusal
    if summary["no_submission"]:
        print(f"No submission: {summary['no_submission']}")
    else:
        print(f"Submission: {submission}")


def _print_scores(folds: list["Fold"], summary: dict[str, Any], members: list[Path]) -> None:
    from eform.evaluation.matbench.scores import published_folds, published_means
    from eform.reports.matbench import CLASS_SCORES, ERRORS, ErrorUnit

    data, published = summary["data"], published_folds(folds)
    unit, factor, digits = ErrorUnit.of(folds)
    caveat = " (not the official Matbench file)" if folds[0].task and not data["official"] else ""
    subject = f" of {summary['property']}" if "property" in summary else ""
    columns, title = ERRORS, f"errors{subject} in {unit}"
    if folds[0].target.is_class:
        columns, title = CLASS_SCORES, f"scores{subject}"
    print(f"Test {title} on {data['name']}{caveat}")
    beside = f"   official MAE of {', '.join(published)}" if published else ""
    print(f"{'fold':6}{''.join(f'{name:>9}' for name in columns)}{beside}")
    for row in [*summary["folds"], *({"fold": name, **summary[name]} for name in ("mean", "std"))]:
        ours = "".join(f" {factor * row[name]:8.{digits}f}" for name in columns.values())
        others = published.values() if isinstance(row["fold"], int) else []
        print(
            f"{row['fold']:<6}{ours}  ", *(f"{factor * maes[row['fold']]:.1f}" for maes in others)
        )
    for fold in folds:
        if seen := int(fold.rows.seen.sum()):
            print(f"Fold {fold.number} leaves out {seen:,} test rows that its starting weights saw")
    if means := published_means(folds):
        listed = ", ".join(f"{name} {score}" for name, score in means.items())
        print(f"Official mean {next(iter(columns))} of {listed}")
    for member, mae in zip(members, summary["member_maes"], strict=True):
        alone = f"{factor * mae:.{digits}f}"
        print(f"These are an ensemble's. Alone, {member} has a mean MAE of {alone}")


def _listed(value: Any) -> list[Any]:
    return list(value) if OmegaConf.is_list(value) else [] if value is None else [value]


def _paths(value: Any) -> list[Path]:
    return [Path(str(name)).expanduser() for name in _listed(value)]
