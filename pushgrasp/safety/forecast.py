"""Forecast the signals of candidate actions before any of them is executed."""

from collections.abc import Mapping

import numpy as np

from pushgrasp.core.action import GRASP, PUSH, REMOVE, TRAVEL_HEIGHT, ActionBatch
from pushgrasp.core.gripper import Gripper
from pushgrasp.core.pose import project_to_height
from pushgrasp.safety.clearance import Sweep
from pushgrasp.safety.semantics import Interval, Sample
from pushgrasp.safety.signals import (
    COUNT_SIGNALS,
    FLAG_SIGNALS,
    TARGET_SIGNALS,
    compute_path_signals,
    compute_primitive_signals,
    couples_path_signals,
    create_point_intervals,
)
from pushgrasp.safety.specification import Specification
from pushgrasp.safety.target_motion import Displacement, Margins, TargetMotion, compute_openings

SUBDIVISION_COUNT = 8
"""The number of segments of a stroke or a tilted approach, if a rule couples signals along the path."""


class Forecaster:
    """Converts candidates into samples of the signals that `spec` reads.

    With `discard=None`, the path of a removal ends with its retreat.
    """

    def __init__(
        self, spec: Specification, gripper: Gripper, discard: tuple[float, float] | None, margins: Margins
    ) -> None:
        self._spec, self._gripper, self._discard, self._margins = spec, gripper, discard, margins
        is_coupled = any(couples_path_signals(rule.formula) for rule in spec.rules)
        self._subdivision_count = SUBDIVISION_COUNT if is_coupled else 1
        self._reads_target = not spec.signals.isdisjoint(TARGET_SIGNALS)
        self.reads_positions = not spec.signals.issubset([*FLAG_SIGNALS, *COUNT_SIGNALS])

    def forecast_step(
        self, candidates: ActionBatch, target: TargetMotion, previous: Mapping[str, Interval], simulate: bool
    ) -> tuple[Sample, Displacement | None]:
        """Return the signals of each candidate as the next step, and its displacement of the target.

        `previous` holds the last step's signals. With `simulate`, all candidates are pushes, and the planar
        model narrows the displacement.
        """
        lifts, displacement = target.predict_lifts(candidates), None
        signals = compute_primitive_signals(candidates.primitive, previous) | create_point_intervals(
            lifted=lifts * 1.0
        )
        if self.reads_positions:
            signals |= self._compute_path_signals(self._build_sweep(candidates), self._margins.path)
        if self.reads_positions and (center := target.center) is not None:
            displacement = (
                target.simulate_pushes(candidates) if simulate else target.compute_bounds(candidates, lifts)
            )
            if self._reads_target:
                x, y = zip(*(center[:, None] + bound for bound in displacement.bounds), strict=True)
                signals |= {"target_x": x, "target_y": y, "target_moved": (0.0, displacement.max_distance)}
        return Sample(signals), displacement

    def forecast_final_grasp(
        self,
        candidates: ActionBatch,
        target: TargetMotion,
        displacement: Displacement | None,
        previous: Mapping[str, Interval],
    ) -> Sample:
        """Return the signals of a vertical grasp that lifts the visible target after each candidate."""
        signals = compute_primitive_signals(GRASP, previous) | create_point_intervals(
            lifted=1.0, target_moved=0.0
        )
        if displacement is not None and target.center is not None:
            center, margin = target.center[:, None, None], self._margins.target
            x, y = zip(*(center + end[:, None] for end in displacement.expected_segment), strict=True)
            heights = np.array([[target.height]]), np.array([[TRAVEL_HEIGHT]])
            sweep = Sweep(x, y, heights, candidates.yaw, np.array(self._gripper.opening))
            signals |= self._compute_path_signals(sweep, self._margins.final_grasp)
            for name, ends in (("target_x", x), ("target_y", y)):
                signals[name] = np.minimum(*ends) - margin, np.maximum(*ends) + margin
            signals["z"] = heights  # The margin applies to the horizontal position only.
        return Sample(signals)

    def _build_sweep(self, candidates: ActionBatch) -> Sweep:
        """Return the volume that the fingertips may visit, as a motion can stop and retreat anywhere."""
        start, end, count = candidates.position, candidates.end, self._subdivision_count
        low, high = np.minimum(start[:, 2], end[:, 2]), np.maximum(start[:, 2], TRAVEL_HEIGHT)
        opening, approach, slope = compute_openings(candidates, self._gripper), None, None
        if candidates.approach[:, :2].any():
            approach = candidates.approach
            slope = approach.T[:2] / approach[:, 2]
            start, end = (project_to_height(point, approach, low) for point in (start, end))
        stroke_count = count if (candidates.primitive == PUSH).any() else 1
        legs = [_subdivide_leg(start, end, low, high, opening, stroke_count, slope, count)]
        if self._discard is not None and (is_removal := candidates.primitive == REMOVE).any():
            # These legs enclose `plan_placement`. For other primitives, they degenerate to the point `top`.
            top = project_to_height(start, candidates.approach, TRAVEL_HEIGHT)
            release = np.where(is_removal[:, None], start * (0, 0, 1) + (*self._discard, 0), top)
            withdrawal_height = release[:, 2] + is_removal * self._gripper.finger_length
            withdrawal = project_to_height(release, candidates.approach, withdrawal_height)
            release_opening = np.where(is_removal, self._gripper.opening, opening)
            legs.append(_subdivide_leg(top, release, top[:, 2], high, opening, count))
            legs.append(_subdivide_leg(release, withdrawal, release[:, 2], high, release_opening))
        start_x, end_x, start_y, end_y, low, high, opening, shear_x, shear_y = (
            legs[0] if len(legs) == 1 else map(np.concatenate, zip(*legs, strict=True))
        )
        # The orientation affects only the clearance from regions.
        yaw = candidates.closing_yaw if self._spec.regions else candidates.yaw
        return Sweep(
            (start_x, end_x), (start_y, end_y), (low, high), yaw, opening, approach, (shear_x, shear_y)
        )

    def _compute_path_signals(self, sweep: Sweep, margin: float) -> dict[str, Interval]:
        return compute_path_signals(sweep, self._gripper, self._spec.regions, self._spec.signals, margin)


def _subdivide_leg(
    start: np.ndarray,
    end: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    opening: np.ndarray,
    stroke_count: int = 1,
    slope: np.ndarray | None = None,
    layer_count: int = 1,
) -> list[np.ndarray]:
    """Return the (K, N) start x, end x, start y, end y, low z, high z, opening and x and y shear of a leg.

    The leg is the stroke from the (N, 3) `start` to `end` at the height `low`, extruded up to `high` with the
    (2, N) `slope` (dx/dz, dy/dz), or vertically. It is cut into `stroke_count` segments, and each slanted
    segment into `layer_count` layers.
    """
    start, end = start.T[:2, None, None], end.T[:2, None, None]
    knots = start + np.linspace(0, 1, stroke_count + 1)[:, None] * (end - start)
    if slope is not None and layer_count > 1:
        levels, is_slanted = np.linspace(low, high, layer_count + 1)[:, None], slope.any(axis=0)
        knots = knots + slope[:, None, None] * (levels[:-1] - low)
        low, high = np.where(is_slanted, levels[:-1], low), np.where(is_slanted, levels[1:], high)
    (x, y), shear = knots, (0.0, 0.0) if slope is None else [row * (high - low) for row in slope]
    columns = np.broadcast_arrays(x[:, :-1], x[:, 1:], y[:, :-1], y[:, 1:], low, high, opening, *shear)
    return [column.reshape(-1, len(opening)) for column in columns]
