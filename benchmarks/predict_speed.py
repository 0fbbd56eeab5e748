"""Time and memory of `eform predict` on CIFs drawn at random from a data set."""

import subprocess
import tempfile
from pathlib import Path

import ase.io
import numpy as np
from common import data_parser, fold_zero, measure_eform


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--passes", type=int, nargs="+", default=[1, 10], help="over the folder")
    options = parser.parse_args()
    table = fold_zero(options.data)[0].table
    with tempfile.TemporaryDirectory() as folder:
        for row in np.random.default_rng(0).choice(len(table), options.files, replace=False):
            ase.io.write(Path(folder, f"{row}.cif"), table.crystal(row).to_atoms())
        for passes in options.passes:
            seconds, memory = measure_eform(
                "predict", *[folder] * passes, stdout=subprocess.DEVNULL
            )
            print(f"{passes * options.files} CIFs: {seconds:.0f} s, {memory:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
