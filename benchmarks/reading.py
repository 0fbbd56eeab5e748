"""Read the same CIFs with this tree and with another checkout, and compare results and CPU time.

    python benchmarks/reading.py --beside ../eform-before --data mp_e_form.parquet

The CIFs are crystals of the data set, written by pymatgen: half in P 1, half with their symmetry.
Each reader runs in a process of its own, the two in turn. Imports are timed apart.
"""

import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from checkouts import add_checkout_option, checkouts, environment
from common import data_parser, fold_zero
from pymatgen.core import Structure
from pymatgen.io.cif import CifWriter

from eform.data.table import CrystalTable

SYMMETRY_TOLERANCES = {"P 1": None, "with symmetry": 0.01}
# It calls only what every release has.
READER = """
import json, pathlib, sys, time
from eform.io import reader
folder = pathlib.Path(sys.argv[1])
list(reader.read_file(min(folder.iterdir())))
started = time.process_time()
found = [entry.atoms for entry in reader.read_paths([folder])]
seconds = time.process_time() - started
crystals = [a and [a.numbers.tolist(), a.cell.tolist(), a.positions.tolist()] for a in found]
print(json.dumps(dict(module=reader.__file__, imports=started, seconds=seconds, crystals=crystals)))
"""


def write_cifs(
    table: CrystalTable, rows: np.ndarray, tolerance: float | None, folder: Path
) -> None:
    for row in rows:
        crystal = table.crystal(row)
        structure = Structure(
            crystal.cell, crystal.numbers, crystal.positions, coords_are_cartesian=True
        )
        CifWriter(structure, symprec=tolerance).write_file(folder / f"{row}.cif")


def read_with(checkout: Path, folder: Path) -> dict:
    command = [sys.executable, "-c", READER, folder]
    result = json.loads(subprocess.check_output(command, env=environment(checkout, 1)))
    if not Path(result["module"]).is_relative_to(checkout / "src"):
        raise SystemExit(f"{checkout} is not a checkout of eform")
    return result


def is_same(first: list | None, second: list | None) -> bool:
    """The same atoms in the same order and cell; an atom on a face may lie on the opposite one."""
    if first is None or second is None or first[0] != second[0]:
        return False
    gaps = np.subtract(first[2], second[2]) @ np.linalg.inv(first[1])
    return np.allclose(first[1], second[1], rtol=0) and np.allclose(gaps, gaps.round(), rtol=0)


def main() -> None:
    parser = data_parser(__doc__)
    add_checkout_option(parser)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3, help="the fastest counts")
    arguments = parser.parse_args()
    trees = checkouts(arguments.beside)
    data, split = fold_zero(arguments.data)
    rows = np.random.default_rng(0).choice(split.train, arguments.files, replace=False)
    warnings.simplefilter("ignore")  # pymatgen remarks on elements and labels
    print("CIFs,files,tree,import_seconds,read_seconds,refused,same_in_both")
    for part, (kind, tolerance) in enumerate(SYMMETRY_TOLERANCES.items()):
        with tempfile.TemporaryDirectory() as folder:
            write_cifs(data.table, rows[part::2], tolerance, Path(folder))
            rounds = [
                {name: read_with(tree, Path(folder)) for name, tree in trees.items()}
                for _ in range(arguments.repeats)
            ]
        crystals = [result["crystals"] for result in rounds[0].values()]
        same = sum(map(is_same, *crystals)) if arguments.beside else ""
        for name in trees:
            best = min((results[name] for results in rounds), key=lambda run: run["seconds"])
            print(
                f"{kind},{len(best['crystals'])},{name},{best['imports']:.2f},"
                f"{best['seconds']:.2f},{best['crystals'].count(None)},{same}"
            )


if __name__ == "__main__":
    main()
