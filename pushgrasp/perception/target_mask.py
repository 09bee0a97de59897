"""Cleans the target's mask: removes distant noise, and adds the fringe by which depth widens an object."""

from dataclasses import replace

import cv2
import numpy as np

from pushgrasp.core.errors import InputError
from pushgrasp.core.observation import Observation

MIN_HEIGHT = 0.004
"""The minimum height in meters at which a surface is distinguishable from the table."""
MAX_COMPONENT_GAP = 0.06
"""Mask components closer than this many meters are one object that another one partly occludes."""
MAX_FRINGE_WIDTH = 0.012
"""The distance in meters by which an object may be wider in the depth image than in the color image."""
MIN_WALL_LENGTH = 0.05
"""A thin straight structure of this many meters that extends past the target is a wall, not fringe."""
MIN_OUTLIER_HEIGHT = 0.03
"""A small detached region of the target that is this many meters above the rest is a false reading."""
_MAX_SURFACE_STEP_MM = 8
_KERNEL_3X3 = np.ones((3, 3), np.uint8)


def extract_single_object(mask: np.ndarray, meters_per_pixel: float) -> np.ndarray:
    """Return the (H, W) `mask` without small distant components; raise `InputError` for several objects."""
    distance = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3)
    _, labels = cv2.connectedComponents((distance * meters_per_pixel < MAX_COMPONENT_GAP / 2).view(np.uint8))
    areas = np.bincount(labels[mask])
    if (count := np.count_nonzero(areas > 0.25 * areas.max())) > 1:
        raise InputError(f"the target's mask shows {count} separate objects: click on one, or mask it alone")
    return mask & (labels == areas.argmax())


def find_protruding_pixels(heights: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the pixels of `mask` whose (H, W) `heights` are clearly above those of its surroundings.

    The result is empty if they are less than a quarter of the mask's pixels with a height.
    """
    valid = ~np.isnan(heights)
    ring = cv2.dilate(mask.view(np.uint8), _KERNEL_3X3, iterations=6).view(bool) & ~mask & valid
    background_height = max(float(np.median(heights[ring])), 0.0) if ring.any() else np.inf
    protruding = mask & (heights > background_height + 2 * MIN_HEIGHT)
    return protruding & (4 * np.count_nonzero(protruding) >= np.count_nonzero(mask & valid))


def find_target_surface(depth: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the (H, W) bool mask of the readings in `mask`, without small regions detached in `depth`.

    If every region is small, all of them are returned.
    """
    valid = mask & ~np.isnan(depth)
    millimeters = np.where(valid, 1000 * depth, 0).clip(0, 30_000).astype(np.int16)
    cv2.filterSpeckles(millimeters, 0, int(np.count_nonzero(valid)) // 10, _MAX_SURFACE_STEP_MM)
    return millimeters > 0 if millimeters.any() else valid


def find_target_outliers(heights: np.ndarray, mask: np.ndarray, surface: np.ndarray) -> np.ndarray:
    """Return the (H, W) bool mask of false readings that float above the target, as reflections cause.

    They are the pixels of `mask` whose (H, W) `heights` are far above its `surface`.
    """
    return mask & ~surface & (heights > heights[surface].max(initial=-np.inf) + MIN_OUTLIER_HEIGHT)


def add_target_fringe(observation: Observation) -> Observation:
    """Extend the target's mask over its fringe and sides, which would otherwise obstruct the fingers.

    Fringe pixels are adjacent to the target, no higher than it, too narrow to be another object and too short
    to be a wall.
    """
    height, target, resolution = observation.height, observation.target, observation.workspace.resolution
    top, width = np.percentile(height[target], 90), round(MAX_FRINGE_WIDTH / resolution)
    raised = (height > MIN_HEIGHT) & ~target
    # High pixels are tested separately, so that a low neighbor does not make the fringe beside it wide.
    high = raised & (height > 0.4 * top)
    thin = high & ~_find_wide_regions(high, target, width)
    thin |= raised & ~high & ~_find_wide_regions(raised, target, width)
    distant = cv2.distanceTransform((~target).view(np.uint8), cv2.DIST_L2, 3) > 2 * width
    walls = _find_thin_walls(thin, distant, round(MIN_WALL_LENGTH / resolution))
    fringe = thin & ~walls & (height < top + 2 * MIN_HEIGHT)
    # In an oblique view, an occluded strip separates the base of a rounded or leaning target from its top.
    traversable = fringe | np.isnan(height)
    reached = target.copy()
    for _ in range(width):
        reached |= cv2.dilate(reached.view(np.uint8), _KERNEL_3X3).view(bool) & traversable
    return replace(observation, target=target | (reached & fringe))


def _find_wide_regions(mask: np.ndarray, target: np.ndarray, width: int) -> np.ndarray:
    """Return the regions of `mask` outside `target` that are at least `width` pixels wide."""
    closed = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, _KERNEL_3X3) & ~target
    disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width | 1, width | 1))
    return cv2.dilate(cv2.morphologyEx(closed, cv2.MORPH_OPEN, disk), _KERNEL_3X3).view(bool)


def _find_thin_walls(thin: np.ndarray, distant: np.ndarray, length: int) -> np.ndarray:
    """Return the straight segments of `thin`, at least `length` pixels long, that intersect `distant`."""
    walls, half = np.zeros_like(thin), length // 2
    if not (thin & distant).any():
        return walls
    for angle in np.linspace(0, np.pi, 32, endpoint=False):
        u, v = round(half * np.cos(angle)), round(half * np.sin(angle))
        line = cv2.line(
            np.zeros((2 * half + 1,) * 2, np.uint8), (half - u, half - v), (half + u, half + v), 1
        )
        segments = cv2.morphologyEx(thin.view(np.uint8), cv2.MORPH_OPEN, np.maximum(line, line[::-1, ::-1]))
        if (seeds := distant & segments.view(bool)).any():
            _, labels = cv2.connectedComponents(segments)
            walls |= np.isin(labels, labels[seeds])
    return walls
