"""Evaluate a specification on the motion that was executed in a finished episode."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from pushgrasp.control.primitives import plan_placement
from pushgrasp.core.action import PRIMITIVES, REMOVE, Action
from pushgrasp.core.cell import Cell
from pushgrasp.core.gripper import Gripper
from pushgrasp.core.motion import Motion
from pushgrasp.safety.clearance import Sweep
from pushgrasp.safety.semantics import Interval, Sample, compute_robustness
from pushgrasp.safety.signals import (
    TARGET_SIGNALS,
    WAIT,
    compute_path_signals,
    compute_primitive_signals,
    create_point_intervals,
)
from pushgrasp.safety.specification import Specification

MAX_SAMPLE_SPACING = 0.0005
"""The largest distance, in meters, between the points at which a motion is evaluated."""


class ExecutedStep(Protocol):
    """The record of one action, as `compute_verdict` reads it."""

    @property
    def action(self) -> Action: ...

    @property
    def motion(self) -> Motion | None:
        """None for a wait."""

    @property
    def target_before(self) -> np.ndarray:
        """The target's true (3,) world position in meters; NaN if the task has no target."""

    @property
    def target_after(self) -> np.ndarray:
        """Also NaN if the target fell off the table, which violates every limit on its position."""

    @property
    def taken(self) -> tuple[int, ...]:
        """The indices of the objects that were carried away."""

    @property
    def lifted_target(self) -> bool: ...


@dataclass(frozen=True)
class Verdict:
    satisfied: bool
    robustness: float
    """Infinite if no step has the signals, as for a geofence when the robot never moved."""


def compute_verdict(
    spec: Specification, gripper: Gripper, steps: Iterable[ExecutedStep], cell: Cell | None = None
) -> Verdict:
    """Return the verdict of `spec` on the `steps` of an episode. `cell` gives the discard position."""
    trace: list[Sample] = []
    for step in steps:
        primitive = WAIT if step.action.primitive == "wait" else PRIMITIVES.index(step.action.primitive)
        signals = compute_primitive_signals(primitive, trace[-1].signals if trace else {})
        signals |= _compute_target_signals(step)
        if (motion := step.motion) is not None:
            if primitive == REMOVE and step.taken and cell and cell.discard:
                motion = _append_placement(motion, step.action, replace(cell, gripper=gripper))
            signals |= compute_path_signals(_resample_motion(motion), gripper, spec.regions, spec.signals)
        trace.append(Sample(signals))
    minimum = float(np.min([np.min(compute_robustness(rule.formula, trace)) for rule in spec.rules]))
    return Verdict(minimum >= 0, round(minimum, 12) + 0.0)


def compute_mean_robustness(values: Iterable[float]) -> float | None:
    """Return the mean of the finite `values`, or None if there are none."""
    finite = [value for value in values if math.isfinite(value)]
    return sum(finite) / len(finite) if finite else None


def _compute_target_signals(step: ExecutedStep) -> dict[str, Interval]:
    signals = create_point_intervals(lifted=float(step.lifted_target))
    if np.isnan(step.target_before).any():
        return signals
    if np.isnan(step.target_after).any():
        return signals | dict.fromkeys(TARGET_SIGNALS, (-math.inf, math.inf))
    x, y, _ = step.target_after
    return signals | create_point_intervals(
        target_x=x, target_y=y, target_moved=math.dist(step.target_before[:2], (x, y))
    )


def _append_placement(motion: Motion, action: Action, cell: Cell) -> Motion:
    """Append the commanded placement if `motion` lacks it, as a simulator deletes the load after the lift."""
    assert cell.discard is not None
    start, end = motion.tip[[0, -1], :2]
    if math.dist(end, cell.discard) < math.dist(end, start):
        return motion
    waypoints, openings = plan_placement(action, cell), list(motion.opening)
    for waypoint in waypoints:
        openings.append(openings[-1] if waypoint.opening is None else waypoint.opening)
    return replace(
        motion,
        tip=np.vstack([motion.tip, [waypoint.position for waypoint in waypoints]]),
        closing_yaw=np.pad(motion.closing_yaw, (0, len(waypoints)), "edge"),
        opening=np.array(openings),
    )


def _resample_motion(motion: Motion) -> Sweep:
    """Return the samples of `motion` and points interpolated between them, as (K, 1) zero-length segments."""
    samples = np.column_stack([motion.tip, np.unwrap(motion.closing_yaw), motion.opening])
    lengths = np.linalg.norm(np.diff(motion.tip, axis=0), axis=1)
    knots = np.append(0, np.cumsum(lengths // MAX_SAMPLE_SPACING + 1))
    x, y, z, yaw, opening = (np.interp(np.arange(knots[-1] + 1), knots, row)[:, None] for row in samples.T)
    approach = np.array([motion.approach], float)
    return Sweep((x, x), (y, y), (z, z), yaw, opening, approach if approach[:, :2].any() else None)
