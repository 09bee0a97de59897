"""What heightmaps show about an action on a rig: where contact is possible, and what was lifted."""

from dataclasses import replace

import numpy as np

from pushgrasp.control.primitives import get_opening
from pushgrasp.core.action import TRAVEL_HEIGHT, Action
from pushgrasp.core.gripper import Gripper
from pushgrasp.core.observation import Observation
from pushgrasp.core.pose import project_to_height

MAX_TARGET_DISPLACEMENT = 0.10
"""The distance from its previous extent within which a target that was not lifted is sought, in meters."""
MAX_REMAINING_FRACTION = 0.1
"""The fraction of its previous area that a lifted target's mask may retain, as segmentation noise."""
HEIGHT_TOLERANCE = 0.005
"""The error of an observed height, in meters."""


def compute_surface_height(observation: Observation, action: Action, gripper: Gripper) -> float:
    """Return an upper bound on the height of everything under the descent of `action`.

    Transparent and specular objects give no depth, so the bound is `TRAVEL_HEIGHT` if any pixel under the
    gripper is unobserved or outside the heightmap.
    """
    height = observation.height if observation.surround is None else observation.surround
    height = np.pad(height, 1, constant_values=np.nan)
    border = (len(height) - len(observation.height)) // 2
    positions = observation.workspace.to_world(np.moveaxis(np.indices(height.shape), 0, -1) - border)
    start = np.array(action.position[:2])
    track = project_to_height(action.position, action.approach, TRAVEL_HEIGHT)[:2] - start
    fractions = np.clip((positions - start) @ track / max(track @ track, 1e-12), 0, 1)
    distances = np.linalg.norm(positions - start - fractions[..., None] * track, axis=-1)
    boxes = gripper.compute_boxes(get_opening(action, gripper))
    radius = max(np.hypot(abs(box.x) + box.half_x, box.half_y) for box in boxes) / -action.approach[2]
    return float(np.nan_to_num(height[distances <= radius], nan=TRAVEL_HEIGHT).max(initial=0.0))


def is_target_between_fingers(observation: Observation, action: Action, opening: float) -> bool:
    """Return whether the target's visible surface is within `opening` / 2 of the approach axis, in reach."""
    pose = action.pose
    points = (_get_target_points(observation) - pose[:3, 3]) @ pose[:3, :3]
    return bool(
        ((np.hypot(points[:, 0], points[:, 1]) <= opening / 2) & (points[:, 2] < HEIGHT_TOLERANCE)).any()
    )


def has_target_left(before: Observation, after: Observation) -> bool:
    """Return whether the target, which is visible `before`, is absent from its surroundings `after`.

    Points far above its previous top are ignored, as a camera may see the load in the gripper. So is a
    similar object that has not moved, which a finder may mask once the target is gone.
    """
    is_other_object = ~before.target & (np.abs(after.height - before.height) < HEIGHT_TOLERANCE / 2)
    previous = _get_target_points(before)
    remaining = _get_target_points(replace(after, target=after.target & ~is_other_object))
    low, high = previous.min(axis=0), previous.max(axis=0)
    is_near = (
        (remaining >= low - MAX_TARGET_DISPLACEMENT) & (remaining <= high + MAX_TARGET_DISPLACEMENT)
    ).all(axis=1)
    return bool(is_near.sum() <= MAX_REMAINING_FRACTION * len(previous))


def has_surface_sunk(before: Observation, after: Observation) -> bool:
    """Return whether most of the target's pixels in `before` are lower in `after`."""
    is_lower = after.height[before.target] < before.height[before.target] - HEIGHT_TOLERANCE
    return bool(2 * is_lower.sum() > len(is_lower))


def _get_target_points(observation: Observation) -> np.ndarray:
    """Return the (N, 3) world points of the target's observed pixels."""
    mask = observation.target & np.isfinite(observation.height)
    return np.column_stack([observation.workspace.to_world(np.argwhere(mask)), observation.height[mask]])
