"""A stand-in for CoppeliaSim 4.10: its wire protocol, call signatures and conventions, on PyBullet's physics.

It is written from the makers' manual and source. Its models are not theirs, but reproduce their quirks.
"""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path


@contextlib.contextmanager
def run_server(*fault_options):
    """Yield the HOST:PORT of a stand-in, and its process. `server.main` defines the `fault_options`."""
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "standin.server", "--temporary-directory", directory, *fault_options]
        with subprocess.Popen(
            command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                yield f"127.0.0.1:{int(process.stdout.readline())}", process
            finally:
                process.kill()
