"""A run's test MAE by fold, beside published predictions on the same rows.

The published table is Parquet: `mbid`, and a column of test predictions for each of `--models`.
Matbench's repository has them in each submission's `results.json.gz`.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from eform.evaluation.matbench.ensemble import read_ensemble
from eform.evaluation.matbench.scores import INTERVAL_STDS, Fold, read_folds
from eform.training.run.folder import RunFolder

MODELS = ["iComFormer", "eComFormer", "coNGN", "ALIGNN", "CGCNN"]


def absolute_errors(folds: list[Fold], published: pd.DataFrame) -> pd.DataFrame:
    """Each model's error in meV/atom, on the test rows that all of them predict."""
    rows = pd.concat(fold.rows.assign(fold=fold.number) for fold in folds).set_index("id")
    predictions = published.loc[rows.index].assign(eform=rows.prediction)
    errors = 1000 * predictions.sub(rows.target, axis=0).abs()
    return errors.assign(fold=rows.fold, formula=rows.formula).dropna()


def row_groups(errors: pd.DataFrame, run_dir: Path, data: Path | None) -> dict[str, pd.DataFrame]:
    groups = {"all rows": errors}
    # Settings are chosen on these rows, and each of them is a test row of another fold.
    if (validation := RunFolder.of_fold(run_dir, 0).validation).exists():
        chosen_on = pd.read_csv(validation).id
        groups["without fold 0's validation rows"] = errors[~errors.index.isin(chosen_on)]
    if data:
        geometry = pd.read_parquet(data, columns=["mbid", "geometry"]).set_index("mbid").geometry
        for name, rows in errors.groupby(geometry.loc[errors.index]):
            groups[f"geometry {name}"] = rows
    groups["single element"] = single = errors[errors.formula.str.fullmatch(r"[A-Z][a-z]?\d*")]
    # The 2019 labels give 0 to every phase of these four.
    is_gas = single.formula.str.fullmatch(r"(H|N|F|Cl)\d*")
    groups["single element but H, N, F and Cl"] = single[~is_gas]
    return groups


def scores(errors: pd.DataFrame, models: list[str], rival: str) -> dict[str, float]:
    """The MAEs, and the paired difference from `rival` with half of its 95% interval."""
    gap = errors.eform - errors[rival]
    paired = {"difference": gap.mean(), "margin": INTERVAL_STDS * gap.sem()}
    return {"rows": len(errors), **errors[models].mean(), **paired}


def summary(groups: dict[str, pd.DataFrame], models: list[str], rival: str) -> pd.DataFrame:
    """A line for each group and fold, and one for the group's rows of all folds together."""
    lines = [
        {"group": group, "fold": fold, **scores(rows, models, rival)}
        for group, errors in groups.items()
        for fold, rows in (*errors.groupby("fold"), ("all", errors))
    ]
    return pd.DataFrame(lines)


def print_row(name: str, values: list[float], form: str = ".2f") -> None:
    print(f"| {name} |", *(f"{value:{form}} |" for value in (*values, np.mean(values))))


def print_tables(table: pd.DataFrame, folds: list[Fold], models: list[str], rival: str) -> None:
    overall = table[table.group == "all rows"]
    by_fold = overall[overall.fold != "all"]
    print(f"Test MAE in meV/atom on {folds[0].metrics['data']['name']}")
    print("| model |", *(f"fold {number} |" for number in by_fold.fold), "mean |")
    for name in by_fold[models].mean().sort_values().index:
        print_row(name, by_fold[name].tolist())
    print_row(f"eform − {rival}", by_fold.difference.tolist(), "+.2f")
    print("| its 95% interval over rows |", *(f"±{margin:.2f} |" for margin in overall.margin))
    print_row("rows", by_fold.rows.tolist(), ",.0f")
    for column in ("epochs", "seconds"):
        spent = [sum(one.metrics["training"][column] for one in fold.models) for fold in folds]
        print_row(column, spent, ",.0f")

    print(f"\n| rows of all folds together | rows | eform | {rival} | difference, 95% interval |")
    for line in table[table.fold == "all"].to_dict("records"):
        maes = f"{line['eform']:.2f} | {line[rival]:.2f}"
        paired = f"{line['difference']:+.2f} ±{line['margin']:.2f}"
        print(f"| {line['group']} | {line['rows']:,} | {maes} | {paired} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_dir", type=Path)
    parser.add_argument("published", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS, help="the first is the rival")
    parser.add_argument("--with", dest="others", nargs="+", type=Path, help="runs to average in")
    parser.add_argument("--data", type=Path, help="rebuilt Matbench, for its column `geometry`")
    parser.add_argument("--output", type=Path, help="a CSV of every group's scores by fold")
    options = parser.parse_args()
    run_dir, rival, models = options.run_dir, options.models[0], ["eform", *options.models]
    folds = read_ensemble([run_dir, *options.others]) if options.others else read_folds(run_dir)
    published = pd.read_parquet(options.published).set_index("mbid")[options.models]
    groups = row_groups(absolute_errors(folds, published), run_dir, options.data)
    table = summary(groups, models, rival)
    print_tables(table, folds, models, rival)
    if options.output:
        options.output.parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(options.output, index=False, float_format="%.3f")


if __name__ == "__main__":
    main()
