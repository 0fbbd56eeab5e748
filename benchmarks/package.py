"""Write a run's model as the package holds it: with its matrices in 16 bits, at half the size."""

import argparse
from pathlib import Path

from eform.potential.file import read_model, save_model

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a file or a run folder")
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    save_model(read_model(options.model), options.output, half=True)
