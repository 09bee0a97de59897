import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pushgrasp.evaluation.comparison import statistics


def generate_results(max_policy_count, episode_count):
    row = st.lists(st.sampled_from([0.0, 1.0]), min_size=episode_count, max_size=episode_count)
    return st.lists(row, min_size=1, max_size=max_policy_count).map(np.array)


@given(generate_results(3, 7), generate_results(2, 7))
def test_p_value_matches_enumeration_of_sign_flips(first, second):
    differences = first.mean(axis=0) - second.mean(axis=0)
    sums = np.array(list(itertools.product((-1, 1), repeat=7))) @ differences
    expected = np.mean(np.abs(sums) >= abs(differences.sum()) - 1e-9)
    assert statistics.compute_paired_p_value(first, second) == pytest.approx(expected)


def test_sign_test_matches_scipy():
    results = np.array([[1.0, 1, 2, 1, 3, 9, 4]])
    p_value = statistics.compute_sign_test_p_value(results, np.full((1, 7), 4.0))
    assert p_value == pytest.approx(stats.binomtest(1, 6).pvalue)


@given(generate_results(3, 4), generate_results(2, 4))
def test_intervals_contain_estimate_and_stay_in_range(first, second):
    for (value, (low, high)), minimum, maximum in [
        (statistics.estimate_rate(first), 0, 1),
        (statistics.estimate_rate_difference(first, second), -1, 1),
        (statistics.estimate_mean(5 - 4 * first), 1, 5),
        (statistics.estimate_mean_difference(5 - 4 * first, 5 - 4 * second), -4, 4),
    ]:
        assert minimum <= low <= value <= high <= maximum


def test_difference_interval_has_nominal_coverage_with_varying_seeds():
    rng = np.random.default_rng(0)
    covered_count = 0
    for _ in range(200):
        difficulty = rng.random(200)
        first, second = (1.0 * (difficulty < rng.normal(rate, 0.08, (3, 1))) for rate in (0.7, 0.6))
        low, high = statistics.estimate_rate_difference(first, second).interval
        covered_count += low <= 0.1 <= high
    assert covered_count >= 188
