"""Screen perturbed fold-0 test rows against the hull of that fold's training rows."""

import numpy as np
from common import data_parser, fold_zero, perturbed

import eform
from eform.inference.hull import Hull
from eform.inference.relaxation import RelaxSettings
from eform.inference.screening import Candidate, screen

THRESHOLDS = (0.0, 0.05)  # eV/atom; a row at or below one counts as stable


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--model")
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--steps", type=int, default=60)
    options = parser.parse_args()
    data, split = fold_zero(options.data)
    table, predictor, rng = data.table, eform.load(options.model), np.random.default_rng(0)
    hull = Hull(table, np.concatenate([split.train, split.validation]))
    rows = rng.choice(split.test, options.rows, replace=False)
    true = np.array([hull.stability(table.crystal(r), table.labels[r]).distance for r in rows])
    exact = [table.crystal(row).to_atoms() for row in rows]
    starts = [perturbed(atoms, rng.choice([0.96, 1.04]), 0.05, rng) for atoms in exact]
    print("truly stable:", *(f"{(true <= t).mean():.1%} at {t:g}" for t in THRESHOLDS))
    print("| start | hull distance MAE, meV/atom | precision, recall at each threshold | failed |")
    for name, structures, relax in (
        ("DFT geometry", exact, None),
        ("perturbed", starts, None),
        ("perturbed, then relaxed", starts, RelaxSettings(steps=options.steps)),
    ):
        predicted = np.full(len(rows), np.nan)  # a failure counts as "not stable"
        for index, outcome in screen(predictor, hull, structures, relax):
            if isinstance(outcome, Candidate):
                predicted[index] = outcome.stability.distance
        cells = [name, f"{1000 * np.nanmean(np.abs(predicted - true)):.1f}"]
        for threshold in THRESHOLDS:
            chosen, stable = predicted <= threshold, true <= threshold
            precision = f"{stable[chosen].mean():.2f}" if chosen.any() else "none chosen"
            cells.append(f"{precision}, {chosen[stable].mean():.2f}")
        print("|", " | ".join(cells), f"| {np.isnan(predicted).sum()} |", flush=True)


if __name__ == "__main__":
    main()
