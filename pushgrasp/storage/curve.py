"""A run's training curve: a CSV file with the outcomes of each round's episodes and greedy grasps."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pushgrasp.core.errors import InputError
from pushgrasp.storage.atomic import write_atomically

CURVE_FILE = "curve.csv"
MAX_CURVE_BYTES = 100_000_000
_MAX_COUNT = 10**12


class CurveRow(NamedTuple):
    """The counts of one round. They are not ratios, so that rounds can be summed over any window."""

    steps: int
    """The number of simulated actions since the start of the run, at the end of the round."""
    episodes: int
    """The number of episodes that ended in the round."""
    episode_successes: int
    episode_actions: int
    """The total length of those episodes. A failed one counts as the limit."""
    grasps: int
    """The number of greedy grasps of the target."""
    grasp_successes: int


def write_curve(directory: Path, rows: Iterable[CurveRow]) -> None:
    """Replace the curve file in the run `directory` with `rows`."""
    lines = (",".join(map(str, row)) + "\n" for row in (CurveRow._fields, *rows))
    write_atomically(directory / CURVE_FILE, "".join(lines))


def read_curve(directory: Path) -> list[CurveRow]:
    """Return the rows of the curve file in the run `directory`, or an empty list if it has no such file."""
    path = directory / CURVE_FILE
    if not path.is_file():
        return []
    if path.stat().st_size > MAX_CURVE_BYTES:
        raise InputError(f"{path} exceeds the limit of {MAX_CURVE_BYTES // 10**6} MB")
    rows: list[CurveRow] = []
    reader = csv.reader(path.read_text("utf-8-sig", errors="replace").splitlines())
    try:
        if tuple(next(reader, ())) != CurveRow._fields:
            raise ValueError(f"expected the header {','.join(CurveRow._fields)}")
        for values in filter(None, reader):
            rows.append(_parse_row(values, rows[-1].steps if rows else 0))
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Restore or delete the file") from None
    return rows


def _parse_row(values: list[str], previous_steps: int) -> CurveRow:
    if len(values) != len(CurveRow._fields):
        raise ValueError(f"expected {len(CurveRow._fields)} values, got {len(values)}")
    row = CurveRow(*map(int, values))
    if row.steps <= previous_steps:
        raise ValueError(f"steps must exceed {previous_steps}, got {row.steps}")
    if min(row) < 0 or max(row) > _MAX_COUNT:
        raise ValueError(f"counts must be in [0, {_MAX_COUNT:,}], got {','.join(values)}")
    if row.episode_successes > row.episodes or row.grasp_successes > row.grasps:
        raise ValueError(f"successes must not exceed episodes or grasps, got {','.join(values)}")
    return row
