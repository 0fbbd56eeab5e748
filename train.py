"""The same as `eform train`; see `python train.py --help`."""

import sys

from eform.cli.main import run

if __name__ == "__main__":
    sys.exit(run("train", sys.argv[1:]))
