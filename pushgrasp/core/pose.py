"""Gripper poses: 4×4 world-from-gripper transforms, with z along the approach and x the closing axis."""

import numpy as np
from numpy.typing import ArrayLike

VERTICAL_APPROACH = (0.0, 0.0, -1.0)
MAX_TILT = 45.0
"""The largest supported angle between the approach and the downward vertical, in degrees."""
TILT_TOLERANCE = 1e-3
"""The rounding error by which a tilt may exceed its limit, in degrees."""


def compute_gripper_pose(
    position: ArrayLike, closing_yaw: ArrayLike, approach: ArrayLike = VERTICAL_APPROACH
) -> np.ndarray:
    """Return the (..., 4, 4) world pose of the fingertips' midpoint. The arguments broadcast.

    Args:
        position: (..., 3) midpoint of the fingertips, in meters.
        closing_yaw: (...) azimuth of the closing axis, in radians from +x toward +y. The closing axis is
            the unit vector with this azimuth that is perpendicular to `approach`.
        approach: (..., 3) unit vector with a negative z component.
    """
    position, approach = np.asarray(position, float), np.asarray(approach, float)
    cos, sin = np.cos(closing_yaw), np.sin(closing_yaw)
    slope = -(cos * approach[..., 0] + sin * approach[..., 1]) / approach[..., 2]
    closing_axis = np.stack(np.broadcast_arrays(cos, sin, slope), axis=-1) / np.hypot(1, slope)[..., None]
    pose = np.zeros((*np.broadcast_shapes(position.shape, closing_axis.shape)[:-1], 4, 4))
    pose[..., :3, 0], pose[..., :3, 1] = closing_axis, np.cross(approach, closing_axis)
    pose[..., :3, 2], pose[..., :3, 3], pose[..., 3, 3] = approach, position, 1.0
    return pose + 0.0  # Adding zero replaces -0.0, which would appear in JSON output.


def compute_approach(tilt: ArrayLike, azimuth: ArrayLike) -> np.ndarray:
    """Return the (..., 3) approach at `tilt` degrees from vertical that advances toward `azimuth` radians."""
    angle = np.radians(tilt)
    components = (np.sin(angle) * np.cos(azimuth), np.sin(angle) * np.sin(azimuth), -np.cos(angle))
    return np.stack(np.broadcast_arrays(*components), axis=-1)


def compute_tilt(approach: ArrayLike) -> np.ndarray:
    """Return the angle between each (..., 3) `approach` and the downward vertical, in degrees."""
    x, y, z = np.moveaxis(np.asarray(approach, float), -1, 0)
    return np.degrees(np.arctan2(np.hypot(x, y), -z))


def project_to_height(position: ArrayLike, approach: ArrayLike, height: ArrayLike) -> np.ndarray:
    """Return the (..., 3) point with z = `height` on the line through `position` along `approach`."""
    position, approach = np.asarray(position, float), np.asarray(approach, float)
    point = position + approach * ((height - position[..., 2]) / approach[..., 2])[..., None]
    point[..., 2] = height
    return point
