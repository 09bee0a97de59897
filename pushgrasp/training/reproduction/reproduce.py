"""Run the unfinished jobs of a reproduction, and write its report."""

import json
import sys
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from pushgrasp.core.defaults import get_explicit_values
from pushgrasp.core.errors import InputError
from pushgrasp.core.parallel.workers import Workers
from pushgrasp.evaluation.runner import MAX_ROUNDS
from pushgrasp.networks.device import find_device
from pushgrasp.storage.records import parse_record
from pushgrasp.storage.run import (
    SETTINGS_FILE,
    check_unchanged,
    lock_run_directory,
    read_settings,
    write_settings,
)
from pushgrasp.storage.seeds import check_seeds
from pushgrasp.training.limits import OPTION_RANGES, check_ranges
from pushgrasp.training.reproduction.jobs import Job, run_job
from pushgrasp.training.reproduction.protocol import build_test_cases
from pushgrasp.training.reproduction.published import METHODS
from pushgrasp.training.reproduction.report import write_report
from pushgrasp.training.reproduction.settings import RESUME_OVERRIDES, ReproductionSettings

TIMEOUT_PER_ACTION = 30.0
"""Seconds. A job that takes longer than this for each action that it may simulate is assumed to hang."""
_SETTINGS_KEY = "reproduction"


def reproduce(output_directory: Path, settings: ReproductionSettings) -> list[dict[str, Any]]:
    """Train and test the paper's methods in `output_directory`, or resume that. Return the tables' rows."""
    is_started = (output_directory / SETTINGS_FILE).is_file()
    settings = _resolve_settings(settings, output_directory if is_started else None)
    cases = build_test_cases(settings.scenes)
    if not is_started and any(output_directory.glob("[!.]*")):
        raise InputError(f"{output_directory} is not empty, and holds no reproduction: choose another --out")
    jobs = [
        Job(output_directory.resolve(), settings, method, seed)
        for method in METHODS
        if method in settings.methods
        for seed in settings.seeds
    ]
    with lock_run_directory(output_directory, is_started):
        record = json.loads(json.dumps(asdict(settings), default=str))
        write_settings(output_directory, {_SETTINGS_KEY: record})
        # The longest jobs start first, so that the workers finish together.
        pending = [job for job in reversed(jobs) if not job.results_path.exists()]
        print(f"{len(pending)} of {len(jobs)} runs remain; logs in {output_directory}/runs", file=sys.stderr)
        max_action_count = settings.steps + settings.rounds * sum(case.limits.total for case in cases)
        with Workers(settings.workers, timeout=TIMEOUT_PER_ACTION * max_action_count) as workers:
            for count, (index, _) in enumerate(workers.submit_jobs(run_job, pending), 1):
                name, seed = METHODS[pending[index].method].name, pending[index].seed
                print(f"Finished {name}, seed {seed} ({count} of {len(pending)})", file=sys.stderr)
        return write_report(output_directory, settings, jobs)


def _resolve_settings(settings: ReproductionSettings, stored_directory: Path | None) -> ReproductionSettings:
    """Return the validated `settings`, with the values in `stored_directory` for those not passed."""
    overrides = get_explicit_values(settings, [field.name for field in fields(ReproductionSettings)])
    if settings.scenes is not None:
        overrides["scenes"] = settings.scenes.resolve()
    stored = ReproductionSettings()
    if stored_directory is not None:
        if (record := read_settings(stored_directory).get(_SETTINGS_KEY)) is None:
            raise InputError(f"{stored_directory} holds a training run: choose another --out")
        stored = parse_record(ReproductionSettings, record, stored_directory / SETTINGS_FILE)
        check_unchanged(stored, overrides, RESUME_OVERRIDES)
    settings = replace(stored, **overrides)
    check_seeds(settings.seeds, "--seeds")
    check_ranges(vars(settings), OPTION_RANGES | {"seeds": (0, 10**9), "rounds": (1, MAX_ROUNDS)})
    find_device(settings.device)
    if not settings.methods:
        raise InputError(f"--methods needs at least one of {', '.join(METHODS)}")
    return settings
