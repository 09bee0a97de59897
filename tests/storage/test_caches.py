"""The fallback location of caches."""

import os
import subprocess
import sys


def test_kernels_are_cached_when_the_installation_and_home_are_read_only(tmp_path):
    # A path beneath a regular file is unwritable, also for root.
    for name in ("home", "__pycache__"):
        (tmp_path / name).touch()
    (tmp_path / "kernel.py").write_text("import numba\n@numba.njit(cache=True)\ndef one(): return 1\n")
    (temporary_directory := tmp_path / "temporary_directory").mkdir()
    script = """
import numba
from pushgrasp.storage import caches
caches.__file__ = "caches.py"
caches.redirect_read_only_caches()
import kernel, matplotlib
assert kernel.one() == 1
print(matplotlib.get_cachedir())
"""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PUSHGRASP", "XDG", "NUMBA", "MPL"))
    }
    environment |= {"HOME": str(tmp_path / "home"), "TMPDIR": str(temporary_directory)}
    process = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert process.stdout.startswith(str(temporary_directory))
    assert any(temporary_directory.rglob("kernel.one*.nbi"))
