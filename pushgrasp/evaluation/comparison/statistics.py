"""Paired tests and 95 % confidence intervals.

The results of a method are a (policy, episode) array, with NaN where a policy did not run an episode. The
episode is the statistical unit: the policies of a method are averaged within each episode.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import stats

from pushgrasp.evaluation.metrics import Z_95, compute_bootstrap_interval, compute_wilson_interval

Interval = tuple[float, float]


class Estimate(NamedTuple):
    """A point estimate and its confidence interval, which is None for a single episode."""

    value: float
    interval: Interval | None


def estimate_rate(results: np.ndarray) -> Estimate:
    """Return the mean of binary `results`, with a Wilson interval widened by the policy variance."""
    means = np.nanmean(results, axis=0)
    return _add_policy_variance(
        float(means.mean()), compute_wilson_interval(means.sum(), len(means)), (0, 1), results
    )


def estimate_rate_difference(results: np.ndarray, baseline: np.ndarray) -> Estimate:
    """Return the paired difference of rates, with a Bonett–Price interval widened as in `estimate_rate`.

    The interval adds one pseudo-episode in favor of each side, so it has a width even if no episode differs.
    """
    differences = compute_paired_differences(results, baseline)
    padded = np.append(differences, (-1, 1))
    half_width = Z_95 * padded.std() / math.sqrt(len(padded))
    interval = (padded.mean() - half_width, padded.mean() + half_width)
    return _add_policy_variance(float(differences.mean()), interval, (-1, 1), results, baseline)


def estimate_mean(results: np.ndarray) -> Estimate:
    """Return the mean of `results`, with a bootstrap interval widened by the variance between policies."""
    means = np.nanmean(results, axis=0)
    bounds = (np.nanmin(results), np.nanmax(results))
    return _add_policy_variance(float(means.mean()), compute_bootstrap_interval(means), bounds, results)


def estimate_mean_difference(results: np.ndarray, baseline: np.ndarray) -> Estimate:
    """Return the mean paired difference from `baseline`, with an interval as in `estimate_mean`."""
    differences = compute_paired_differences(results, baseline)
    bounds = (np.nanmin(results) - np.nanmax(baseline), np.nanmax(results) - np.nanmin(baseline))
    interval = compute_bootstrap_interval(differences)
    return _add_policy_variance(float(differences.mean()), interval, bounds, results, baseline)


def compute_paired_differences(results: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Return the mean of `results` minus the mean of `baseline` in each episode."""
    return np.round(np.nanmean(results, axis=0) - np.nanmean(baseline, axis=0), 12)


def compute_paired_p_value(results: np.ndarray, baseline: np.ndarray) -> float:
    """Return the p-value of the exact two-sided sign-flip test, which is McNemar's for single policies.

    Results are 0 or 1, and every episode of a method has the same number of them.
    """
    scale = math.lcm(*(int(np.isfinite(array[:, 0]).sum()) for array in (results, baseline)))
    differences = np.rint(scale * compute_paired_differences(results, baseline)).astype(int)
    # The null distribution of the sum of the positive differences, convolved one magnitude at a time.
    distribution = np.ones(1)
    for magnitude, count in zip(
        *np.unique(np.abs(differences[differences != 0]), return_counts=True), strict=True
    ):
        convolved = np.zeros(len(distribution) + magnitude * count)
        for positive_count, probability in enumerate(stats.binom.pmf(np.arange(count + 1), count, 0.5)):
            offset = magnitude * positive_count
            convolved[offset : offset + len(distribution)] += probability * distribution
        distribution = convolved
    statistic = min(differences[differences > 0].sum(), -differences[differences < 0].sum())
    return min(2 * float(distribution[: statistic + 1].sum()), 1.0)


def compute_sign_test_p_value(results: np.ndarray, baseline: np.ndarray) -> float:
    """Return the p-value of the exact two-sided sign test on the paired differences."""
    signs = np.sign(compute_paired_differences(results, baseline))
    return compute_paired_p_value(1.0 * (signs[None] > 0), 1.0 * (signs[None] < 0))


def apply_holm_correction(p_values: list[float]) -> list[float]:
    """Return `p_values` adjusted for multiple comparisons by the Holm method."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1)).clip(max=1)
    return list(adjusted[np.argsort(order)].tolist())


def _add_policy_variance(
    value: float, interval: Interval | None, bounds: Interval, *methods: np.ndarray
) -> Estimate:
    """Add the t half-width of each method's policy mean to `interval` in quadrature, within `bounds`."""
    if interval is None:
        return Estimate(value, None)
    squared_half_width = 0.0
    for results in methods:
        means = np.nanmean(results, axis=1)
        if len(means) > 1:
            squared_half_width += (stats.t.ppf(0.975, len(means) - 1) * stats.sem(means)) ** 2
    below, above = (
        math.sqrt(max(distance, 0) ** 2 + squared_half_width)
        for distance in (value - interval[0], interval[1] - value)
    )
    return Estimate(value, (float(max(value - below, bounds[0])), float(min(value + above, bounds[1]))))
