"""Bounds the height of occluded regions by the free space that the camera's rays traverse."""

import numba
import numpy as np

from pushgrasp.core.action import TRAVEL_HEIGHT
from pushgrasp.core.camera import Frame
from pushgrasp.core.observation import Observation

HEIGHT_STEP = 0.002
"""The vertical sampling interval, in meters."""
DEPTH_MARGIN = 0.004
"""A point is free if it is at least this many meters in front of the observed surface."""
_STEP_COUNT = round(TRAVEL_HEIGHT / HEIGHT_STEP) + 1


def compute_height_bound(frame: Frame, observation: Observation) -> np.ndarray:
    """Return the (H, W) float32 `Observation.height_bound` of a heightmap that was fused from `frame`."""
    rows, columns = np.nonzero(np.isnan(observation.height))
    projection = frame.camera.intrinsics @ np.linalg.inv(frame.camera.world_from_camera)[:3]
    positions = observation.workspace.to_world(np.column_stack([rows, columns]))
    bases = positions @ projection[:, :2].T + projection[:, 3]
    bound = np.full(observation.height.shape, np.inf, np.float32)
    depth = np.ascontiguousarray(frame.depth, np.float32)
    bound[rows, columns] = _carve_columns(depth, bases, projection[:, 2].copy())
    return bound


@numba.njit(cache=True, error_model="numpy")
def _carve_columns(depth: np.ndarray, bases: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Return the lowest free height above the first occluded sample of each vertical column; inf if none.

    `bases` (N, 3) and `up` (3,) are the homogeneous pixel coordinates of each column's base and of +z.
    """
    bounds = np.full(len(bases), np.inf, np.float32)
    (height, width), readings = depth.shape, depth.ravel()
    pixels, distances = np.empty(_STEP_COUNT, np.int32), np.empty(_STEP_COUNT)
    (u_per_z, v_per_z, distance_per_z), heights = up, HEIGHT_STEP * np.arange(_STEP_COUNT)
    for index in range(len(bases)):
        base_u, base_v, base_distance = bases[index, 0], bases[index, 1], bases[index, 2]
        # The projection has a loop of its own, without branches, so that it is vectorized.
        for step in range(_STEP_COUNT):
            distance = base_distance + heights[step] * distance_per_z
            distances[step] = distance
            u = (base_u + heights[step] * u_per_z) / distance + 0.5
            v = (base_v + heights[step] * v_per_z) / distance + 0.5
            is_in_view = (distance > 0) & (u >= 0) & (u < width) & (v >= 0) & (v < height)
            pixels[step] = np.int32(np.floor(v) * width + np.floor(u) if is_in_view else -1.0)
        for step in range(_STEP_COUNT - 1, -1, -1):
            if pixels[step] < 0 or np.isnan(readings[np.uint32(pixels[step])]):
                continue
            if distances[step] > readings[np.uint32(pixels[step])] - DEPTH_MARGIN:
                break
            bounds[index] = heights[step]
    return bounds
