"""The same as `eform evaluate`; see `python evaluate.py --help`."""

import sys

from eform.cli.main import run

if __name__ == "__main__":
    sys.exit(run("evaluate", sys.argv[1:]))
