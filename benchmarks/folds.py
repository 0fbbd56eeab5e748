"""A run's test MAE by fold, beside published predictions on the same rows.

The published table is Parquet: `mbid`, and a column of test predictions for each of `--models`.
Matbench's repository has them in each submission's `results.json.gz`.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from eform.evaluation.matbench.scores import read_folds

MODELS = ["iComFormer", "eComFormer", "coNGN", "ALIGNN", "CGCNN"]


def print_row(name: str, values: list[float], form: str = ".2f") -> None:
    print(f"| {name} |", *(f"{value:{form}} |" for value in (*values, np.mean(values))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_dir", type=Path)
    parser.add_argument("published", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS)
    options = parser.parse_args()
    folds = read_folds(options.run_dir)
    published = pd.read_parquet(options.published).set_index("mbid")[options.models]
    errors = []
    for fold in folds:
        rows = fold.rows.set_index("id")
        predictions = published.loc[rows.index].assign(eform=rows.prediction)
        errors.append(1000 * predictions.sub(rows.target, axis=0).abs().dropna())

    print(f"Test MAE in meV/atom on {folds[0].metrics['data']['name']}")
    print("| model |", *(f"fold {fold.number} |" for fold in folds), "mean |")
    ranking = pd.concat(errors).mean().sort_values().index
    for name in ranking:
        print_row(name, [table[name].mean() for table in errors])
    rival = ranking.drop("eform")[0]
    gaps = [table.eform - table[rival] for table in errors]
    print_row(f"eform − {rival}", [gap.mean() for gap in gaps], "+.2f")
    margins = [1.96 * gap.sem() for gap in (*gaps, pd.concat(gaps))]
    print("| its 95% interval over rows |", *(f"±{margin:.2f} |" for margin in margins))
    print_row("rows", [len(table) for table in errors], ",.0f")
    for column in ("epochs", "seconds"):
        print_row(column, [fold.metrics["training"][column] for fold in folds], ",.0f")


if __name__ == "__main__":
    main()
