"""Removes flying points: the false readings that a depth camera interpolates across a discontinuity."""

from dataclasses import replace

import numba
import numpy as np

from pushgrasp.core.camera import Frame

MAX_DEPTH_SLOPE = 3.5
"""The maximum depth change per pixel of a real surface, in pixel widths: an incidence angle of 74°."""


def drop_flying_points(frame: Frame) -> Frame:
    """Return `frame` without flying points, which an oblique view leaves behind every object."""
    max_relative_step = MAX_DEPTH_SLOPE / frame.camera.intrinsics[0, 0]
    return replace(
        frame,
        depth=_filter_depth(np.ascontiguousarray(frame.depth, np.float32), np.float32(max_relative_step)),
    )


@numba.njit(cache=True)
def _filter_depth(depth: np.ndarray, max_relative_step: np.float32) -> np.ndarray:
    """Keep a pixel if it has a neighbor of similar depth along both its row and its column."""
    filtered = depth.copy()
    for v in range(1, depth.shape[0] - 1):
        above, row, below, output_row = depth[v - 1], depth[v], depth[v + 1], filtered[v]
        for u in range(depth.shape[1] - 2):
            center = row[u + 1]
            limit = max_relative_step * center
            along_row = (abs(row[u] - center) < limit) | (abs(row[u + 2] - center) < limit)
            along_column = (abs(above[u + 1] - center) < limit) | (abs(below[u + 1] - center) < limit)
            output_row[u + 1] = center if along_row & along_column else np.float32(np.nan)
    return filtered
