"""Where an item's center is, and whether the item must be grasped again before it can be placed accurately.

An object that was partly covered has an unknown center. One that lay on others, or is held at one end, does
not keep its pose when it is released. Such an item is first put down on a free part of the workspace.
"""

import cv2
import numpy as np

from pushgrasp.core.action import Action
from pushgrasp.core.cell import Cell
from pushgrasp.core.observation import Observation
from pushgrasp.envs.grasp_evidence import HEIGHT_TOLERANCE
from pushgrasp.scenes.floor import can_be_floor

MAX_LEVER_ARM = 0.025
"""The distance from the closing axis to the item's center at which it may pivot in the fingers, in meters."""
MAX_SUPPORTED_FRACTION = 0.03
"""The fraction of a flat item's footprint that may show another object once the item is lifted."""
MAX_DISTURBED_AREA = 2e-4
"""The area outside an uncovered item's footprint whose height may change as it is lifted, in m²."""
MAX_OCCLUDING_AREA = 1e-4
"""The area that higher surfaces may have within two pixels of an uncovered item's outline, in m²."""
MIN_CLEARANCE = 0.01
"""The distance that a staged item keeps from other objects, in meters."""
_EDGE_MARGIN_PIXELS = 10
"""The width around the workspace that counts as free. The item itself stays inside."""
_FOOTPRINT_SAMPLE_COUNT = 100
_KERNEL = np.ones((3, 3), np.uint8)


def get_floor_height(cell: Cell, xy: np.ndarray | tuple[float, ...]) -> float:
    """Return the height of the table, or of the fixture that forms the floor, at the world point `xy`."""
    floors = [fixture for fixture in cell.fixtures if can_be_floor(fixture)]
    return max((floor.max[2] for floor in floors if floor.footprint_contains(xy)), default=0.0)


def estimate_center(observation: Observation, floor_height: float) -> np.ndarray:
    """Return the world (x, y) centroid of the volume between the floor and the target's visible surface."""
    mask = observation.target & np.isfinite(observation.height)
    thickness = np.maximum(observation.height[mask] - floor_height, HEIGHT_TOLERANCE)
    return np.average(observation.workspace.to_world(np.argwhere(mask)), axis=0, weights=thickness)


def needs_regrasp(before: Observation, after: Observation, action: Action, floor_height: float) -> bool:
    """Return whether the target of `before`, which `action` has lifted by `after`, may miss its position."""
    if (
        abs((estimate_center(before, floor_height) - action.position[:2]) @ action.pose[:2, 1])
        > MAX_LEVER_ARM
    ):
        return True
    footprint = before.target.view(np.uint8)
    if _measure_occluding_area(before) > MAX_OCCLUDING_AREA:
        return True
    heights = after.height[cv2.erode(footprint, _KERNEL) > 0]
    if (heights > floor_height + HEIGHT_TOLERANCE).sum() > MAX_SUPPORTED_FRACTION * len(heights):
        return True
    is_outside = cv2.dilate(footprint, _KERNEL, iterations=2) == 0
    is_changed = is_outside & (np.abs(after.height - before.height) > HEIGHT_TOLERANCE)
    disturbed = cv2.morphologyEx(is_changed.view(np.uint8), cv2.MORPH_OPEN, _KERNEL)
    return bool(disturbed.sum() * before.workspace.resolution**2 > MAX_DISTURBED_AREA)


def find_staging_offset(before: Observation, after: Observation, floor_height: float) -> np.ndarray | None:
    """Return the world (x, y) translation that gives the target of `before` the most clearance in `after`.

    The result is None if the clearance is below `MIN_CLEARANCE`.
    """
    is_free = (np.abs(after.height - floor_height) < HEIGHT_TOLERANCE).view(np.uint8)
    is_free = np.pad(cv2.morphologyEx(is_free, cv2.MORPH_CLOSE, _KERNEL), _EDGE_MARGIN_PIXELS, "edge")
    inside = slice(_EDGE_MARGIN_PIXELS + 1, -_EDGE_MARGIN_PIXELS - 1)
    distances = cv2.distanceTransform(np.pad(is_free, 1), cv2.DIST_L2, 3)[inside, inside]
    distances = distances * after.workspace.resolution
    pixels = np.argwhere(before.target)
    corner = pixels.min(axis=0)
    row_count, column_count = np.subtract(distances.shape, np.ptp(pixels, axis=0))
    clearances = np.full((row_count, column_count), np.inf)
    for row, column in pixels[:: max(len(pixels) // _FOOTPRINT_SAMPLE_COUNT, 1)] - corner:
        clearances = np.minimum(clearances, distances[row : row + row_count, column : column + column_count])
    best = np.unravel_index(clearances.argmax(), clearances.shape)
    return None if clearances[best] < MIN_CLEARANCE else (best - corner)[::-1] * after.workspace.resolution


def _measure_occluding_area(observation: Observation) -> float:
    """Return the area beside the target, in m², that is higher than it or outside the workspace."""
    height = np.pad(np.nan_to_num(observation.height), 2, constant_values=np.inf)
    target = np.pad(observation.target, 2)
    target_height = cv2.dilate(np.where(target, height, -1).astype(np.float32), _KERNEL, iterations=2)
    is_occluding = ~target & (target_height >= 0) & (height > target_height + HEIGHT_TOLERANCE)
    return float(is_occluding.sum() * observation.workspace.resolution**2)
