"""How well a model's error bars cover its errors on fold 0's test rows, and on WBM's crystals."""

import json
from pathlib import Path

import numpy as np
from ase.io import read
from common import data_parser, fold_zero

import eform
from eform.potential.predictor import Predictor
from eform.potential.scales import convert
from eform.potential.uncertainty import interval
from eform.storage import write_json
from eform.structure.record import as_crystal


def scores(errors: np.ndarray, stds: np.ndarray) -> dict:
    order = np.argsort(stds, kind="stable")
    errors, stds = np.abs(errors[order]), stds[order]
    inside = {level: errors <= interval(0, stds, level)[1] for level in (0.5, 0.9, 0.95, 0.99)}
    surer = errors[: len(errors) - len(errors) // 10]
    return {
        "rows": len(errors),
        "mae_meV": round(1000 * errors.mean(), 2),
        "median_std_meV": round(1000 * np.median(stds), 2),
        "coverage": {f"{level:.0%}": round(held.mean(), 4) for level, held in inside.items()},
        "coverage_90_by_fifth": [round(held.mean(), 4) for held in np.array_split(inside[0.9], 5)],
        "mae_without_least_sure_tenth_meV": round(1000 * surer.mean(), 2),
        "mae_cut": round(1 - surer.mean() / errors.mean(), 4),
    }


def measure(predictor: Predictor, crystals: list, labels: list[float], scale: str) -> dict:
    errors, stds, doubted = [], [], 0
    for crystal, label, one in zip(crystals, labels, predictor.results(crystals), strict=True):
        if not isinstance(one, eform.InputError):
            errors.append(convert(one.value, crystal, predictor.target.scale, scale) - label)
            stds.append(one.std)
            doubted += bool(predictor.notes(crystal))
    counts = {"refused": len(crystals) - len(errors), "warned_of": doubted}
    return scores(np.array(errors), np.array(stds)) | counts


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--model", help="a name, a file or a run folder, trained on fold 0")
    parser.add_argument("--wbm", type=Path, help="extxyz with e_form_mp2020")
    parser.add_argument("--output", type=Path, help="a JSON file for the results")
    options = parser.parse_args()
    data, split = fold_zero(options.data)
    predictor = eform.load(options.model)
    if predictor.why_no_std or predictor.model.provenance.get("fold") != 0:
        parser.error(predictor.why_no_std or "the model has learnt from fold 0's test rows")
    crystals = [data.table.crystal(row) for row in split.test]
    results = {
        "data": data.name,
        "model": options.model or "default",
        "relaxing_std_meV": round(1000 * predictor.relaxed_std(0), 2),
        "fold 0, test rows": measure(predictor, crystals, data.table.labels[split.test], "mp2019"),
    }
    if options.wbm:
        frames = read(options.wbm, ":")
        labels = [atoms.info["e_form_mp2020"] for atoms in frames]
        results["wbm"] = measure(predictor, [*map(as_crystal, frames)], labels, "mp2020")
    print(json.dumps(results, indent=2))
    if options.output:
        write_json(options.output, results)


if __name__ == "__main__":
    main()
