"""Back-projection of depth images."""

import numpy as np

from pushgrasp.core.camera import Frame


def backproject_depth(frame: Frame) -> np.ndarray:
    """Return the (H, W, 3) float32 points in the optical frame, in meters; NaN where depth is missing."""
    per_column, per_row, origin = np.linalg.inv(frame.camera.intrinsics).T.astype(np.float32)
    rows, columns = (np.arange(length, dtype=np.float32) for length in frame.depth.shape)
    points = np.empty((*frame.depth.shape, 3), np.result_type(frame.depth, np.float32))
    # Broadcasting over three channels does not vectorize.
    for axis in range(3):
        rays = columns * per_column[axis] + (rows * per_row[axis] + origin[axis])[:, None]
        points[..., axis] = rays * frame.depth
    return points
