"""The signals that a rule may name, and their values for one step."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from pushgrasp.core.action import PUSH, REMOVE
from pushgrasp.core.gripper import Gripper
from pushgrasp.safety.clearance import Region, Sweep, compute_clearance
from pushgrasp.safety.formula import Comparison, Formula
from pushgrasp.safety.semantics import Interval, Values

POSITION_SIGNALS = ("x", "y", "z")
FLAG_SIGNALS = ("push", "grasp", "remove", "wait", "lifted")
"""1 or 0, and valid as formulas. A removal is also a grasp, so rules on grasps apply to it."""
COUNT_SIGNALS = ("actions", "pushes", "grasps", "removals")
TARGET_SIGNALS = ("target_x", "target_y", "target_moved")
SIGNALS = (*POSITION_SIGNALS, *FLAG_SIGNALS, *COUNT_SIGNALS, *TARGET_SIGNALS)
WAIT = -1
"""The primitive index of a wait, in addition to PUSH, GRASP and REMOVE."""


def create_point_intervals(**values: Values) -> dict[str, Interval]:
    """Return a zero-width interval for each of `values`."""
    return {name: (value, value) for name, value in values.items()}


def compute_primitive_signals(primitive: Values, previous: Mapping[str, Interval]) -> dict[str, Interval]:
    """Return the flags and cumulative counts for the index `primitive`, after the `previous` signals."""
    actions, pushes, grasps, removals = (previous[name][0] if previous else 0.0 for name in COUNT_SIGNALS)
    push, remove, wait = ((primitive == index) * 1.0 for index in (PUSH, REMOVE, WAIT))
    grasp = 1.0 - push - wait
    return create_point_intervals(
        push=push,
        grasp=grasp,
        remove=remove,
        wait=wait,
        actions=actions + 1.0,
        pushes=pushes + push,
        grasps=grasps + grasp,
        removals=removals + remove,
    )


def compute_path_signals(
    sweep: Sweep, gripper: Gripper, regions: Iterable[Region], names: Collection[str], margin: float = 0.0
) -> dict[str, Interval]:
    """Return the (K, N) intervals of the path signals in `names`, widened by `margin` meters."""
    signals = {}
    for axis, name in enumerate(POSITION_SIGNALS):
        if name in names:
            low, high = sweep.compute_bounds(axis)
            signals[name] = (low - margin, high + margin)
    for region in regions:
        if region.signal in names:
            clearance = compute_clearance(sweep, gripper, region)
            # Within a segment, the clearance varies by at most the diagonal of the segment's bounding box.
            diagonal = np.sqrt(sum((high - low) ** 2 for low, high in map(sweep.compute_bounds, range(3))))
            signals[region.signal] = (clearance - margin, clearance + diagonal + margin)
    return signals


def couples_path_signals(formula: Formula) -> bool:
    """Return whether per-signal intervals over a whole path are too coarse, as for `x <= 0.4 or y <= 0`."""
    if isinstance(formula, Comparison):
        return _count_path_signals(formula) > 1
    is_disjunction = not formula.temporal and not formula.is_universal
    if is_disjunction and sum(_count_path_signals(part) > 0 for part in formula.parts) > 1:
        return True
    return any(map(couples_path_signals, formula.parts))


def _count_path_signals(formula: Formula) -> int:
    return len(formula.signals.difference(FLAG_SIGNALS, COUNT_SIGNALS, TARGET_SIGNALS))
