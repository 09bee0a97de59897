"""Obstacle inference for heightmaps: height bounds in occluded regions, fixtures and immovable walls."""

import cv2
import numba
import numpy as np

from pushgrasp.core.action import TRAVEL_HEIGHT
from pushgrasp.core.cell import Cell, Fixture
from pushgrasp.core.observation import Observation

LOCAL_RESOLUTION = 0.002
"""The resolution of a local heightmap, in meters per pixel."""
MAX_HEIGHT_MM = 254
"""The height at which a local heightmap saturates, in millimeters. The gripper never passes over it."""
MIN_SHADOW_SLOPE, DEFAULT_SHADOW_SLOPE, MAX_SHADOW_SLOPE = 0.4, 0.6, 1.0
"""Slopes of the camera ray that bounds an occlusion shadow. The default applies without a cell."""
MAX_HOLE_RADIUS = 0.014
"""Missing depth within this many meters of an observed pixel is a sensor hole, not a void."""
MAX_MOVABLE_LENGTH, MAX_TRUNCATED_LENGTH = 0.30, 0.18
"""The maximum length in meters of a pushable object, and of a thin one that the map's border truncates."""
MAX_WALL_THICKNESS = 0.05
WRIST_HEIGHT = 0.16
"""The vertical extent of the arm's wrist above the flange, in meters."""
MIN_FLOOR_WIDTH = 0.05
"""The minimum side, in meters, of a fixture that can support the target."""
FIXTURE_TOLERANCE = 0.01
"""An observed height within this many meters of a fixture's vertical extent belongs to the fixture."""
_MIN_WALL_HEIGHT_MM, _MAX_WALL_STEP_MM, _MAX_CLUSTER_HEIGHT_MM = 15, 14, 65
PILE_HALF_WIDTH = 0.15
"""Half the side, in meters, of the square around the target that a pile must cover."""
_PILE_RELIEF_MM = 30
_COLOR_TOLERANCE = 45
"""The maximum difference per 8-bit channel between pixels of one wall."""


def estimate_shadow_slope(cell: Cell | None, xy: np.ndarray) -> float:
    """Return the slope of the steepest camera ray that reaches world position `xy`."""
    if cell is None or not cell.mounts:
        return DEFAULT_SHADOW_SLOPE
    positions = np.array([camera.world_from_camera[:3, 3] for camera in cell.cameras])
    slopes = positions[:, 2] / (np.linalg.norm(positions[:, :2] - xy, axis=1) + 0.08)
    return float(np.clip(slopes.max(), MIN_SHADOW_SLOPE, MAX_SHADOW_SLOPE))


def estimate_shadow_heights(
    height_mm: np.ndarray, unobserved: np.ndarray, slope: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the estimated height, its upper bound and the void mask, each (S, S) uint8.

    A surface in an occlusion shadow lies below the camera ray that grazes the occluder.

    Args:
        height_mm: (S, S) uint8 observed heights.
        unobserved: (S, S) bool, true where the height is missing.
        slope: The slope of that camera ray.
    """
    ray_height = _propagate_heights(height_mm, unobserved, 1000 * LOCAL_RESOLUTION * slope)
    shallowest_ray_height = _propagate_heights(
        height_mm, unobserved, 1000 * LOCAL_RESOLUTION * MIN_SHADOW_SLOPE
    )
    voids = shallowest_ray_height < -1000 * MAX_HOLE_RADIUS * MIN_SHADOW_SLOPE
    if voids.any():
        # Extend each void to the boundary of the observed region.
        kernel = np.ones((2 * round(MAX_HOLE_RADIUS / LOCAL_RESOLUTION) + 3,) * 2, np.uint8)
        voids = (shallowest_ray_height < 0) & cv2.dilate(voids.view(np.uint8), kernel).view(bool)
    upper_bound = np.where(voids, MAX_HEIGHT_MM, ray_height.clip(0) + 0.99 * unobserved).astype(np.uint8)
    neighbor_height = cv2.dilate(height_mm, np.ones((3, 3), np.uint8))
    has_observed_neighbor = cv2.erode(unobserved.view(np.uint8), np.ones((3, 3), np.uint8)) == 0
    filled = np.where(has_observed_neighbor, neighbor_height, upper_bound * ~voids)
    return np.where(unobserved, filled, height_mm), upper_bound, voids.view(np.uint8)


@numba.njit(cache=True, fastmath=True)
def _propagate_heights(height_mm: np.ndarray, unobserved: np.ndarray, drop_per_pixel: float) -> np.ndarray:
    """Set each unobserved pixel to the maximum of the observed heights minus `drop_per_pixel` × distance."""
    size = len(height_mm)
    heights = np.full((size + 2, size + 2), -1e3, np.float32)
    for row in range(size):
        for column in range(size):
            if not unobserved[row, column]:
                heights[row + 1, column + 1] = height_mm[row, column]
    for step, first in ((1, 1), (-1, size)):
        for row in range(first, first + step * size, step):
            previous_row = heights[row - step]
            for column in range(first, first + step * size, step):
                if unobserved[row - 1, column - 1]:
                    axial = max(previous_row[column], heights[row, column - step]) - drop_per_pixel
                    diagonal = max(previous_row[column - 1], previous_row[column + 1]) - 1.35 * drop_per_pixel
                    heights[row, column] = max(heights[row, column], axial, diagonal)
    return heights[1:-1, 1:-1]


def compute_movable_height(observation: Observation, fixtures: tuple[Fixture, ...]) -> np.ndarray:
    """Return the (H, W) float32 height of movable objects in meters: 0 on fixtures and unobserved pixels."""
    height = np.nan_to_num(observation.height)
    bounds = _stack_bounds(fixtures)
    corners = observation.workspace.to_cell(bounds[..., :2] + np.array([[-2], [3]]) * LOCAL_RESOLUTION).clip(
        0
    )
    for ((top, left), (bottom, right)), (min_z, max_z) in zip(corners, bounds[..., 2].tolist(), strict=True):
        region = height[top:bottom, left:right]
        region *= (region > max_z + FIXTURE_TOLERANCE) | (region < min_z - FIXTURE_TOLERANCE)
    return height


def rasterize_fixtures(
    cell: Cell, coordinates: np.ndarray, point: np.ndarray, target_height: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the fixtures' (S, S) uint8 height in millimeters, their wall mask and the floor's z in meters.

    The floor is the highest fixture that supports the target, or else the table. Fixtures above the floor are
    walls. Fixtures that the gripper and wrist pass under at the travel height are omitted.

    Args:
        cell: Provides the fixtures and the gripper.
        coordinates: (S, 2) ascending world x of each column and y of each row.
        point: The world (x, y) of the target.
        target_height: The z of the target's highest point, in meters.
    """
    bounds = _stack_bounds(cell.fixtures)
    bounds = bounds[bounds[:, 0, 2] < TRAVEL_HEIGHT + cell.gripper.length + WRIST_HEIGHT]
    low, high, tops = bounds[:, 0, :2], bounds[:, 1, :2], bounds[:, 1, 2]
    supports = ((low <= point) & (point <= high) & (high - low >= MIN_FLOOR_WIDTH)).all(axis=1)
    floor_z = float(tops[supports & (tops < target_height + FIXTURE_TOLERANCE)].max(initial=0.0))
    starts = [coordinates[:, axis].searchsorted(low[:, axis] - LOCAL_RESOLUTION, "right") for axis in (1, 0)]
    stops = [coordinates[:, axis].searchsorted(high[:, axis] + LOCAL_RESOLUTION, "left") for axis in (1, 0)]
    height_mm, walls = np.zeros((2, len(coordinates), len(coordinates)), np.uint8)
    # In order of ascending height, so that the highest fixture at each pixel is written last.
    for index in tops.argsort():
        region = np.s_[starts[0][index] : stops[0][index], starts[1][index] : stops[1][index]]
        height_mm[region] = min(max(round(1000 * tops[index]), 0), MAX_HEIGHT_MM)
        walls[region] = tops[index] > floor_z
    return height_mm, walls, floor_z


def _stack_bounds(fixtures: tuple[Fixture, ...]) -> np.ndarray:
    """Return the minimum and maximum corner of each fixture, shape (N, 2, 3)."""
    return np.reshape([(fixture.min, fixture.max) for fixture in fixtures], (-1, 2, 3))


def estimate_pile_base(height_mm: np.ndarray, observed: np.ndarray) -> int:
    """Return the height in millimeters of the low points of a pile that covers the floor of a bin.

    The (S, S) `height_mm` is tested at its `observed` pixels near the center. Returns 0 for a visible floor.
    """
    margin = max(len(height_mm) // 2 - round(PILE_HALF_WIDTH / LOCAL_RESOLUTION), 0)
    region = (slice(margin, len(height_mm) - margin, 2),) * 2
    heights = np.sort(height_mm[region][observed[region]], kind="stable")
    base_mm = int(heights[len(heights) // 10]) if len(heights) else 0
    return base_mm if base_mm > _MIN_WALL_HEIGHT_MM else 0


def find_walls(
    height_mm: np.ndarray,
    color: np.ndarray,
    target: np.ndarray,
    in_workspace: np.ndarray,
    in_pile: bool = False,
) -> np.ndarray:
    """Return the (S, S) uint8 mask of continuous surfaces that are too large to push.

    A low surface adjacent to `target` may be a cluster of equally high blocks, so it is a wall only if its
    pixels of one color are too large as well. If the target is `in_pile`, that applies to every surface up
    to about the target's height.
    """
    pile_top_mm = int((height_mm * target).max()) + _PILE_RELIEF_MM if in_pile else 0
    height_mm = height_mm * in_workspace * (1 - target)
    walls = _find_oversized_surfaces(height_mm, in_workspace)
    if not walls.any():
        return walls
    _, labels = cv2.connectedComponents(walls)
    adjacent_labels = labels[cv2.dilate(target, np.ones((7, 7), np.uint8)) > 0]
    tall_labels = np.unique(labels[height_mm > _MAX_CLUSTER_HEIGHT_MM])
    clusters = np.isin(labels, np.setdiff1d(adjacent_labels, [0, *tall_labels]))
    clusters |= (walls > 0) & (height_mm <= pile_top_mm)
    walls[clusters], remaining = 0, clusters.copy()
    # A wall is long, so its color is among the most frequent.
    for _ in range(4):
        if remaining.any():
            counts = np.bincount(np.ravel_multi_index(tuple(color[remaining].T // 16), (16, 16, 16)))
            mode = 16.0 * np.array(np.unravel_index(counts.argmax(), (16, 16, 16))) + 8
            similar = (np.abs(color - mode) < _COLOR_TOLERANCE).all(axis=2)
            walls |= _find_oversized_surfaces(height_mm * (clusters & similar), in_workspace)
            remaining &= ~similar
    return walls


def remove_wall_fragments(is_tall: np.ndarray, walls: np.ndarray) -> np.ndarray:
    """Return the (S, S) bool mask `is_tall` without the `walls` of `find_walls` and their fragments.

    A wall's sloping side is too steep to be detected, and remains as a thin strip attached to the wall. A
    wide object is kept even if it touches a wall, and so is a thin one that does not.
    """
    kernel = np.ones((7, 7), np.uint8)
    _, labels = cv2.connectedComponents(is_tall.view(np.uint8))
    is_attached = np.isin(labels, labels[is_tall & (walls > 0)])
    is_wide = cv2.morphologyEx((is_tall > walls).view(np.uint8), cv2.MORPH_OPEN, kernel) > 0
    return is_tall & (is_wide | ~is_attached) & (cv2.dilate(walls, kernel) == 0)


def _find_oversized_surfaces(height_mm: np.ndarray, in_workspace: np.ndarray) -> np.ndarray:
    kernel = np.ones((3, 3), np.uint8)
    # The top of a wall may be one pixel wide; dilation gives it an interior.
    dilated = cv2.dilate(height_mm, np.ones((5, 5), np.uint8))
    gradient = cv2.morphologyEx(dilated, cv2.MORPH_GRADIENT, kernel)
    smooth = (dilated > _MIN_WALL_HEIGHT_MM) & (gradient < _MAX_WALL_STEP_MM)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(smooth.view(np.uint8))
    diagonals = LOCAL_RESOLUTION * np.hypot(stats[:, cv2.CC_STAT_WIDTH], stats[:, cv2.CC_STAT_HEIGHT])
    lengths = LOCAL_RESOLUTION * stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(axis=1)
    border = cv2.erode(in_workspace, np.ones((7, 7), np.uint8), borderValue=(0,)) == 0
    is_truncated = np.bincount(labels[border], minlength=len(stats)) > 0
    # A row or cluster of equally high blocks can be as long as a wall, but it ends inside the map.
    is_thin = LOCAL_RESOLUTION**2 * stats[:, cv2.CC_STAT_AREA] < MAX_WALL_THICKNESS * diagonals
    is_fixed = (lengths > MAX_MOVABLE_LENGTH) | (
        is_truncated & (diagonals > np.where(is_thin, MAX_TRUNCATED_LENGTH, MAX_MOVABLE_LENGTH))
    )
    is_fixed[0] = False
    walls = cv2.dilate(is_fixed.view(np.uint8).take(np.asarray(labels, np.int32)), kernel)
    return walls * (height_mm > _MIN_WALL_HEIGHT_MM)
