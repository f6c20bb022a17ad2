"""`python -m shiftzoo` is the `shiftzoo` command."""

import sys

from shiftzoo.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
