"""`python -m eform`."""

import sys

from eform.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
