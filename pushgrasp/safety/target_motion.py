"""Forecast the target's displacement: worst-case bounds, which the planar model narrows for a push."""

import math
from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np

from pushgrasp.core.action import GRASP, PUSH, TRAVEL_HEIGHT, ActionBatch
from pushgrasp.core.gripper import Gripper
from pushgrasp.core.observation import Observation
from pushgrasp.core.pose import project_to_height
from pushgrasp.perception.heightmap_segmentation import MIN_SEGMENT_HEIGHT, segment_heightmap
from pushgrasp.sim.planar.footprints import Footprints
from pushgrasp.sim.planar.segment_footprints import compute_segment_footprints
from pushgrasp.sim.planar.sliding import compute_pusher_sizes, simulate_push

MODEL_RADIUS, MODEL_RESOLUTION = 0.16, 0.002
"""The half-size and the approximate pixel size, in meters, of the crop given to the planar model."""
OCCLUDER_HEIGHT_RANGE = 0.015
"""An occluded target is assumed to lie under the pixels within this many meters of the highest one."""
_LINE_SAMPLE_COUNT = 12


@dataclass(frozen=True)
class Margins:
    """Bounds on the error of the forecast, in meters."""

    path: float = 0.003
    """The deviation of the fingertips from their commanded path."""
    target: float = 0.010
    """The displacement of the target under any action."""
    lateral: float = 0.35
    """The displacement of the target across a push, per meter of stroke."""
    model: float = 0.025
    """The error of the planar model, reached when the predicted displacement is half of this value."""
    final_grasp: float = 0.035
    """The distance of the episode's last grasp from the expected position of the target."""


@dataclass(frozen=True, eq=False)
class Displacement:
    """The target's displacement under N actions, in meters. Each pair holds (2, N) arrays of x and y."""

    bounds: tuple[np.ndarray, np.ndarray]
    """The minimum and the maximum."""
    expected_segment: tuple[np.ndarray, np.ndarray]
    """The ends of the line segment on which the displacement is expected."""
    max_distance: np.ndarray
    """(N,)."""


class TargetMotion:
    """Forecasts how actions move the target of `observation`."""

    def __init__(self, observation: Observation, gripper: Gripper, margins: Margins) -> None:
        self._observation, self._gripper, self._margins = observation, gripper, margins
        self.is_visible = bool(observation.target.any())

    @cached_property
    def center(self) -> np.ndarray | None:
        """The target's (2,) world position: an estimate if it is occluded, and None on an empty table."""
        if self.is_visible:
            return self._observation.target_centre
        height = np.nan_to_num(self._observation.height)
        occluder = np.argwhere(height > max(height.max() - OCCLUDER_HEIGHT_RANGE, MIN_SEGMENT_HEIGHT))
        return self._observation.workspace.to_world(occluder.mean(axis=0)) if len(occluder) else None

    @cached_property
    def height(self) -> float:
        """The height of the target's highest visible point, or 0 if it is occluded."""
        return float(np.nan_to_num(self._observation.height[self._observation.target]).max(initial=0.0))

    def predict_lifts(self, candidates: ActionBatch) -> np.ndarray:
        """Return the (N,) mask of the grasps that have part of the target between their open fingers."""
        workspace, position = self._observation.workspace, candidates.position
        lengths = np.where(candidates.primitive == GRASP, compute_openings(candidates, self._gripper), 0.0)

        def intersect_target(centers: np.ndarray) -> np.ndarray:
            pixels = (centers[:, :2] - workspace.low) / workspace.resolution
            yaws = np.ascontiguousarray(candidates.yaw)
            return _intersect_lines(pixels, yaws, lengths / workspace.resolution, self._observation.target)

        lifts = intersect_target(position)
        if candidates.approach[:, :2].any():
            # Tilted fingertips may lie beyond the target's outline while the pads above them grip it.
            pad_height = np.maximum(position[:, 2], (position[:, 2] + self.height) / 2)
            lifts |= intersect_target(project_to_height(position, candidates.approach, pad_height))
        return lifts

    def compute_bounds(self, candidates: ActionBatch, lifts: np.ndarray) -> Displacement:
        """Return the worst-case displacement, given the (N,) mask from `predict_lifts`.

        A push may carry the target along its whole stroke. A grasp may pull it to the fingertips' midpoint,
        and then carries it along the retreat.
        """
        assert self.center is not None
        margins, is_push = self._margins, candidates.primitive == PUSH
        stroke = (candidates.end - candidates.position).T[:2]
        offset = np.where(lifts, candidates.position.T[:2] - self.center[:, None], stroke)
        margin = margins.target * (1 if self.is_visible else 2) + is_push * self._topple_distance
        axis_margins = margin + margins.lateral * np.abs(stroke[::-1])
        low, high = np.minimum(offset, 0) - axis_margins, np.maximum(offset, 0) + axis_margins
        max_distance = np.hypot(*offset) + margin
        if candidates.approach[:, :2].any():
            top = project_to_height(candidates.position, candidates.approach, TRAVEL_HEIGHT)
            retreat = lifts * (top - candidates.position).T[:2]
            low, high = low + np.minimum(retreat, 0), high + np.maximum(retreat, 0)
            max_distance += np.hypot(*retreat)
        return Displacement((low, high), (np.zeros_like(offset), offset), max_distance)

    def simulate_pushes(self, pushes: ActionBatch) -> Displacement:
        """Return `compute_bounds`, narrowed by the planar model if all `pushes` are vertical."""
        worst_case, margins = self.compute_bounds(pushes, np.zeros(len(pushes), bool)), self._margins
        if pushes.approach[:, :2].any() or (footprints := self._footprints) is None:
            return worst_case
        sizes, strokes = compute_pusher_sizes(self._gripper), (pushes.end - pushes.position)[:, :2]
        positions = [
            simulate_push(footprints, start, math.atan2(y, x), sizes, np.array([math.hypot(x, y)]))[1][0, 0]
            for start, (x, y) in zip(pushes.position, strokes, strict=True)
        ]
        offset = (np.array(positions)[:, :2] - footprints.centers[0]).T
        distance = np.hypot(*offset)
        margin = margins.target + self._topple_distance + np.minimum(2 * distance, margins.model)
        # The push may jam at any point, so the bounds include zero displacement.
        low = np.maximum(np.minimum(offset, 0) - margin, worst_case.bounds[0])
        high = np.minimum(np.maximum(offset, 0) + margin, worst_case.bounds[1])
        max_distance = np.minimum(distance + margin, worst_case.max_distance)
        return Displacement((low, high), (offset, offset), max_distance)

    @cached_property
    def _topple_distance(self) -> float:
        """The displacement, in meters, of the center of a tall, narrow target that topples; else 0."""
        width = math.sqrt(np.count_nonzero(self._observation.target)) * self._observation.workspace.resolution
        return (self.height + width) / 2 if self.height > 2 * width else 0.0

    @cached_property
    def _footprints(self) -> Footprints | None:
        """The footprints of the objects around the target, which is object 0."""
        if not self.is_visible or self.center is None:
            return None
        observation, workspace = self._observation, self._observation.workspace
        first, last = (workspace.to_cell(self.center + sign * MODEL_RADIUS).clip(0) for sign in (-1, 1))
        stride = max(round(MODEL_RESOLUTION / workspace.resolution), 1)
        crop = np.s_[first[0] : last[0] : stride, first[1] : last[1] : stride]
        height, target = np.nan_to_num(observation.height[crop]), observation.target[crop]
        resolution = stride * workspace.resolution
        labels = segment_heightmap(
            height * ~target, np.ascontiguousarray(observation.color[crop]), resolution
        )
        labels += labels > 0
        labels[target] = 1
        return compute_segment_footprints(labels, height, workspace.to_world(first), resolution)


def compute_openings(candidates: ActionBatch, gripper: Gripper) -> np.ndarray:
    """Return the (N,) gaps between the pads during the approach. A non-adjustable gripper opens fully."""
    requested = candidates.opening if gripper.adjustable else gripper.opening
    openings = np.where(np.isnan(requested), gripper.opening, requested)
    return np.where(candidates.primitive == PUSH, 0.0, openings)


@numba.njit(cache=True)
def _intersect_lines(
    centers: np.ndarray, yaws: np.ndarray, lengths: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    """Return whether each line segment intersects `mask`. `centers` are (x, y), in pixels from its corner."""
    intersects = np.zeros(len(yaws), np.bool_)
    for i in np.flatnonzero(lengths):
        step_x = math.cos(yaws[i]) * lengths[i] / _LINE_SAMPLE_COUNT
        step_y = math.sin(yaws[i]) * lengths[i] / _LINE_SAMPLE_COUNT
        for sample in range(-_LINE_SAMPLE_COUNT // 2, _LINE_SAMPLE_COUNT // 2 + 1):
            x, y = centers[i, 0] + sample * step_x, centers[i, 1] + sample * step_y
            if 0 <= y < mask.shape[0] and 0 <= x < mask.shape[1] and mask[int(y), int(x)]:
                intersects[i] = True
                break
    return intersects
