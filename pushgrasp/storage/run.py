"""The directory of one training or collection run: its lock and its settings file."""

import json
import subprocess
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock

from pushgrasp.core.errors import InputError
from pushgrasp.storage.atomic import write_json
from pushgrasp.storage.migrations import FORMAT_VERSION, migrate_record
from pushgrasp.storage.weights import SEEDS_FILE

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


SETTINGS_FILE = "settings.json"
_LOCK_FILE = ".lock"


@contextmanager
def lock_run_directory(directory: Path, resume: bool) -> Iterator[None]:
    """Lock `directory` against other runs. Without `resume` it must be new or empty."""
    if resume and not any((directory / name).is_file() for name in (SETTINGS_FILE, SEEDS_FILE)):
        raise InputError(f"{directory} holds no run to resume")
    if not resume and any(directory.glob("[!.]*")):
        raise InputError(
            f"{directory} is not empty: add --resume to continue its run, or choose another --out"
        )
    directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(directory / _LOCK_FILE)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"another run is using {directory}") from None
    try:
        for partial_path in directory.rglob(".*.partial"):
            partial_path.unlink()
        yield
    finally:
        lock.release()


def write_settings(directory: Path, settings: Mapping[str, Any]) -> None:
    """Write `settings` into `directory`, with the version of the code."""
    header = {"version": FORMAT_VERSION, "pushgrasp": version("pushgrasp"), "git": _describe_git_commit()}
    write_json(directory / SETTINGS_FILE, {**header, "settings": settings})


def read_settings(location: Path) -> dict[str, Any]:
    """Return what `write_settings` wrote, with the current keys. `location` is the directory or the file."""
    path = location if location.is_file() else location / SETTINGS_FILE
    try:
        record = json.loads(path.read_bytes())
        if record["version"] <= FORMAT_VERSION:
            return migrate_record("settings", dict(record["settings"]), record["version"])
    except FileNotFoundError:
        raise InputError(f"{location} holds no run to resume") from None
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or was not written by pushgrasp") from error
    raise InputError(f"{path} comes from a newer pushgrasp (format version {record['version']}): upgrade")


def check_unchanged(
    stored: DataclassInstance, explicit_values: Mapping[str, Any], changeable_names: Collection[str] = ()
) -> None:
    """Raise `InputError` if a resumed run is given a value that differs from its `stored` settings."""
    for name, value in explicit_values.items():
        if name not in changeable_names and value != (stored_value := getattr(stored, name)):
            label = getattr(stored_value, "name", stored_value)
            raise InputError(f"--{name.replace('_', '-')} cannot change on --resume: the run has {label!r}")


def _describe_git_commit() -> str | None:
    checkout = Path(__file__).parents[2]
    if not (checkout / ".git").exists():
        return None
    try:
        command = ["git", "describe", "--always", "--dirty"]
        return subprocess.run(command, cwd=checkout, capture_output=True, text=True, timeout=5).stdout.strip()
    except OSError, subprocess.TimeoutExpired:
        return None
