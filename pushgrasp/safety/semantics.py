"""Robustness of a formula over a trace, for one episode or for N candidates at once.

A formula is satisfied exactly when its robustness is at least 0. On a finished trace of zero-width
intervals, the robustness equals RTAMT's.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from pushgrasp.safety.formula import Arithmetic, Comparison, Formula, Junction, Term, Window

type Values = Any
"""A number, or an array with one entry for each candidate along its last axis."""
type Interval = tuple[Values, Values]
"""(minimum, maximum)."""

STRICT_EPSILON = 1e-300
"""Subtracted from a strict comparison, so that a tie fails while no other value changes."""


class Sample:
    """The signals of one step, each as the interval of its possible values.

    A signal that varies along the path is (segments, N); any other is (N,) or a number. A signal that the
    step lacks, such as the path of a wait, is omitted.
    """

    def __init__(self, signals: Mapping[str, Interval]) -> None:
        self.signals = signals
        self._min_robustness_cache: dict[Formula, Values] = {}

    def compute_min_robustness(self, formula: Comparison | Junction, default: float) -> Values:
        """Return the minimum robustness of the non-temporal `formula` along the path.

        A comparison that reads an omitted signal has the robustness `default`.
        """
        if formula not in self._min_robustness_cache:
            values = self._compute_path_robustness(formula, default)
            self._min_robustness_cache[formula] = values.min(axis=0) if np.ndim(values) == 2 else values
        return self._min_robustness_cache[formula]

    def _compute_path_robustness(self, formula: Formula, default: float) -> Values:
        if not isinstance(formula, Comparison):
            parts = (self._compute_path_robustness(part, default) for part in formula.parts)
            return reduce(np.minimum if formula.is_universal else np.maximum, parts)
        if not formula.signals <= self.signals.keys():
            return default
        lower_bound = self._compute_bound(formula.slack, upper=False)
        return lower_bound - STRICT_EPSILON if formula.strict else lower_bound

    def _compute_bound(self, term: Term, upper: bool) -> Values:
        """Return the `upper` or the lower bound of `term`, by interval arithmetic."""
        if not isinstance(term, Arithmetic):
            return self.signals[term][upper] if isinstance(term, str) else term
        left, right = term.operands[0], term.operands[-1]
        if term.operation == "add":
            return self._compute_bound(left, upper) + self._compute_bound(right, upper)
        if term.operation == "subtract":
            return self._compute_bound(left, upper) - self._compute_bound(right, not upper)
        return self._compute_interval(term)[upper]

    def _compute_interval(self, term: Term) -> Interval:
        if not isinstance(term, Arithmetic):
            return self.signals[term] if isinstance(term, str) else (term, term)
        (low, high), *others = map(self._compute_interval, term.operands)
        match term.operation, others:
            case "add", [(other_low, other_high)]:
                return low + other_low, high + other_high
            case "subtract", [(other_low, other_high)]:
                return low - other_high, high - other_low
            case "multiply", [other]:
                products = [bound * other_bound for bound in (low, high) for other_bound in other]
                return reduce(np.minimum, products), reduce(np.maximum, products)
            case "sqrt", _:
                return np.sqrt(np.maximum(low, 0.0)), np.sqrt(np.maximum(high, 0.0))
            case "pow", [(power, _)]:
                low, high = (low, high) if power % 2 else _compute_abs_interval(low, high)
                return np.asarray(low) ** power, np.asarray(high) ** power
            case _:
                return _compute_abs_interval(low, high)


def _compute_abs_interval(low: Values, high: Values) -> Interval:
    return np.maximum(np.maximum(low, -high), 0.0), np.maximum(-low, high)


def compute_robustness(
    formula: Formula, trace: Sequence[Sample], finished: bool | np.ndarray = True
) -> Values:
    """Return the robustness of `formula` on `trace`, which is negative for a violation.

    Past the end of a `finished` trace, `always` holds and `eventually` does not. For an unfinished trace, the
    result is an upper bound over all continuations, so a negative value means that every one violates it.
    """
    return _TraceEvaluator(trace, finished).evaluate(formula, 0, math.inf)


class _TraceEvaluator:
    def __init__(self, trace: Sequence[Sample], finished: bool | np.ndarray) -> None:
        self._trace = trace
        self._finished = finished
        self._cache: dict[tuple[Formula, int], Values] = {}

    def evaluate(self, formula: Formula, step: int, default: float) -> Values:
        """Return the robustness at `step`. `default` is that of a comparison whose signal is omitted."""
        if (formula, step) not in self._cache:
            self._cache[formula, step] = self._evaluate_uncached(formula, step, default)
        return self._cache[formula, step]

    def _evaluate_uncached(self, formula: Formula, step: int, default: float) -> Values:
        if isinstance(formula, Window):
            return self._evaluate_window(formula, step)
        if isinstance(formula, Junction) and formula.temporal:
            parts = (self.evaluate(part, step, default) for part in formula.parts)
            return reduce(np.minimum if formula.is_universal else np.maximum, parts)
        return self._trace[step].compute_min_robustness(formula, default) if self._trace else default

    def _evaluate_window(self, window: Window, step: int) -> Values:
        combine_steps: Callable[..., Values] = np.minimum if window.is_universal else np.maximum
        combine_operands: Callable[..., Values] = np.maximum if window.is_universal else np.minimum
        identity = math.inf if window.is_universal else -math.inf
        *guard, goal = window.parts
        result, guard_robustness = identity, -identity
        for index in range(step, int(min(step + window.last + 1, len(self._trace)))):
            if index >= step + window.first:
                goal_robustness = self.evaluate(goal, index, identity)
                result = combine_steps(
                    result, combine_operands(goal_robustness, guard_robustness) if guard else goal_robustness
                )
            if guard:
                guard_robustness = combine_operands(
                    guard_robustness, self.evaluate(guard[0], index, -identity)
                )
        if not window.is_universal and step + window.last >= len(self._trace):
            return np.where(self._finished, result, np.maximum(result, guard_robustness))
        return result
