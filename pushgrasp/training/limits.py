"""The valid ranges of a training run's numbers, checked before anything is allocated."""

import os
from collections.abc import Mapping
from typing import Any

from pushgrasp.core.errors import InputError
from pushgrasp.core.parallel.workers import MAX_WORKER_COUNT

MAX_SEED = 2**63 - 1
MAX_LIST_LENGTH = 64
MAX_BATCH_PIXELS = 2**25
"""The batch size times the pixels of one network input."""
REPLAY_BYTES_PER_PIXEL = 6

OPTION_RANGES: dict[str, tuple[float, float]] = {
    "seed": (0, MAX_SEED),
    "workers": (1, MAX_WORKER_COUNT),
    "horizons": (1, 64),
    "steps": (1, 10**12),
    "episodes": (1, 10_000_000),
}
"""The inclusive range of each of these options of `train`, `train-segmenter` and `collect`."""

TABLE_RANGES: dict[str, tuple[float, float]] = {
    "agent": (0, 4096),
    "agent.geometry": (-0.5, 0.5),
    "agent.geometry.tilt": (0, 45),
    "agent.heuristics": (0, 1000),
    "agent.heuristics.foresight.batch_size": (1, 1000),
    "schedule": (0, 1000),
    "schedule.batch_size": (2, 4096),
    "schedule.replay_capacity": (1, 10_000_000),
    "schedule.actions_per_round": (1, 10_000),
    "schedule.episode_length": (1, 100),
    "schedule.epsilon": (0, 1),
    "schedule.validation_episodes": (1, 10_000),
    "schedule.warmup_actions": (0, 1_000_000_000),
    "exploration": (0, 64),
    "rewards": (0, 100),
    "scenes": (0, 1_000_000),
    "randomisation": (0, 1),
    "paper": (0, 1),
    "paper.selector_start": (0, 1_000_000_000),
}
"""The inclusive range of every number under a dotted path of the config tables. The longest path applies."""


def check_ranges(values: Mapping[str, Any], ranges: Mapping[str, tuple[float, float]]) -> None:
    """Raise `InputError` if a number in the nested `values` is outside `ranges`, or a list is too long."""

    def check_value(path: str, value: Any, bounds: tuple[float, float] | None) -> None:
        bounds = ranges.get(path, bounds)
        if isinstance(value, Mapping):
            for key, item in value.items():
                check_value(f"{path}.{key}", item, bounds)
        elif bounds is None:
            return
        elif isinstance(value, list | tuple):
            if len(value) > MAX_LIST_LENGTH:
                raise InputError(f"{path} may have at most {MAX_LIST_LENGTH} items, got {len(value):,}")
            for item in value:
                check_value(path, item, bounds)
        elif isinstance(value, int | float) and not bounds[0] <= value <= bounds[1]:
            raise InputError(f"{path} must be in [{bounds[0]:,}, {bounds[1]:,}], got {value}")

    for name, value in values.items():
        check_value(name, value, None)


def check_memory(batch_size: int, replay_capacity: int, crop_size: int, input_size: int) -> None:
    """Raise `InputError` if a batch or a replay buffer of square crops is too large.

    `crop_size` is the side of a stored crop, and `input_size` the side of the network's input, in pixels.
    """
    if batch_size * input_size**2 > MAX_BATCH_PIXELS:
        raise InputError(
            f"a batch may have at most {MAX_BATCH_PIXELS:,} pixels, got {batch_size} inputs of "
            f"{input_size}×{input_size}: reduce the batch size or the crop size"
        )
    replay_bytes = replay_capacity * crop_size**2 * REPLAY_BYTES_PER_PIXEL
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if replay_bytes > memory_bytes:
        raise InputError(
            f"a replay buffer of {replay_capacity:,} crops of {crop_size}×{crop_size} pixels needs "
            f"{replay_bytes / 1e9:.1f} GB, and the limit is the {memory_bytes / 1e9:.1f} GB of memory"
        )
