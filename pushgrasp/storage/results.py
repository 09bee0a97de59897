"""Writing of a command's result without overwriting or deleting any file.

A result is written to a hidden staging directory and then moved to the output directory. An earlier result
with conflicting file names moves as a whole to `earlier-N/`. Any other conflicting file, including an edited
result, belongs to the user and causes an error. A ledger of checksums distinguishes the two cases.
"""

import glob
import itertools
import json
import logging
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from pushgrasp.core.errors import InputError
from pushgrasp.core.interrupts import defer_signals
from pushgrasp.storage.atomic import compute_checksum, write_atomically, write_json

FORMAT_VERSION = 1
_METADATA_DIRECTORY, _LEDGER_FILE = ".pushgrasp", ".pushgrasp/ledger.json"
_LOCK_TIMEOUT = 30.0
"""Seconds to wait for another process that is moving a result to the same directory."""
_LEGACY_RESULTS = (
    (
        "index.html",
        b" pushgrasp</title>",
        ("results.json", "animation.gif", "episode-*.png", "episodes/episode-*"),
    ),
    ("action.json", b'"primitive"', ("overlay.png",)),
)
"""The results of version 0.1, which wrote no ledger: a main file, a marker in it, and related patterns."""

Checksums = dict[str, str]
"""The SHA-256 of each file of one result, by its path relative to the output directory."""


def check_output_conflicts(directory: str | Path, *patterns: str) -> None:
    """Raise `InputError` if a user's file in `directory` matches one of the glob `patterns`.

    Call it before a long computation, with the names of the files that the computation will write.
    """
    directory = Path(directory)
    if files := [path for path in (directory, *directory.parents) if path.exists() and not path.is_dir()]:
        raise InputError(f"{files[0]} is a file, but a directory is required: choose another --out")
    ledger = _read_ledger(directory)
    result_directories = {parent for result in ledger for name in result for parent in Path(name).parents}
    names = [name for name in _find_matches(directory, patterns) if Path(name) not in result_directories]
    _check_conflicts(directory, names, ledger)


@contextmanager
def stage_result(directory: str | Path, *patterns: str) -> Iterator[Path]:
    """Yield an empty staging directory, whose files move to `directory` on exit, also after an exception.

    `patterns` are checked for conflicts on entry. If nothing is written, `directory` is unchanged.
    """
    directory = Path(directory)
    check_output_conflicts(directory, *patterns)
    metadata_directory = directory / _METADATA_DIRECTORY
    created = [path for path in (metadata_directory, *metadata_directory.parents) if not path.exists()]
    metadata_directory.mkdir(parents=True, exist_ok=True)
    staging_directory = Path(tempfile.mkdtemp(prefix="unfinished-", dir=metadata_directory))
    try:
        yield staging_directory
    finally:
        with defer_signals():
            if result := _compute_checksums(staging_directory, ["**/*"]):
                with filelock.FileLock(metadata_directory / "lock", timeout=_LOCK_TIMEOUT):
                    _commit_result(staging_directory, directory, result)
            shutil.rmtree(staging_directory)
            _remove_empty_directories(created)


def write_result(directory: str | Path, files: Mapping[str, bytes | str]) -> None:
    """Write `files`, a mapping from relative path to content, to `directory` as one result. Text is UTF-8."""
    with stage_result(directory, *map(glob.escape, files)) as staging_directory, defer_signals():
        for name, content in files.items():
            write_atomically(staging_directory / name, content)


def _commit_result(staging_directory: Path, directory: Path, result: Checksums) -> None:
    """Archive the conflicting results in `directory`, and move the files of `result` there."""
    ledger = _read_ledger(directory)
    try:
        _check_conflicts(directory, result, ledger)
    except InputError as error:
        fallback_directory = staging_directory.rename(_find_unused_path(directory, "new"))
        raise InputError(f"{error}. The new result is in {fallback_directory}") from None
    conflicting = [entry for entry in ledger if entry.keys() & result.keys()]
    # The ledger lists both results during the move, so that every file is still recognized after a crash.
    _write_ledger(directory, [*ledger, result])
    if names := {name for entry in conflicting for name in entry if _is_in_ledger(directory, name, [entry])}:
        archive_directory = _find_unused_path(directory, "earlier")
        _move_files(names, directory, archive_directory)
        parents = {directory / parent for name in names for parent in Path(name).parents[:-1]}
        _remove_empty_directories(sorted(parents, reverse=True))
        logging.getLogger("pushgrasp").warning("The earlier result is now in %s", archive_directory)
    _move_files(result, staging_directory, directory)
    _write_ledger(directory, [*(entry for entry in ledger if entry not in conflicting), result])


def _check_conflicts(directory: Path, names: Iterable[str], ledger: list[Checksums]) -> None:
    """Raise `InputError` if writing one of `names` would replace a file that is not in `ledger`."""
    for name in names:
        path = directory / name
        is_user_file = (path.exists() or path.is_symlink()) and not _is_in_ledger(directory, name, ledger)
        if is_user_file or path.parent.is_file():
            raise InputError(
                f"{path if is_user_file else path.parent} is in the way, and is not an unmodified pushgrasp "
                "result: move it, or choose another --out"
            )


def _is_in_ledger(directory: Path, name: str, ledger: list[Checksums]) -> bool:
    path, checksums = directory / name, [result[name] for result in ledger if name in result]
    is_regular = (
        path.is_file() and not path.is_symlink() and path.resolve().is_relative_to(directory.resolve())
    )
    return bool(checksums) and is_regular and compute_checksum(path) in checksums


def _read_ledger(directory: Path) -> list[Checksums]:
    path = directory / _LEDGER_FILE
    if not path.exists():
        return [
            _compute_checksums(directory, (main_file, *patterns))
            for main_file, marker, patterns in _LEGACY_RESULTS
            if (directory / main_file).is_file() and marker in (directory / main_file).read_bytes()
        ]
    with suppress(KeyError, TypeError, ValueError):
        content = json.loads(path.read_bytes())
        if content["version"] <= FORMAT_VERSION:
            return [dict(result) for result in content["results"]]
    raise InputError(f"{path} is damaged, or was written by a newer pushgrasp: choose another --out")


def _write_ledger(directory: Path, ledger: list[Checksums]) -> None:
    write_json(directory / _LEDGER_FILE, {"version": FORMAT_VERSION, "results": ledger})


def _compute_checksums(directory: Path, patterns: Iterable[str]) -> Checksums:
    names = _find_matches(directory, patterns)
    return {name: compute_checksum(directory / name) for name in names if (directory / name).is_file()}


def _find_matches(directory: Path, patterns: Iterable[str]) -> list[str]:
    # Unlike Path.glob, glob.glob also finds broken symbolic links.
    options: Any = {"root_dir": directory, "recursive": True, "include_hidden": True}
    names = {name for pattern in patterns for name in glob.glob(pattern, **options)}  # noqa: PTH207
    return sorted(Path(name).as_posix() for name in names)


def _find_unused_path(directory: Path, stem: str) -> Path:
    return next(
        path for number in itertools.count(1) if not (path := directory / f"{stem}-{number}").exists()
    )


def _move_files(names: Iterable[str], source: Path, destination: Path) -> None:
    for name in names:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).rename(destination / name)


def _remove_empty_directories(directories: Iterable[Path]) -> None:
    for directory in directories:
        with suppress(OSError):
            directory.rmdir()
