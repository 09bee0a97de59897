"""Fills sensor dropouts and sampling gaps in a single depth image, and leaves occluded regions unobserved."""

from dataclasses import replace

import cv2
import numpy as np
from scipy import ndimage

from pushgrasp.core.observation import Observation

MAX_GAP_WIDTH, MAX_GAP_STEP = 0.012, 0.008
"""A gap up to this wide, between heights that differ by less than this step, is one surface. Meters."""
MIN_PIT_DEPTH = 0.02
"""A pit of this many meters and up to two pixels wide is a surface under an overhang, seen through gaps."""
_NEIGHBOR_OFFSETS = np.array([(0, -1), (-1, 0), (1, 0), (0, 1), (-1, -1), (1, -1), (-1, 1), (1, 1)])
_KERNEL_3X3 = np.ones((3, 3), np.uint8)


def fill_depth_pinholes(depth: np.ndarray) -> np.ndarray:
    """Return the (H, W) `depth` with holes up to two pixels wide set to the nearest reading.

    The flying-point filter drops pixels without neighbors, so it would otherwise empty a sparse image.
    """
    missing = np.isnan(depth)
    holes = missing & cv2.morphologyEx((~missing).view(np.uint8), cv2.MORPH_CLOSE, _KERNEL_3X3).view(bool)
    rows, columns = np.nonzero(holes)
    padded, filled = np.pad(depth, 1, constant_values=np.nan), depth.copy()
    # Each such pixel has a valid pixel among its 8 neighbors, which are listed nearest first.
    neighbors = padded[rows + 1 + _NEIGHBOR_OFFSETS[:, :1], columns + 1 + _NEIGHBOR_OFFSETS[:, 1:]]
    filled[rows, columns] = neighbors[np.isnan(neighbors).argmin(axis=0), np.arange(len(rows))]
    return filled


def fill_target_depth(
    depth: np.ndarray,
    heights: np.ndarray,
    mask: np.ndarray,
    surface: np.ndarray,
    height_from_pixel: np.ndarray,
) -> np.ndarray:
    """Return `depth` with each missing pixel of `mask` at the height of the nearest pixel of `surface`.

    Args:
        depth: (H, W) meters; NaN on dark and glossy surfaces.
        heights: (H, W) meters above the floor.
        mask: (H, W) bool.
        surface: (H, W) bool, the reliable readings in `mask`. A reflection must not spread over a hole.
        height_from_pixel: (4,) linear map from (u · depth, v · depth, depth, 1) to the height.
    """
    rows, columns = np.nonzero(mask & np.isnan(depth))
    if not len(rows):
        return depth
    per_column, per_row, constant, camera_height = height_from_pixel
    height_per_depth = np.minimum(per_column * columns + per_row * rows + constant, -0.05)
    nearest_heights = heights[_find_nearest_indices(surface)][rows, columns]
    filled = depth.copy()
    filled[rows, columns] = (nearest_heights - camera_height) / height_per_depth
    return filled


def close_gaps(observation: Observation, spacing: float) -> Observation:
    """Fill the heightmap between camera pixels `spacing` meters apart, and narrow gaps in level surfaces.

    Wider occlusion shadows and regions beyond the field of view or the table's edge stay unobserved.
    """
    height = observation.height
    pits = cv2.morphologyEx(np.nan_to_num(height), cv2.MORPH_BLACKHAT, _KERNEL_3X3) > MIN_PIT_DEPTH
    valid = ~np.isnan(height) & ~pits

    def create_kernel(width: float) -> np.ndarray:
        return np.ones((2 * max(1, round(width / observation.workspace.resolution / 2)) + 1,) * 2, np.uint8)

    def close_valid_mask(width: float) -> np.ndarray:
        # The padding keeps the border of the heightmap from closing a gap.
        kernel = create_kernel(width)
        padding = len(kernel)
        closed = cv2.morphologyEx(np.pad(valid, padding).view(np.uint8), cv2.MORPH_CLOSE, kernel)
        return closed[padding:-padding, padding:-padding].view(bool)

    neighborhood = create_kernel(2 * MAX_GAP_WIDTH)
    highest = cv2.dilate(np.where(valid, height, -1).astype(np.float32), neighborhood)
    lowest = cv2.erode(np.where(valid, height, 9).astype(np.float32), neighborhood)
    level_gaps = close_valid_mask(MAX_GAP_WIDTH) & (highest - lowest < MAX_GAP_STEP)
    filled = ~np.isnan(height) | close_valid_mask(spacing) | level_gaps
    nearest = _find_nearest_indices(valid)
    return replace(
        observation,
        height=np.where(filled, height[nearest], np.nan),
        color=observation.color[nearest] * filled[..., None],
        target=observation.target[nearest] & filled,
    )


def _find_nearest_indices(valid: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return, for each element, the index of the nearest true element of `valid`."""
    return tuple(ndimage.distance_transform_edt(~valid, return_distances=False, return_indices=True))
