import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, bootstrap

import pushgrasp
from pushgrasp.evaluation.formatting import format_failure_rows, format_object_counts, format_summary
from pushgrasp.evaluation.metrics import (
    compute_bootstrap_interval,
    compute_calibration_error,
    compute_wilson_interval,
    summarise,
)
from pushgrasp.evaluation.rollout import Rollout, StepRecord


@given(st.integers(1, 500), st.floats(0, 1))
def test_wilson_interval_matches_scipy(trials, fraction):
    successes = round(fraction * trials)
    expected = binomtest(successes, trials).proportion_ci(method="wilson")
    assert compute_wilson_interval(successes, trials) == pytest.approx(tuple(expected), abs=1e-6)


@given(st.lists(st.integers(1, 15), min_size=2, max_size=30))
def test_bootstrap_interval_contains_mean_and_stays_in_range(values):
    low, high = compute_bootstrap_interval(values)
    assert min(values) <= low <= np.mean(values) <= high <= max(values)
    assert compute_bootstrap_interval(values[::-1]) == (low, high)


def test_bootstrap_interval_matches_scipy():
    values = np.random.default_rng(0).poisson(2, 200)
    expected = bootstrap((values,), np.mean, method="percentile", random_state=0).confidence_interval
    assert compute_bootstrap_interval(values) == pytest.approx(tuple(expected), abs=0.011)


def create_step_record(primitive, **result):
    action = pushgrasp.Action(primitive, (0.5, 0, 0.01), 0.0)
    return StepRecord(None, pushgrasp.Decision(action), 0.0, pushgrasp.Step(action=action, **result))


def test_summary_counts_removals_fixture_stops_and_failure_reasons():
    lift = create_step_record("grasp", grasped=True, taken=(0,), taken_names=("cup",), hit_fixture=True)
    blocked = create_step_record("grasp", fault="blocked", hit_fixture=True, hit_names=("fixture[2]",))
    wrong_grasp = create_step_record("grasp", taken=(2,), taken_names=("mug",))
    removal = create_step_record("remove", taken=(1,), taken_names=("box",))
    failed_removal = create_step_record("remove", fault="blocked", hit_names=("box",))
    rollouts = [
        Rollout(step_records=[lift], outcome="success"),
        Rollout(step_records=[removal, failed_removal, failed_removal, lift], outcome="success"),
        Rollout(step_records=[blocked], outcome="out of actions"),
        Rollout(step_records=[wrong_grasp], outcome="out of actions"),
    ]
    summary = summarise([rollout.to_record(5) for rollout in rollouts])
    names = ("grasp_success", "removal_success", "fixture_stop", "first_action_success")
    assert [summary[f"{name}_rate"] for name in names] == [2 / 4, 1 / 3, 1 / 7, 1 / 4]
    assert format_summary(summary)["removal success"].startswith("33.3 %")
    assert format_failure_rows({"bin": summary}) == [
        {"failure reason": "approach blocked", "bin": "1"},
        {"failure reason": "wrong object taken", "bin": "1"},
    ]
    assert format_object_counts({"bin": summary}) == [
        "Stopped actions hit, in bin: box (2), fixture[2] (1).",
        "Failed grasps took, in bin: mug (1).",
    ]


def test_calibration_error_compares_values_with_outcomes_in_each_bin():
    def create_grasps(value, success_count):
        return [
            {"primitive": "grasp", "value": value, "grasped": index < success_count} for index in range(4)
        ]

    assert compute_calibration_error(create_grasps(0.25, 1) + create_grasps(1.0, 4)) == 0
    assert compute_calibration_error(create_grasps(0.25, 3) + create_grasps(1.0, 2)) == 0.5
    assert compute_calibration_error(create_grasps(None, 2)) is None
