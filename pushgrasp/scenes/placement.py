"""Placement of a scene on a cell's floor, inside its workspace and clear of its fixtures."""

from dataclasses import replace

import numpy as np

from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError
from pushgrasp.core.workspace import Workspace
from pushgrasp.scenes.floor import find_floor, get_footprints
from pushgrasp.scenes.scene import Scene

MAX_SHIFT = 0.03
"""The largest translation of a scene along each axis between rounds, in meters."""
CLEARANCE = 0.002
"""The initial distance between an object and a fixture, in meters."""


class SceneTooLargeError(InputError):
    """The sampled objects do not fit in the cell's free area."""


def find_free_area(cell: Cell) -> Workspace:
    """Return the largest rectangle of the floor without an obstacle; inside the bin, if there is one."""
    return find_floor(cell).free_area


def is_clear_of_obstacles(scene: Scene, cell: Cell) -> bool:
    """Return whether no object's footprint is within `CLEARANCE` of an obstacle's footprint."""
    footprints = get_footprints(find_floor(cell).obstacles)
    outlines = (body.vertices[:, :2] for body in scene.bodies if len(footprints))
    return not any(
        _intersects_any(footprints, xy.min(axis=0) - CLEARANCE, xy.max(axis=0) + CLEARANCE) for xy in outlines
    )


def randomize_placement(scene: Scene, rng: np.random.Generator, cell: Cell) -> Scene:
    """Return `scene` rotated and translated at random. No object's center leaves the workspace or bin.

    A scene that is yet to be poured is returned unchanged, because it must stay aligned with its walls.
    """
    if scene.pour:
        return scene
    area = find_free_area(cell)
    constraints = [(region, region.contains(scene.poses[:, :2])) for region in (area, cell.workspace)]
    for attempt in range(100):
        # A scene that fills the corners fits only at multiples of 90°, and with a smaller translation.
        angle = rng.uniform(0, 2 * np.pi) if attempt < 50 else rng.integers(4) * np.pi / 2
        shift = rng.uniform(-MAX_SHIFT, MAX_SHIFT, 2) * min(1, (99 - attempt) / 50)
        candidate = scene.rotate_and_translate(angle, area.centre, shift)
        margin = 0.01 * (attempt < 99)
        fits = all(region.contains(candidate.poses[mask, :2], margin).all() for region, mask in constraints)
        if fits and is_clear_of_obstacles(candidate, cell):
            return candidate
    return scene


def fit_to_cell(scene: Scene, cell: Cell) -> Scene:
    """Return `scene` on the cell's floor, moved into the free area only if its placement is invalid.

    A placement is valid if it is clear of the obstacles and the target is in the workspace. Without a
    target, every object must be in the workspace.
    """
    required_poses = scene.poses[[scene.target]] if isinstance(scene.target, int) else scene.poses
    if cell.workspace.contains(required_poses[:, :2]).all() and is_clear_of_obstacles(scene, cell):
        return _raise_onto_floor(scene, cell)
    return move_into_free_area(scene, cell)


def move_into_free_area(scene: Scene, cell: Cell) -> Scene:
    """Return `scene` on the floor, with the least rotation and translation that put it in the free area."""
    area = find_free_area(cell)
    points = np.concatenate([body.vertices[:, :2] for body in scene.bodies])
    center = (points.min(axis=0) + points.max(axis=0)) / 2
    for angle in np.radians(np.arange(0, 180, 3)):
        cos, sin = np.cos(angle), np.sin(angle)
        rotated = (points - center) @ np.array([[cos, sin], [-sin, cos]]) + center
        min_shift = area.low + CLEARANCE - rotated.min(axis=0)
        max_shift = area.high - CLEARANCE - rotated.max(axis=0)
        if (min_shift <= max_shift).all():
            scene = scene.rotate_and_translate(angle, center, np.clip(0, min_shift, max_shift))
            return _raise_onto_floor(replace(scene, fixtures=cell.fixtures), cell)
    (length, width), (area_length, area_width) = np.ptp(points, axis=0), area.high - area.low
    raise SceneTooLargeError(
        f"scene {scene.name} covers {length:.2f} × {width:.2f} m, "
        f"and the free area of cell {cell.name} is {area_length:.2f} × {area_width:.2f} m"
    )


def move_outliers_inward(scene: Scene, cell: Cell) -> Scene:
    """Move each object that extends beyond the free area into it, unless it would overlap another."""
    area, bodies = find_free_area(cell), list(scene.bodies)
    boxes = np.array([(body.vertices.min(axis=0), body.vertices.max(axis=0)) for body in bodies])[..., :2]
    for index, (low, high) in enumerate(boxes):
        shift = np.clip(0, area.low + 2 * CLEARANCE - low, area.high - 2 * CLEARANCE - high)
        if not _intersects_any(np.delete(boxes, index, axis=0), low + shift, high + shift):
            bodies[index] = bodies[index].translate(np.append(shift, 0))
            boxes[index] += shift
    return replace(scene, bodies=tuple(bodies))


def _raise_onto_floor(scene: Scene, cell: Cell) -> Scene:
    """Return `scene` translated upward until no object is below a floor that is higher than the table."""
    height = find_floor(cell).height
    if not height or not scene.bodies:
        return scene
    rise = max(height - min(body.vertices[:, 2].min() for body in scene.bodies), 0.0)
    return replace(scene, bodies=tuple(body.translate(np.array([0, 0, rise])) for body in scene.bodies))


def _intersects_any(boxes: np.ndarray, low: np.ndarray, high: np.ndarray) -> bool:
    """Return whether the rectangle from `low` to `high` overlaps any of the (N, 2, 2) `boxes`."""
    return bool(((boxes[:, 0] < high - 1e-9) & (low + 1e-9 < boxes[:, 1])).all(axis=1).any())
