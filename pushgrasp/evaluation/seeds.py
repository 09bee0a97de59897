"""Evaluation of the runs of `train --seeds` as one method."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pushgrasp.core.errors import InputError
from pushgrasp.evaluation.comparison import statistics
from pushgrasp.evaluation.report import FORMAT_VERSION, RESULTS_FILE, SEED_RESULTS_KEY
from pushgrasp.evaluation.settings import Evaluation
from pushgrasp.storage.atomic import compute_checksum
from pushgrasp.storage.results import check_output_conflicts, write_result
from pushgrasp.storage.seeds import get_seed_directory, is_run_finished, read_seeds

Results = dict[str, Any]


def evaluate_seeds(
    settings: Evaluation,
    option: str,
    output_directory: Path | None,
    evaluate_policy: Callable[[Evaluation, Path | None], Results],
) -> Results:
    """Evaluate each run on the same episodes, and return the content of the method's results.json.

    Args:
        settings: The options of every evaluation.
        option: The field of `settings` that names the multi-seed directory.
        output_directory: The directory for that results.json, and for one subdirectory per seed.
        evaluate_policy: Evaluates one policy into a directory, and returns its results.
    """
    directory = Path(getattr(settings, option))
    seeds = read_seeds(directory)
    if unfinished := [seed for seed in seeds if not is_run_finished(get_seed_directory(directory, seed))]:
        raise InputError(
            f"the seeds {unfinished} of {directory} have not finished training: continue them with "
            f"train --resume, or give one run, such as --{option} {get_seed_directory(directory, seeds[0])}"
        )
    if output_directory is not None:
        check_output_conflicts(output_directory, RESULTS_FILE)
    evaluations, entries = [], []
    for seed in seeds:
        run = get_seed_directory(directory, seed)
        values: dict[str, Any] = {option: run if option == "checkpoint" else str(run)}
        seed_output = output_directory and get_seed_directory(output_directory, seed)
        evaluations.append(evaluate_policy(replace(settings, **values), seed_output))
        checksum = seed_output and compute_checksum(seed_output / RESULTS_FILE)
        entries.append({"seed": seed, "sha256": checksum, "suites": evaluations[-1]["suites"]})
    first = evaluations[0]
    results = {
        "version": FORMAT_VERSION,
        "complete": True,
        "settings": first["settings"] | {option: str(directory)},
        "cell": first["cell"],
        "suites": {suite: _pool_suite(suite, evaluations) for suite in first["suites"]},
        SEED_RESULTS_KEY: entries,
    }
    if output_directory is not None:
        write_result(output_directory, {RESULTS_FILE: json.dumps(results, indent=1, allow_nan=False) + "\n"})
    return results


def _pool_suite(suite: str, evaluations: Sequence[Results]) -> dict[str, Any]:
    """Return the method's success and actions in `suite`, with the intervals that `compare` gives."""
    records = [
        [record for record in results["episodes"] if record["suite"] == suite] for results in evaluations
    ]
    successes, actions = (
        np.array([[record[key] for record in policy_records] for policy_records in records], dtype=float)
        for key in ("success", "counted_actions")
    )
    success_rate, mean_actions = statistics.estimate_rate(successes), statistics.estimate_mean(actions)
    return {
        "policies": len(evaluations),
        "episodes": len(records[0]),
        "success_rate": success_rate.value,
        "success_interval": success_rate.interval,
        "mean_actions": mean_actions.value,
        "mean_actions_interval": mean_actions.interval,
        "masks": evaluations[0]["suites"][suite]["masks"],
    }
