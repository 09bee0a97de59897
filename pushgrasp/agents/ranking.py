"""The ranking of distinct actions: non-maximum suppression over the pipeline's candidates."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
from scipy.special import expit

from pushgrasp.agents.policy import RankedAction
from pushgrasp.control.reachability import compute_reachable_mask
from pushgrasp.core.action import PUSH, ActionBatch
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import NoActionError
from pushgrasp.core.observation import Observation
from pushgrasp.safety.shield import Shield

MIN_DISTANCE, MIN_ANGLE = 0.02, np.radians(30)
"""Two actions are duplicates if they differ by less than both this many meters and this yaw."""
MIN_RELATIVE_VALUE = 0.5
"""Actions of the selected primitive precede all others while they have this fraction of the best value."""
MAX_REJECTED_COUNT = 100
"""The number of unreachable or forbidden actions after which the ranking ends."""


def rank_distinct_actions(
    actions: ActionBatch, logits: np.ndarray, selected: int, cell: Cell | None
) -> Iterator[RankedAction | None]:
    """Yield distinct `actions`, starting at the index `selected`, and None for each unreachable one.

    `logits` has shape (N,), and is -inf for a forbidden action. The values never increase.
    """
    values = expit(logits.astype(float))
    is_preferred = actions.primitive == actions.primitive[selected]
    is_preferred &= values >= MIN_RELATIVE_VALUE * values[selected]
    order = np.lexsort((-logits, ~is_preferred))
    order, value = order[np.isfinite(logits[order])], 1.0
    while len(order):
        row = int(order[0])
        # `filter_unreachable_actions` checks only the best of the vertical candidates.
        if row == selected or cell is None or compute_reachable_mask(actions.take(order[:1]), cell)[0]:
            value = min(value, float(values[row]))
            yield RankedAction(actions[row], value)
        else:
            yield None
        order = order[~find_duplicates(actions, row)[order]]


def find_duplicates(actions: ActionBatch, index: int) -> np.ndarray:
    """Return the (N,) mask of the `actions` that duplicate the one at `index`, at any opening or tilt."""
    is_push, yaw = actions.primitive == PUSH, actions.yaw[index]
    dx, dy = (actions.position[:, :2] - actions.position[index, :2]).T
    cosine = np.cos(actions.yaw - yaw)
    if is_push[index]:
        # Pushes that start at different points of one line have the same effect.
        is_near = np.abs(dy * np.cos(yaw) - dx * np.sin(yaw)) < MIN_DISTANCE + 1e-6
        return is_push & is_near & (cosine > np.cos(MIN_ANGLE))
    return ~is_push & (np.hypot(dx, dy) < MIN_DISTANCE + 1e-6) & (np.abs(cosine) > np.cos(MIN_ANGLE))


def take_allowed_actions(
    ranked: Iterable[RankedAction | None], count: int, shield: Shield | None, observation: Observation
) -> list[RankedAction]:
    """Return the first `count` of `ranked` that `shield` allows, or a single wait if it replaces the first.

    Raises `NoActionError` if `hard` decoding forbids the first.
    """
    allowed: list[RankedAction] = []
    for candidate in filter(None, islice(ranked, count + MAX_REJECTED_COUNT)):
        try:
            action = shield.filter_action(candidate.action, observation) if shield else candidate.action
        except NoActionError:
            if not allowed:
                raise
            continue
        if action.primitive != "wait":
            allowed.append(candidate)
        elif not allowed:
            return [RankedAction(action, 0.0)]
        if len(allowed) == count:
            break
    return allowed
