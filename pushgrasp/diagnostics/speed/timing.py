"""The record of one timing, and functions that measure wall-clock time."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Timing:
    """The duration of one feature at one input size, in milliseconds."""

    feature: str
    interface: Literal["command", "Python", "Gymnasium"]
    size: str
    ms: float


def measure_ms(function: Callable[[], object]) -> float:
    """Return the duration of one call of `function`, in milliseconds."""
    start_time = time.perf_counter()
    function()
    return 1000 * (time.perf_counter() - start_time)


def measure_median_ms(function: Callable[[], object], call_count: int = 9) -> float:
    """Return the median duration of `call_count` calls, after a warm-up call that compiles and caches."""
    function()
    return statistics.median(measure_ms(function) for _ in range(call_count))
