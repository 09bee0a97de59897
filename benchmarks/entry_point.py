"""The entry point of the benchmark scripts."""

import sys
from collections.abc import Callable

import tyro

from pushgrasp.core.errors import PushGraspError


def run_script(main: Callable[..., None]) -> None:
    """Call `main` with the command line's arguments, and exit with code 2 on an error of the user's."""
    try:
        tyro.cli(main)
    except PushGraspError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
