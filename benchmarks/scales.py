"""How near converted 2019 labels come to today's, on rows that the fit never saw.

`--labels` is a Parquet file of `mp_id` and `e_form_mp2020`, joined on the data's `mp_id` column.
With `--fit`, fit the elements' shifts on fold 0's training rows instead, and store them.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from ase.data import chemical_symbols
from ase.io import read
from common import data_parser, fold_zero

import eform
from eform.data.table import CrystalTable
from eform.potential import scales
from eform.potential.corrections import chemistry_of, correction
from eform.potential.reference_data import FILES
from eform.storage import write_json
from eform.structure.record import as_crystal

RIDGE = 0.01
EXACT = 1e-3  # eV/atom; smaller residuals all weigh alike


def fit_shifts(table: CrystalTable, rows: np.ndarray, today: np.ndarray) -> dict[str, float]:
    """Least absolute residuals, by reweighting: some materials have been computed anew since."""
    counts = table.compositions(rows)
    compounds = np.count_nonzero(counts, axis=1) > 1
    rows, counts = rows[compounds], counts[compounds]
    fractions = counts / counts.sum(axis=1, keepdims=True)
    chemistries = (chemistry_of(table.crystal(row)) for row in rows)
    by_schemes = [correction(one, "mp2020") - correction(one, "mp2019") for one in chemistries]
    gaps, weights = today[rows] - table.labels[rows] - by_schemes, np.ones(len(rows))
    for _ in range(30):
        normal = fractions.T @ (fractions * weights[:, None]) + RIDGE * np.eye(counts.shape[1])
        shifts = np.linalg.solve(normal, fractions.T @ (weights * gaps))
        weights = 1 / np.maximum(np.abs(gaps - fractions @ shifts), EXACT)
    return {chemical_symbols[z]: round(shifts[z], 4) for z in np.flatnonzero(counts.any(axis=0))}


def summary(errors: np.ndarray) -> dict[str, float]:
    errors = 1000 * np.abs(errors)
    return {
        "rows": len(errors),
        "mae_meV": round(errors.mean(), 2),
        "median_meV": round(np.median(errors), 2),
    }


def held_out_scores(table: CrystalTable, rows: np.ndarray, today: np.ndarray) -> dict:
    crystals, labels = [table.crystal(row) for row in rows], table.labels[rows]
    scores = {"unconverted": summary(labels - today[rows])}
    for name, given in (("converted", crystals), ("by formula", [c.numbers for c in crystals])):
        pairs = zip(labels, given, strict=True)
        converted = [scales.convert(label, one, "mp2019", "mp2020") for label, one in pairs]
        scores[name] = summary(converted - today[rows])
    return scores


def model_scores(table: CrystalTable, rows: np.ndarray, today: np.ndarray, model: str) -> dict:
    """The model on each scale, and how far the calculator's constants are from a table's."""
    calculator = eform.Calculator(model, scale="total")
    predictor, crystals = calculator.predictor, [table.crystal(row) for row in rows]
    with warnings.catch_warnings(action="ignore"):
        old, new, total = (predictor.predict(crystals, scale) for scale in scales.SCALES)
        simulated = [calculator.get_potential_energy(c.to_atoms()) / len(c) for c in crystals]
    labels = zip(table.labels[rows], crystals, strict=True)
    converted = [scales.convert(label, one, "mp2019", "mp2020") for label, one in labels]
    return {
        "mp2019, against its labels": summary(old - table.labels[rows]),
        "mp2020, against those converted": summary(new - converted),
        "mp2019, against today's labels": summary(old - today[rows]),
        "mp2020, against today's labels": summary(new - today[rows]),
        "total, calculator against predict": summary(simulated - total)
        | {"over_1_meV": int((np.abs(simulated - total) > 1e-3).sum())},
    }


def wbm_scores(path: Path, model: str | None) -> dict:
    predictor, errors = eform.load(model), []
    frames = read(path, ":")
    crystals = [as_crystal(atoms) for atoms in frames]
    for atoms, crystal, found in zip(frames, crystals, predictor.results(crystals), strict=True):
        if not isinstance(found, eform.InputError):
            value = found.value
            total, today = atoms.info["dft_energy"] / len(atoms), atoms.info["e_form_mp2020"]
            errors.append(
                [
                    scales.convert(total, crystal, "total", "mp2020") - today,
                    value - today,
                    scales.convert(value, crystal, predictor.target.scale, "mp2020") - today,
                    scales.convert(value, crystal, predictor.target.scale, "total") - total,
                ]
            )
    names = ("DFT, total to mp2020", "model, unconverted", "model, mp2020", "model, total")
    return dict(zip(names, map(summary, np.transpose(errors)), strict=True))


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--labels", type=Path, required=True)
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--wbm", type=Path, help="extxyz with dft_energy and e_form_mp2020")
    parser.add_argument("--model", help="the model to score on validation rows and on --wbm")
    parser.add_argument("--output", type=Path, help="a JSON file for the results")
    options = parser.parse_args()
    if not options.data:
        parser.error("--data must name a Parquet file that has the column mp_id")
    data, split = fold_zero(options.data)
    labels = pd.read_parquet(options.labels).set_index("mp_id").e_form_mp2020
    today = pd.read_parquet(options.data, columns=["mp_id"]).mp_id.map(labels).to_numpy()
    if options.fit:
        rows = split.train[np.isfinite(today[split.train])]
        about = f"eV, fitted on {len(rows)} training rows of {data.name}, fold 0"
        shifts = fit_shifts(data.table, rows, today)
        write_json(FILES[1], {"about": about, "shifts": shifts})
        print(f"Wrote {FILES[1]}")
        return
    rows = split.test[np.isfinite(today[split.test])]
    results = {"data": data.name, "fold 0, test rows": held_out_scores(data.table, rows, today)}
    rows = split.validation[np.isfinite(today[split.validation])]
    results["model"] = options.model or "default"
    results["fold 0, validation rows"] = model_scores(data.table, rows, today, options.model)
    if options.wbm:
        results["wbm"] = wbm_scores(options.wbm, options.model)
    print(json.dumps(results, indent=2))
    if options.output:
        write_json(options.output, results)


if __name__ == "__main__":
    main()
