"""Locates the floor under the target, a table or a bin's bottom, and converts heights above it to world z."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pushgrasp.core.action import PUSH_LENGTH, TRAVEL_HEIGHT, Action
from pushgrasp.core.camera import Camera
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError
from pushgrasp.core.gripper import Gripper
from pushgrasp.perception.gravity import WALL_ANGLES, select_floor_plane
from pushgrasp.perception.planes import (
    CONCLUSIVE_SCORE,
    MAX_LEVEL_ANGLE,
    compute_inlier_tolerance,
    find_boundary_planes,
    fit_level_plane,
)

Z_TOLERANCE = 0.02
"""The maximum distance in meters between a visible floor and the z at which a pose or a cell puts it."""
NEIGHBORHOOD_RADIUS = 0.2
"""Points within this horizontal distance of the target, in meters, constrain an occluded floor."""


@dataclass(frozen=True, eq=False)
class FloorPlane:
    """The plane z = slope · (x, y) + offset, in the world frame of `camera`."""

    camera: Camera
    slope: np.ndarray
    """(2,)."""
    offset: float
    is_visible: bool = True
    """False if the plane was not fitted, because objects cover the floor."""

    @property
    def tilt(self) -> float:
        """The angle from horizontal, in radians."""
        return math.atan(np.linalg.norm(self.slope))

    def compute_z(self, xy: np.ndarray) -> np.ndarray:
        """Return the plane's z at the (..., 2) world positions `xy`."""
        return xy @ self.slope + self.offset

    @property
    def leveled_camera(self) -> Camera:
        """A camera that maps points to their world x and y and their height above the plane.

        The transform is a shear, which keeps the world's z axis vertical, so `Camera.project` is invalid.
        """
        shear = np.eye(4)
        shear[2] = (*-self.slope, 1, -self.offset)
        return replace(self.camera, world_from_camera=shear @ self.camera.world_from_camera)

    def transform_to_world(self, action: Action, gripper: Gripper) -> Action:
        """Convert the heights of `action` to world z, keeping the planned clearance of the uphill finger.

        The result of a grasp or removal always has an explicit `opening`.
        """
        if action.primitive in ("grasp", "remove"):
            action = replace(action, opening=action.opening or gripper.opening)
        half_extents = ((action.opening or 0.0) / 2 + gripper.finger_thickness, gripper.finger_width / 2)
        clearance = np.abs(self.slope @ action.pose[:2, :2]) @ half_extents
        points = np.array([action.position, action.end or action.position])
        points[:, 2] += self.compute_z(points[:, :2]) + clearance
        start, stroke = points[0], points[1] - points[0]
        end = start + stroke * PUSH_LENGTH / max(float(np.linalg.norm(stroke)), PUSH_LENGTH)
        return replace(action, position=tuple(start), end=tuple(end) if action.end else None)


def fit_floor(points: np.ndarray, target_points: np.ndarray, camera: Camera) -> FloorPlane:
    """Fit the floor in a frame without a pose, and replace the pose of `camera` by one relative to it.

    The world's origin is the point of the floor below the camera, with z up and x toward the image's right.

    Args:
        points: (N, 3) points of everything but the target, in the optical frame.
        target_points: (M, 3) points of the target, in the optical frame.
        camera: Provides the intrinsics.
    """
    target = np.median(target_points, axis=0)
    planes = find_boundary_planes(points, target)
    if not planes:
        raise InputError(
            "no flat table is visible around the target: give the camera's pose (--pose), with which the "
            "floor need not be visible, or check the depth scale and the intrinsics"
        )
    if (plane := select_floor_plane(planes, target_points)) is None:
        raise InputError(
            "cannot tell the floor from a wall or a bin's side in this frame: give the camera's pose (--pose)"
        )
    plane = fit_level_plane(points, target, plane.normal) or plane
    right = np.eye(3)[0 if abs(plane.normal[0]) < 0.95 else 1]
    x_axis = right - (right @ plane.normal) * plane.normal
    x_axis /= np.linalg.norm(x_axis)
    pose = np.eye(4)
    pose[:3, :3], pose[2, 3] = (x_axis, np.cross(plane.normal, x_axis), plane.normal), plane.offset
    return FloorPlane(replace(camera, world_from_camera=pose), np.zeros(2), 0.0)


def locate_floor(
    points: np.ndarray, target_points: np.ndarray, camera: Camera, cell: Cell | None = None
) -> FloorPlane:
    """Return the floor under the pose of `camera`. The points are those of `fit_floor`.

    A visible level floor is fitted, at any z. An occluded one is at z = 0, unless the points contradict
    that; it is then at the lowest point near the target. `cell` adds the floors and walls of its fixtures.
    """
    rotation, position = camera.world_from_camera[:3, :3], camera.world_from_camera[:3, 3]
    target = np.median(target_points, axis=0)
    world_target = rotation @ target + position
    offsets = (np.vstack([points, target]) - target) @ rotation.T
    is_near = (np.hypot(*offsets[:, :2].T) < NEIGHBORHOOD_RADIUS) & (offsets[:, 2] > -2 * TRAVEL_HEIGHT)
    neighborhood = offsets[is_near] + world_target
    lowest_z = float(np.percentile(neighborhood[:, 2], 1))
    allows_zero = lowest_z > -Z_TOLERANCE and (lowest_z if cell else world_target[2]) < TRAVEL_HEIGHT
    occluded_floor = FloorPlane(camera, np.zeros(2), 0.0 if allows_zero else lowest_z, is_visible=False)

    plane = fit_level_plane(points, target, rotation[2])
    if plane is None or plane.score < CONCLUSIVE_SCORE:
        _validate_up_direction(points, target_points, rotation[2], allows_zero)
    if plane is None:
        return occluded_floor
    normal = rotation @ plane.normal
    floor = FloorPlane(camera, -normal[:2] / normal[2], float((normal @ position - plane.offset) / normal[2]))
    floor_z = float(floor.compute_z(world_target[:2]))
    fixtures = cell.fixtures if cell else ()
    levels = [0.0, *(fixture.max[2] for fixture in fixtures if fixture.footprint_contains(world_target[:2]))]
    if abs(floor_z - (level := min(levels, key=lambda z: abs(z - floor_z)))) <= Z_TOLERANCE:
        return replace(floor, offset=floor.offset - level)

    # A level plane at another z is either the floor, or the top of a layer of objects above z = 0.
    heights = neighborhood[:, 2] - floor.compute_z(neighborhood[:, :2])
    tolerance = compute_inlier_tolerance(target)
    inliers = neighborhood[np.abs(heights) < tolerance]
    is_lowest_surface = len(inliers) > 0.02 * len(heights) and np.mean(heights < -3 * tolerance) < 0.01
    if allows_zero and (not is_lowest_surface or (cell is not None and _is_inside_bin(inliers, cell))):
        return occluded_floor
    return floor


def _is_inside_bin(points: np.ndarray, cell: Cell) -> bool:
    """Return whether most of the (N, 3) world `points` lie in the bounding box of the cell's fixtures."""
    if not cell.fixtures:
        return False
    low = np.min([fixture.min for fixture in cell.fixtures], axis=0)
    high = np.max([fixture.max for fixture in cell.fixtures], axis=0)
    return bool(((points >= low) & (points <= high)).all(axis=1).mean() > 0.9)


def _validate_up_direction(
    points: np.ndarray, target_points: np.ndarray, up: np.ndarray, allows_zero: bool
) -> None:
    """Raise `InputError` if the frame contradicts `up`, the pose's z axis in the optical frame."""
    target = np.median(target_points, axis=0)
    plane = select_floor_plane(find_boundary_planes(points, target), target_points)
    problem = "the camera is below the target" if target @ up > 0 else None
    if plane is not None and plane.score >= CONCLUSIVE_SCORE:
        tilt = math.acos(np.clip(plane.normal @ up, -1, 1))
        is_wall = allows_zero and WALL_ANGLES[0] < math.degrees(tilt) < WALL_ANGLES[1]
        if tilt > MAX_LEVEL_ANGLE and not is_wall:
            problem = f"the table is tilted by {math.degrees(tilt):.0f}°"
    if problem:
        raise InputError(
            f"under this pose {problem}: the pose must be that of this camera's optical frame, map camera to "
            "world (not the inverse), and have the world's z up; or omit the pose"
        )
