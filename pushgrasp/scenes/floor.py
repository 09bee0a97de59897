"""The floor of a cell: the surface that carries the objects, the bin around it, and its free area."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pushgrasp.core.action import TRAVEL_HEIGHT
from pushgrasp.core.cell import Cell, Fixture
from pushgrasp.core.errors import InputError
from pushgrasp.core.workspace import Workspace

MAX_FLOOR_HEIGHT = 0.1
"""Meters. A fixture with a higher top is always an obstacle, and never a floor."""
MIN_FLOOR_SIDE = 0.05
"""Meters: the shortest side of a floor, a bin or a free area."""
_MAX_WALL_GAP = 0.01
"""Meters between two walls that still close a bin."""


@dataclass(frozen=True, eq=False)
class Floor:
    """The horizontal surface on which scenes are built: the table, or the top of a low, wide fixture."""

    height: float
    """World z in meters."""
    free_area: Workspace
    """The largest rectangle of the workspace without an obstacle; inside the bin, if there is one."""
    bin: Workspace | None
    """The bounding rectangle of the region that walls enclose, or None if there is no such region."""
    obstacles: tuple[Fixture, ...]
    """The fixtures that rise above the floor and are not overhead."""


def is_overhead(fixture: Fixture) -> bool:
    """Return whether `fixture` lies wholly above the space that objects occupy, as a beam or ceiling does."""
    return fixture.min[2] >= TRAVEL_HEIGHT


def can_be_floor(fixture: Fixture) -> bool:
    """Return whether `fixture` is low and wide enough to carry objects."""
    shortest_side = np.subtract(fixture.max, fixture.min)[:2].min()
    return 0 < fixture.max[2] <= MAX_FLOOR_HEIGHT and bool(shortest_side >= MIN_FLOOR_SIDE)


def get_footprints(fixtures: tuple[Fixture, ...]) -> np.ndarray:
    """Return the low and high (x, y) corners of each fixture, shape (N, 2, 2)."""
    return np.reshape([(fixture.min[:2], fixture.max[:2]) for fixture in fixtures], (-1, 2, 2))


@functools.lru_cache(maxsize=64)
def find_floor(cell: Cell) -> Floor:
    """Return the floor of `cell`: one inside a bin if possible, and then the one with the most free area."""
    heights = sorted({0.0, *(fixture.max[2] for fixture in cell.fixtures if can_be_floor(fixture))})
    floors = [floor for height in heights if (floor := _build_floor(cell, height))]
    if not floors:
        raise InputError(f"cell {cell.name}: its fixtures leave no {MIN_FLOOR_SIDE} m square for objects")
    return max(floors, key=lambda floor: (floor.bin is not None, _compute_area(floor.free_area)))


def _build_floor(cell: Cell, height: float) -> Floor | None:
    """Return the floor at z = `height`, or None if it has no free area."""
    workspace = cell.workspace
    obstacles = tuple(box for box in cell.fixtures if box.max[2] > height and not is_overhead(box))
    footprints = get_footprints(obstacles)
    bounds = np.array([workspace.low, workspace.high])
    supports = get_footprints(tuple(box for box in cell.fixtures if box.max[2] == height))
    supports = supports if height else bounds[None]
    interior = _find_bin_interior(footprints, bounds)
    if interior is not None:
        bounds = interior.clip(*bounds)
    edges = _compute_edges(np.concatenate([footprints, supports, bounds[None]]).clip(*bounds))
    free = _rasterize_boxes(supports, edges) & ~_rasterize_boxes(footprints, edges)
    rectangle = _find_largest_rectangle(free, edges)
    if rectangle is None:
        return None
    bin_area = None if interior is None else _create_area(interior, workspace.resolution)
    return Floor(height, _create_area(rectangle, workspace.resolution), bin_area, obstacles)


def _create_area(corners: np.ndarray, resolution: float) -> Workspace:
    (min_x, min_y), (max_x, max_y) = corners
    return Workspace((min_x, max_x), (min_y, max_y), resolution)


def _find_bin_interior(footprints: np.ndarray, bounds: np.ndarray) -> np.ndarray | None:
    """Return the (2, 2) corners of the enclosed region that overlaps `bounds` most, or None.

    A region that contains the arm's base is a fence around the robot, and not a bin.
    """
    if len(footprints) < 4:
        return None
    padding = np.array([[-0.5], [0.5]]) * _MAX_WALL_GAP
    walls = footprints + padding
    edges = _compute_edges(walls)
    labels, _ = ndimage.label(np.pad(~_rasterize_boxes(walls, edges), 1, constant_values=True))
    best_interior, best_overlap = None, 0.0
    # Label 1 is the outside, as it contains the padding.
    for slices in ndimage.find_objects(labels[1:-1, 1:-1])[1:]:
        limits = [edge[[span.start, span.stop]] for edge, span in zip(edges, slices, strict=True)]
        interior = (np.transpose(limits) + padding).round(9)
        sides = np.ptp(interior.clip(*bounds), axis=0)
        contains_base = (interior[0] < 0).all() and (interior[1] > 0).all()
        if sides.min() >= MIN_FLOOR_SIDE and not contains_base and sides.prod() > best_overlap:
            best_interior, best_overlap = interior, sides.prod()
    return best_interior


def _compute_edges(boxes: np.ndarray) -> list[np.ndarray]:
    """Return the sorted, distinct x and y coordinates of (N, 2, 2) boxes, which define an irregular grid."""
    return [np.unique(boxes[..., axis].round(9)) for axis in range(2)]


def _rasterize_boxes(boxes: np.ndarray, edges: list[np.ndarray]) -> np.ndarray:
    """Return the [x, y] mask of the elements of the irregular grid that lie in any of the (N, 2, 2) boxes."""
    centers = [(edge[:-1] + edge[1:]) / 2 for edge in edges]
    in_x, in_y = (
        (boxes[:, :1, axis] < centers[axis]) & (centers[axis] < boxes[:, 1:, axis]) for axis in (0, 1)
    )
    return in_x.T.astype(np.float32) @ in_y.astype(np.float32) > 0


def _find_largest_rectangle(free: np.ndarray, edges: list[np.ndarray]) -> np.ndarray | None:
    """Return the (2, 2) corners of the largest rectangle in the [x, y] mask `free`, or None if too narrow."""
    x_edges, y_edges = edges
    best_corners, best_area = None, 0.0
    for start in range(len(free)):
        # Row i is the strip from x_edges[start] to x_edges[start + i + 1].
        strips = np.logical_and.accumulate(free[start:])
        run_starts = np.maximum.accumulate(np.where(strips, y_edges[0], y_edges[1:]), axis=1)
        x_sides, y_sides = x_edges[start + 1 :, None] - x_edges[start], y_edges[1:] - run_starts
        areas = np.where(np.minimum(x_sides, y_sides) >= MIN_FLOOR_SIDE, x_sides * y_sides, 0.0)
        row, column = np.unravel_index(areas.argmax(), areas.shape)
        if areas[row, column] > best_area:
            low, high = (
                (x_edges[start], run_starts[row, column]),
                (x_edges[start + row + 1], y_edges[column + 1]),
            )
            best_corners, best_area = np.array([low, high]), areas[row, column]
    return best_corners


def _compute_area(rectangle: Workspace) -> float:
    return float(np.prod(rectangle.high - rectangle.low))
