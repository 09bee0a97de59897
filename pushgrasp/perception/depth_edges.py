"""Segments a depth image along discontinuities and concave creases."""

from typing import NamedTuple

import cv2
import numba
import numpy as np

from pushgrasp.core.camera import Frame
from pushgrasp.perception.point_cloud import backproject_depth

CONCAVITY_RADIUS = 0.007
"""The distance in meters on each side of a pixel over which the surface's concavity is measured."""
MIN_CREASE_ANGLE = 0.5
"""The concavity of an edge in radians, unless the camera's noise requires a larger threshold."""
MIN_DEPTH_STEP = 9.0
"""The depth step between adjacent pixels that is an edge, in pixel widths."""
MIN_REGION_AREA = 30
"""In pixels."""


class DepthSegmentation(NamedTuple):
    """The edges of a depth image and the smooth regions between them."""

    edges: np.ndarray
    """(H, W) bool."""
    regions: np.ndarray
    """(H, W) int32: a label from 1 for each surface that edges enclose; 0 where depth is missing."""
    radius: int
    """About half of an edge's width, in pixels."""


def segment_depth(frame: Frame) -> DepthSegmentation:
    """Segment `frame`. A box or a can is one region, a mug is several, and flush objects share one."""
    valid = np.isfinite(frame.depth)
    if not valid.any():
        return DepthSegmentation(valid, np.zeros(valid.shape, np.int32), 2)
    pixel_size = np.median(frame.depth[valid][::16]) / frame.camera.intrinsics[0, 0]
    radius = int(np.clip(round(CONCAVITY_RADIUS / pixel_size), 2, 10))
    points = backproject_depth(frame)
    points[~valid] = 0
    weight = cv2.GaussianBlur(valid.astype(np.float32), (0, 0), 0.375 * radius)
    weight[~valid] = np.nan
    concavity = _compute_concavity(
        cv2.GaussianBlur(points, (0, 0), 0.375 * radius) / weight[..., None], radius
    )
    edges = concavity > max(MIN_CREASE_ANGLE, 4 * float(np.median(concavity[valid][::16])))
    nearest = cv2.erode(np.where(valid, frame.depth, np.float32(np.inf)), np.ones((3, 3), np.uint8))
    edges |= frame.depth - nearest > MIN_DEPTH_STEP * frame.depth / frame.camera.intrinsics[0, 0]
    # Opening keeps a region from leaking through a small gap in an edge.
    smooth = cv2.morphologyEx(
        (valid & ~edges).view(np.uint8), cv2.MORPH_OPEN, np.ones((radius | 1,) * 2, np.uint8)
    )
    _, regions, stats, _ = cv2.connectedComponentsWithStats(smooth, connectivity=4)
    regions[(stats[:, cv2.CC_STAT_AREA] < MIN_REGION_AREA).take(np.asarray(regions, np.int32))] = 0
    return DepthSegmentation(edges, _grow_regions(regions, frame.depth, 4 * pixel_size, 2 * radius), radius)


@numba.njit(cache=True)
def _compute_concavity(points: np.ndarray, radius: int) -> np.ndarray:
    """Return the (H, W) approximate concavity of the surface in radians, maximized over 4 directions."""
    concavity = np.zeros(points.shape[:2], np.float32)
    diagonal = round(0.7 * radius)
    for down, right in ((0, radius), (radius, 0), (diagonal, diagonal), (diagonal, -diagonal)):
        for v in range(radius, points.shape[0] - radius):
            for u in range(radius, points.shape[1] - radius):
                x, y, z = points[v, u, 0], points[v, u, 1], points[v, u, 2]
                sum_x = sum_y = sum_z = 0.0
                for row, column in ((v + down, u + right), (v - down, u - right)):
                    dx, dy, dz = (
                        points[row, column, 0] - x,
                        points[row, column, 1] - y,
                        points[row, column, 2] - z,
                    )
                    scale = 1 / (np.sqrt(dx * dx + dy * dy + dz * dz) + 1e-12)
                    sum_x, sum_y, sum_z = sum_x + dx * scale, sum_y + dy * scale, sum_z + dz * scale
                if sum_x * x + sum_y * y + sum_z * z < 0:
                    concavity[v, u] = max(
                        concavity[v, u], np.sqrt(sum_x * sum_x + sum_y * sum_y + sum_z * sum_z)
                    )
    return concavity


@numba.njit(cache=True)
def _grow_regions(regions: np.ndarray, depth: np.ndarray, max_step: float, iterations: int) -> np.ndarray:
    """Assign each edge pixel to the adjacent region that is nearest in depth, within `max_step` meters."""
    for _ in range(iterations):
        previous = regions.copy()
        for v in range(1, depth.shape[0] - 1):
            for u in range(1, depth.shape[1] - 1):
                if not previous[v, u]:
                    min_difference = max_step
                    for row, column in ((v - 1, u), (v + 1, u), (v, u - 1), (v, u + 1)):
                        difference = abs(depth[row, column] - depth[v, u])
                        if previous[row, column] and difference < min_difference:
                            min_difference, regions[v, u] = difference, previous[row, column]
    return regions
