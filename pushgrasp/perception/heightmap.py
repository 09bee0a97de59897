"""Fuses the point clouds of RGB-D frames into a top-down heightmap."""

from collections.abc import Sequence

import numba
import numpy as np

from pushgrasp.core.camera import Frame
from pushgrasp.core.observation import Observation
from pushgrasp.core.workspace import Workspace

HEIGHT_RANGE = (-0.05, 0.6)
"""The range of valid heights above the table, in meters. Other points are outliers or off the table."""
SURFACE_THICKNESS = 0.005
"""Points within this many meters of the highest point of their pixel belong to the same surface."""
SURROUND_WIDTH = 0.05
"""The width in meters of the margin around the workspace for which heights are kept."""


def fuse_frames(frames: Sequence[Frame], masks: Sequence[np.ndarray], workspace: Workspace) -> Observation:
    """Return the heightmap of the top surface among the points of each pixel; NaN for an empty pixel.

    `masks` holds each frame's (H, W) bool target mask. The cameras' world frame has the table at z = 0.
    The points of a surface are averaged and vote on the mask, so that depth noise does not raise it.
    """
    border = round(SURROUND_WIDTH / workspace.resolution)
    shape, corner = np.add(workspace.shape, 2 * border), workspace.low - border * workspace.resolution
    top = np.full(shape, -np.inf, np.float32)
    clouds = []
    for frame in frames:
        pose = frame.camera.world_from_camera
        rays = pose[:3, :3] @ np.linalg.inv(frame.camera.intrinsics)
        grid_from_pixel = np.column_stack([rays, pose[:3, 3] - np.append(corner, 0)])
        grid_from_pixel[:2] /= workspace.resolution
        clouds.append(_project_points(np.ascontiguousarray(frame.depth, np.float32), grid_from_pixel, top))
    sums = np.zeros((top.size, 6), np.float32)
    for frame, mask, (indices, heights) in zip(frames, masks, clouds, strict=True):
        _accumulate_top_surface(
            indices, heights, frame.color.reshape(-1, 3), np.ravel(mask).astype(bool), top.ravel(), sums
        )
    height, color, target = _average_sums(sums)
    height, inside = height.reshape(shape), np.s_[border : shape[0] - border, border : shape[1] - border]
    color, target = color.reshape(*shape, 3)[inside], target.reshape(shape)[inside]
    return Observation(workspace, height[inside], color, target, surround=height)


@numba.njit(cache=True)
def fill_pinholes(height: np.ndarray, color: np.ndarray, target: np.ndarray) -> None:
    """Interpolate, in place, each unobserved pixel that lies between two pixels of similar height.

    `height` is (H, W) float32 meters, `color` is (H, W, 3) uint8, and `target` is an (H, W) mask.
    """
    original = height.copy()
    for row in range(1, len(height) - 1):
        for column in range(1, height.shape[1] - 1):
            if not np.isnan(original[row, column]):
                continue
            for down, across in ((0, 1), (1, 0), (1, 1), (1, -1)):
                first, second = (row - down, column - across), (row + down, column + across)
                if abs(original[first] - original[second]) < SURFACE_THICKNESS:
                    height[row, column], color[row, column] = (
                        (original[first] + original[second]) / 2,
                        color[first],
                    )
                    target[row, column] = target[first] & target[second]
                    break


@numba.njit(cache=True)
def _project_points(depth: np.ndarray, matrix: np.ndarray, top: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's flat heightmap index (-1 for none) and height, and update the maxima in `top`."""
    indices, heights = np.full(depth.size, -1, np.int32), np.empty(depth.size, np.float32)
    rows, columns = top.shape
    for v in range(depth.shape[0]):
        x0, y0, z0 = matrix[:, 1] * v + matrix[:, 2]
        for u in range(depth.shape[1]):
            distance = depth[v, u]
            x = (matrix[0, 0] * u + x0) * distance + matrix[0, 3]
            y = (matrix[1, 0] * u + y0) * distance + matrix[1, 3]
            z = (matrix[2, 0] * u + z0) * distance + matrix[2, 3]
            if distance > 0 and 0 <= x < columns and 0 <= y < rows and HEIGHT_RANGE[0] < z < HEIGHT_RANGE[1]:
                row, column, pixel = int(y), int(x), v * depth.shape[1] + u
                indices[pixel], heights[pixel] = row * columns + column, z
                top[row, column] = max(top[row, column], z)
    return indices, heights


@numba.njit(cache=True)
def _accumulate_top_surface(
    indices: np.ndarray,
    heights: np.ndarray,
    color: np.ndarray,
    mask: np.ndarray,
    top: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the count, height, mask and RGB of the points on each pixel's top surface to `sums`."""
    for pixel, index in enumerate(indices):
        if index >= 0 and heights[pixel] > top[index] - SURFACE_THICKNESS:
            sums[index, 0] += 1
            sums[index, 1] += heights[pixel]
            sums[index, 2] += mask[pixel]
            for channel in range(3):
                sums[index, 3 + channel] += color[pixel, channel]


@numba.njit(cache=True)
def _average_sums(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    height = np.full(len(sums), np.nan, np.float32)
    color, target = np.zeros((len(sums), 3), np.uint8), np.zeros(len(sums), np.bool_)
    for index in range(len(sums)):
        count = sums[index, 0]
        if count:
            height[index], target[index] = max(sums[index, 1] / count, 0.0), 2 * sums[index, 2] > count
            for channel in range(3):
                color[index, channel] = sums[index, 3 + channel] / count
    return height, color, target
