"""Method names: their derivation from paths, and their safe form in a CSV file."""

import csv
import io
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from pushgrasp.core.errors import InputError


def check_names(names: Sequence[str] | None, directory_count: int) -> None:
    """Raise `InputError` unless `names` is empty or has one non-blank name for each directory."""
    if names and (len(names) != directory_count or not all(name.strip() for name in names)):
        raise InputError(
            f"--names requires {directory_count} non-empty names, one per directory, got {list(names)}"
        )


def derive_names(path_groups: Sequence[Sequence[Path]]) -> list[str]:
    """Return a name for each of `path_groups`: the shortest path suffixes that distinguish the groups."""
    groups = [[Path(os.path.normpath(path.absolute())) for path in group] for group in path_groups]
    for length in range(1, max(len(path.parts) for group in groups for path in group) + 1):
        names = [" + ".join(Path(*path.parts[-length:]).as_posix() for path in group) for group in groups]
        if len(set(names)) == len(names):
            return names
    return [f"{group[0].name} ({number})" for number, group in enumerate(groups, 1)]


def format_csv_rows(rows: Sequence[Mapping[str, Any]], name_columns: Collection[str]) -> str:
    """Return `rows` as CSV. A value of `name_columns` that starts like a formula gets an apostrophe."""

    def escape_formula(name: str) -> str:
        return f"'{name}" if name[:1] in "\t\r\n" or name.lstrip()[:1] in "=+-@" else name

    buffer = io.StringIO()
    # Quoting protects a name in spreadsheets that use the semicolon as the delimiter.
    writer = csv.DictWriter(buffer, list(rows[0]), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows({**row, **{name: escape_formula(row[name]) for name in name_columns}} for row in rows)
    return buffer.getvalue()
