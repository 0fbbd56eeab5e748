"""`experiment=small` on log10 of the bulk modulus, from scratch and from `matbench`, beside CGCNN.

All learn from the training rows of fold 0 of Matbench's `KFold`, and are scored once on its test
rows. The same command resumes.
"""

import argparse
import json
from pathlib import Path

import ase.io
import numpy as np
from common import run_eform

from eform.storage import write_json

LABEL, UNIT = "log_bulk_modulus", "log10(GPa)"
RUNS = {
    "eform, from scratch": ("scratch", "experiment=small"),
    "eform, from matbench": ("tuned", "experiment=small", "init_from=matbench"),
    "CGCNN": ("cgcnn", "network=cgcnn", "refit=true"),
}


def write_labelled(moduli: Path, path: Path) -> None:
    structures = ase.io.read(moduli, ":")
    for atoms in structures:
        atoms.info = {"id": atoms.info["id"], LABEL: np.log10(atoms.info["bulk"])}
    ase.io.write(path, structures)


def train(data: Path, run_dir: Path, settings: list[str]) -> dict[str, float]:
    run_eform(
        *("train", *settings, "fold=0", "data=file", f"data.path={data}"),
        *(f"data.label={LABEL}", f"data.unit='{UNIT}'", f"run_dir={run_dir}"),
        "trainer.threads=1",
    )
    metrics = json.loads((run_dir / "fold_0" / "metrics.json").read_bytes())
    test = metrics["test"]
    rows = test["rows"] - len(test["unsupported"])
    return {"mae": test["mae"], "rows": rows, "seconds": metrics["training"]["seconds"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("moduli", type=Path, help="extended XYZ with `id`, and `bulk` in GPa")
    parser.add_argument("--folder", type=Path, default=Path("runs/bulk_moduli"))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    data, output = options.folder / "moduli.extxyz", options.folder / "results.json"
    write_labelled(options.moduli, data)
    results = {}
    for name, (folder, *settings) in RUNS.items():
        results[name] = train(data, options.folder / folder, settings)
        print(f"{name}: MAE {results[name]['mae']:.4f} {UNIT} on {results[name]['rows']} rows")
    write_json(output, results)


if __name__ == "__main__":
    main()
