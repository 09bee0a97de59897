"""Summary metrics with 95 % confidence intervals, computed from episode records."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.evaluation.failures import count_failure_reasons

Z_95 = 1.959964
BOOTSTRAP_SAMPLE_COUNT = 10_000
CALIBRATION_BIN_COUNT = 10

Record = Mapping[str, Any]


def compute_wilson_interval(successes: int, trials: int) -> tuple[float, float] | None:
    """Return the Wilson score interval of `successes / trials`, or None if `trials` is 0."""
    if not trials:
        return None
    center = successes + Z_95**2 / 2
    half_width = Z_95 * math.sqrt(successes * (trials - successes) / trials + Z_95**2 / 4)
    denominator = trials + Z_95**2
    return max((center - half_width) / denominator, 0.0), min((center + half_width) / denominator, 1.0)


def compute_bootstrap_interval(values: ArrayLike) -> tuple[float, float] | None:
    """Return the percentile bootstrap interval of the mean of `values`, shape (N,), or None if N < 2.

    The interval is seeded, independent of the order of `values`, and within their range.
    """
    levels, counts = np.unique(np.asarray(values, dtype=float), return_counts=True)
    if (size := int(counts.sum())) < 2:
        return None
    means = np.random.default_rng(0).multinomial(size, counts / size, BOOTSTRAP_SAMPLE_COUNT) @ levels / size
    low, high = np.quantile(means, (0.025, 0.975)).clip(levels[0], levels[-1])
    return float(low), float(high)


def compute_calibration_error(actions: Sequence[Record]) -> float | None:
    """Return the expected calibration error of the grasps among `actions`, or None if none has a value."""
    grasps = [
        action for action in actions if action["primitive"] == "grasp" and action.get("value") is not None
    ]
    if not grasps:
        return None
    values, outcomes = np.array([(grasp["value"], grasp["grasped"]) for grasp in grasps]).T
    bins = np.minimum(values * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)
    return float(np.abs(np.bincount(bins, values - outcomes)).sum() / len(grasps))


def summarise(records: Sequence[Record]) -> dict[str, Any]:
    """Return the metrics of `records`, which have the format of `episodes` in results.json.

    Rates are in [0, 1]. A failed episode counts as its action limit. A metric that does not apply is None.
    """
    actions = [action for record in records for action in record["actions"]]
    grasps = [action["grasped"] for action in actions if action["primitive"] == "grasp"]
    removals = [len(action["taken"]) > 0 for action in actions if action["primitive"] == "remove"]
    fixture_stops = [bool(action.get("fault") and action.get("hit_fixture")) for action in actions]
    first_action_successes = [record["success"] and len(record["actions"]) == 1 for record in records]
    action_counts = [record["counted_actions"] for record in records]
    verdicts = [record["spec"] for record in records if record.get("spec")]
    robustness = [verdict["robustness"] for verdict in verdicts if verdict["robustness"] is not None]
    cleared = [record for record in records if record["success"] and record.get("objects")]
    return {
        "episodes": len(records),
        **_compute_rate("success", [record["success"] for record in records]),
        **_compute_rate("first_action_success", first_action_successes),
        "mean_actions": statistics.fmean(action_counts),
        "mean_actions_interval": compute_bootstrap_interval(action_counts),
        "grasps": len(grasps),
        **_compute_rate("grasp_success", grasps, default=0.0),
        "grasp_calibration_error": compute_calibration_error(actions),
        "removals": len(removals),
        **_compute_rate("removal_success", removals),
        **_compute_rate("fixture_stop", fixture_stops),
        "action_efficiency": _compute_mean(
            [record["objects"] / len(record["actions"]) for record in cleared]
        ),
        **_compute_rate("spec_satisfaction", [verdict["satisfied"] for verdict in verdicts]),
        "mean_robustness": _compute_mean(robustness),
        "failure_reasons": count_failure_reasons(records),
        "obstacles_hit": _count_names([action for action in actions if action.get("fault")], "hit_names"),
        "wrong_objects_taken": _count_names(
            [action for action in actions if action["primitive"] == "grasp" and not action["grasped"]],
            "taken_names",
        ),
    }


def summarize_by_object(records: Sequence[Record]) -> dict[str, dict[str, Any]]:
    """Return the result of `summarise` for each target name in `records`."""
    names = sorted({record["object"] for record in records if record.get("object")})
    return {name: summarise([record for record in records if record.get("object") == name]) for name in names}


def _compute_rate(name: str, trials: Sequence[bool], default: float | None = None) -> dict[str, Any]:
    """Return the entries `{name}_rate`, which is `default` without trials, and `{name}_interval`."""
    rate = sum(trials) / len(trials) if trials else default
    return {f"{name}_rate": rate, f"{name}_interval": compute_wilson_interval(sum(trials), len(trials))}


def _compute_mean(values: Sequence[float]) -> float | None:
    return statistics.fmean(values) if values else None


def _count_names(actions: Sequence[Record], key: str) -> dict[str, int]:
    """Return the number of occurrences of each name in `action[key]`, in descending order."""
    return dict(Counter(name for action in actions for name in action.get(key, ())).most_common())
