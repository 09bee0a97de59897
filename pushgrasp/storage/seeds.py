"""A multi-seed directory: one training run for each seed, which together are one method."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pushgrasp.core.errors import InputError
from pushgrasp.storage.atomic import write_json
from pushgrasp.storage.checkpoint import has_final_weights
from pushgrasp.storage.records import parse_record
from pushgrasp.storage.run import SETTINGS_FILE, read_settings
from pushgrasp.storage.weights import SEEDS_FILE

FORMAT_VERSION = 1
MAX_SEED_COUNT = 32


@dataclass(frozen=True)
class _SeedsSchema:
    version: int
    seeds: list[int]


@dataclass(frozen=True)
class _BudgetSchema:
    minutes: float | None = None
    steps: int | None = None


def get_seed_directory(directory: Path, seed: int) -> Path:
    """Return the subdirectory of `directory` that holds the run, or the evaluation, of `seed`."""
    return directory / f"seed-{seed}"


def check_seeds(seeds: Sequence[int], source: str) -> None:
    """Raise `InputError`, naming `source`, unless `seeds` are 1 to `MAX_SEED_COUNT` distinct values."""
    if not 1 <= len(seeds) <= MAX_SEED_COUNT:
        raise InputError(f"{source} must have 1 to {MAX_SEED_COUNT} seeds, got {len(seeds):,}")
    if len(set(seeds)) < len(seeds):
        raise InputError(f"{source} must have distinct seeds, got {list(seeds)}")


def write_seeds(directory: Path, seeds: Sequence[int]) -> None:
    """Mark `directory` as holding one run for each of `seeds`."""
    write_json(directory / SEEDS_FILE, {"version": FORMAT_VERSION, "seeds": list(seeds)})


def read_seeds(directory: Path) -> list[int]:
    """Return the seeds that `write_seeds` stored, or an empty list for any other directory."""
    if not (path := directory / SEEDS_FILE).is_file():
        return []
    try:
        record = parse_record(_SeedsSchema, json.loads(path.read_bytes()), path)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    if record.version > FORMAT_VERSION:
        raise InputError(f"{path} comes from a newer pushgrasp (format version {record.version}): upgrade")
    check_seeds(record.seeds, str(path))
    return record.seeds


def is_run_finished(directory: Path) -> bool:
    """Return whether the weights of the run in `directory` were trained for its whole budget."""
    budget = parse_record(_BudgetSchema, read_settings(directory).get("chosen"), directory / SETTINGS_FILE)
    return has_final_weights(directory, budget.minutes, budget.steps)
