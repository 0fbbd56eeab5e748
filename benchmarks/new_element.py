"""Fine-tuning beside training from scratch, on 500 rows with an element that the base never saw."""

from pathlib import Path

import numpy as np
from ase.data import atomic_numbers
from common import data_parser, fold_zero, run_eform, write_rows

import eform

RECIPE = ("experiment=cpu", "data=file", "fold=all", "refit=true", "schedule.unit=epochs")


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--element", default="Zn")
    parser.add_argument("--folder", type=Path, default=Path("runs/new_element"))
    options = parser.parse_args()
    (data, split), folder = fold_zero(options.data), options.folder
    table, rng = data.table, np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    holds = table.compositions(np.arange(len(table)))[:, atomic_numbers[options.element]] > 0
    without = rng.choice(split.train[~holds[split.train]], 30_000, replace=False)
    few = rng.choice(split.train[holds[split.train]], 500, replace=False)
    runs = {
        "base": (without, "schedule.length=2"),
        "fine-tuned": (few, "schedule.length=20", "optimizer.lr=0.001", f"init_from={folder}/base"),
        "from scratch": (few, "schedule.length=20"),
        "from scratch, ten times as long": (few, "schedule.length=200"),
    }
    models = {}
    for name, (rows, *overrides) in runs.items():
        run_dir = folder / name.replace(",", "").replace(" ", "_")
        path = write_rows(table, rows, run_dir.with_suffix(".parquet"))
        run_eform("train", *RECIPE, f"data.path={path}", f"run_dir={run_dir}", *overrides)
        models[name] = eform.load(run_dir)
    del models["base"]
    known = models["from scratch"].model.elements
    rows = split.validation[holds[split.validation]]
    rows = [row for row in rows if np.isin(table.crystal(row).numbers, known).all()]
    for name, model in models.items():
        error = np.abs(model.predict(map(table.crystal, rows)) - table.labels[rows]).mean()
        print(f"{name}: {1000 * error:.1f} meV/atom on {len(rows)} validation rows")


if __name__ == "__main__":
    main()
