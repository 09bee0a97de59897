"""Finds the image regions that may belong to an object, at which SAM is then prompted."""

import cv2
import numpy as np
from scipy import ndimage

from pushgrasp.core.camera import Frame
from pushgrasp.perception.change_detection import compute_color_features
from pushgrasp.perception.depth_edges import segment_depth
from pushgrasp.perception.frame_features import dilate_mask
from pushgrasp.perception.object_selector import MAX_REGION_EXTENT
from pushgrasp.perception.point_cloud import backproject_depth

PLANE_TOLERANCE = 0.003
"""The distance in meters within which a point lies on a plane."""
MAX_FRACTION_BEHIND = 0.03
"""A planar region is part of the floor if less than this fraction of its surroundings is behind its plane."""
BACKGROUND_WINDOW = 0.1
"""The side in meters of the window over which the background's color is averaged."""
MIN_COLOR_CONTRAST = np.array([0.05, 0.05, 0.35], np.float32)
"""The differences in `compute_color_features` that distinguish an object from the background."""


def find_seeds(frame: Frame, pixel_size: float) -> np.ndarray:
    """Return (H, W) labels: from 1 for each surface that may belong to an object, and 0 for the background.

    Depth cannot delineate flat, thin, glossy or transparent objects, so those are found by their color.
    `pixel_size` is in meters.
    """
    _, regions, radius = segment_depth(frame)
    points = backproject_depth(frame)
    is_background = np.zeros(regions.max() + 1, bool)
    for label, box in enumerate(ndimage.find_objects(regions), 1):
        if box is not None:
            window = tuple(slice(max(side.start - radius, 0), side.stop + radius) for side in box)
            is_background[label] = _is_background(points[window], regions[window] == label, radius)
    background = is_background[regions]
    labels = np.where(background, 0, regions)
    contrasting = _find_contrasting_pixels(frame.color, background, round(BACKGROUND_WINDOW / pixel_size))
    _, components = cv2.connectedComponents((contrasting & (labels == 0)).view(np.uint8), connectivity=4)
    return np.where(components > 0, components + regions.max(), labels)


def _is_background(points: np.ndarray, region: np.ndarray, radius: int) -> bool:
    """Return whether `region` of the (H, W, 3) `points` is too large for an object, or is part of a floor."""
    inside = points[region]
    inside = inside[:: len(inside) // 500 + 1]
    if np.ptp(np.percentile(inside, [3, 97], axis=0), axis=0).max() > MAX_REGION_EXTENT:
        return True
    inliers = inside
    for _ in range(2):
        center = inliers.mean(axis=0)
        normal = np.linalg.eigh((inliers - center).T @ (inliers - center))[1][:, 0]
        distances = np.abs((inside - center) @ normal)
        inliers = inside[distances <= np.percentile(distances, 70)]
    if np.percentile(distances, 70) > PLANE_TOLERANCE / 2:
        return False
    offsets = (points[dilate_mask(region, radius) & ~region] - center) @ (normal * np.sign(normal @ center))
    return int(np.count_nonzero(~(offsets < PLANE_TOLERANCE))) < MAX_FRACTION_BEHIND * len(offsets)


def _find_contrasting_pixels(color: np.ndarray, background: np.ndarray, window_size: int) -> np.ndarray:
    """Return the (H, W) bool mask of the pixels whose color differs from the nearby `background` pixels."""
    features, window = compute_color_features(cv2.blur(color, (3, 3))), (max(window_size, 3),) * 2
    contrasting = np.zeros_like(background)
    # The second pass excludes the flat objects that the first one found from the average.
    for _ in range(2):
        weights = (background & ~contrasting).astype(np.float32)
        mean = cv2.blur(features * weights[..., None], window) / (cv2.blur(weights, window)[..., None] + 1e-6)
        contrasting = (np.abs(features - mean) > MIN_COLOR_CONTRAST).any(axis=-1)
    return contrasting
