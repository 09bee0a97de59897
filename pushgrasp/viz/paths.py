"""Polylines in world coordinates that represent actions and executed motions."""

import numpy as np

from pushgrasp.core.action import Action
from pushgrasp.core.gripper import Gripper
from pushgrasp.core.motion import Motion

UNIT_SQUARE = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1), (1, 1)])
"""The closed outline of the square [-1, 1]²."""
APPROACH_LINE_LENGTH = 0.08
"""The length, in meters, over which a tilted approach is drawn."""
_CLOSING_ARROW_LENGTH, _ARROWHEAD_LENGTH, _ARROWHEAD_HALF_WIDTH = 0.02, 0.008, 0.005


def compute_action_polylines(
    action: Action, gripper: Gripper, push_fraction: float = 1.0
) -> list[np.ndarray]:
    """Return (N, 3) polylines: the fingertips, arrows for the push or closing, and any tilted approach.

    The arrow of a push covers the first `push_fraction` of its stroke.
    """
    if action.primitive == "wait":
        return []
    closing_axis, lateral_axis, approach, position = action.pose[:3].T
    opening = get_opening(action, gripper)
    pad, _ = gripper.compute_finger_boxes(opening)
    pad_outline = (UNIT_SQUARE * (pad.half_x, pad.half_y)) @ np.array([closing_axis, lateral_axis])
    polylines = []
    for inward in (closing_axis, -closing_axis):
        polylines.append(position - pad.x * inward + pad_outline)
        if action.end is None:
            face = position - opening / 2 * inward
            length = min(_CLOSING_ARROW_LENGTH, 0.4 * opening)
            polylines += _create_arrow(face, face + length * inward, lateral_axis)
    if action.end is not None and push_fraction > 0:
        polylines += _create_arrow(position, _interpolate_stroke(action, push_fraction), closing_axis)
    if action.tilt > 0:
        # A line with a crossbar, which cannot be mistaken for the arrow of a push.
        start = position - APPROACH_LINE_LENGTH * approach
        horizontal = np.cross(approach, (0, 0, 1))
        crossbar = np.outer((-1, 1), _ARROWHEAD_LENGTH * horizontal / np.linalg.norm(horizontal))
        polylines += [np.array([start, position]), start + crossbar]
    return polylines


def compute_unexecuted_polylines(action: Action, push_fraction: float) -> list[np.ndarray]:
    """Return the part of a push's stroke after `push_fraction` as one (2, 3) polyline, if there is any."""
    if action.end is None or push_fraction >= 1:
        return []
    return [np.array([_interpolate_stroke(action, push_fraction), action.end])]


def compute_push_fraction(action: Action, motion: Motion | None) -> float:
    """Return the fraction of the stroke of `action` that `motion` covered, or 1 if that does not apply."""
    if action.end is None or motion is None or action.end == action.position:
        return 1.0
    stroke = np.subtract(action.end, action.position)
    # The component along the approach is removed, so that approach and retreat count as no progress.
    direction = stroke - (stroke @ action.approach) * np.array(action.approach)
    progress = (motion.tip - action.position) @ direction / max(stroke @ direction, 1e-12)
    return float(np.clip(progress.max(), 0, 1).round(2))


def get_opening(action: Action, gripper: Gripper) -> float:
    """Return the gap between the pads during the approach, in meters."""
    return gripper.opening if action.opening is None else action.opening


def simplify_path(points: np.ndarray, tolerance: float = 0.001) -> np.ndarray:
    """Return a subset of `points`, shape (N, 3), whose polyline passes within `tolerance` meters of all.

    This is the Ramer–Douglas–Peucker algorithm with distances to segments, which preserves reversals.
    """
    if len(points) < 3:
        return points
    chord, offsets = points[-1] - points[0], points - points[0]
    fractions = np.clip(offsets @ chord / max(chord @ chord, 1e-18), 0, 1)
    distances = np.linalg.norm(offsets - np.outer(fractions, chord), axis=1)
    if distances[split := int(distances.argmax())] <= tolerance:
        return points[[0, -1]]
    return np.vstack(
        [simplify_path(points[: split + 1], tolerance)[:-1], simplify_path(points[split:], tolerance)]
    )


def _interpolate_stroke(action: Action, fraction: float) -> np.ndarray:
    assert action.end is not None
    return np.add(action.position, fraction * np.subtract(action.end, action.position))


def _create_arrow(start: np.ndarray, end: np.ndarray, lateral_axis: np.ndarray) -> list[np.ndarray]:
    base = end + _ARROWHEAD_LENGTH * (start - end) / max(float(np.linalg.norm(start - end)), 1e-9)
    offset = _ARROWHEAD_HALF_WIDTH * lateral_axis
    return [np.array([start, end]), np.array([base + offset, end, base - offset])]
