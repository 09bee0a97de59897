"""Cache directories that work even if the installation and the home directory are read-only."""

import functools
import os
import sys
import tempfile
from pathlib import Path


@functools.cache
def get_cache_directory() -> Path:
    """Return $PUSHGRASP_CACHE or ~/.cache/pushgrasp, or a private temporary directory if it is read-only."""
    default = Path(
        os.environ.get("PUSHGRASP_CACHE") or _get_xdg_directory("XDG_CACHE_HOME", ".cache") / "pushgrasp"
    )
    if _is_writable(default):
        return default
    directory = Path(tempfile.gettempdir()) / f"pushgrasp-cache-{os.getuid()}"
    directory.mkdir(mode=0o700, exist_ok=True)
    # Numba executes the code in its cache, so no other user may have write access.
    status = directory.lstat()
    is_private = status.st_uid == os.getuid() and not status.st_mode & 0o077
    return directory if is_private else Path(tempfile.mkdtemp(prefix="pushgrasp-cache-"))


def redirect_read_only_caches() -> None:
    """Redirect read-only caches, with which Numba would fail and Matplotlib would rescan its fonts."""
    cache, config = (
        _get_xdg_directory("XDG_CACHE_HOME", ".cache"),
        _get_xdg_directory("XDG_CONFIG_HOME", ".config"),
    )
    if "MPLCONFIGDIR" not in os.environ and not all(
        _is_writable(root / "matplotlib") for root in (cache, config)
    ):
        os.environ["MPLCONFIGDIR"] = str(get_cache_directory() / "matplotlib")
    candidates = (os.environ.get("NUMBA_CACHE_DIR"), cache / "numba", Path(__file__).parent / "__pycache__")
    if not any(_is_writable(Path(candidate)) for candidate in candidates if candidate):
        os.environ["NUMBA_CACHE_DIR"] = str(get_cache_directory() / "numba")
        if "numba" in sys.modules:
            sys.modules["numba"].core.config.reload_config()


def _get_xdg_directory(variable: str, default_name: str) -> Path:
    return Path(os.environ.get(variable) or os.path.expanduser(f"~/{default_name}"))  # noqa: PTH111 (Path's may raise)


def _is_writable(directory: Path) -> bool:
    try:
        nearest_existing = next(path for path in (directory, *directory.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest_existing).close()
    except OSError:
        return False
    return True
