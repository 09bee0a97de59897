"""The entry point of `python -m pushgrasp`."""

import sys

from pushgrasp.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
