"""Validation of a cell's layout: the arm's reach, the cameras' coverage, and the fixtures."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.core.action import TRAVEL_HEIGHT
from pushgrasp.core.camera import Camera
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError
from pushgrasp.core.kinematics import WRIST_YAWS, Kinematics
from pushgrasp.scenes.floor import can_be_floor, is_overhead

BASE_RADIUS = 0.2
"""The distance from the base's axis, in meters, within which a downward wrist collides with the arm."""
MIN_CAMERA_COVERAGE, MIN_TOTAL_COVERAGE = 0.05, 0.5
"""The fractions of the workspace that each camera, and all cameras together, must see."""

ErrorFactory = Callable[[str, str], InputError]
"""Returns the error for a cell file's key and a reason."""


def check_layout(cell: Cell, create_error: ErrorFactory) -> None:
    """Raise `create_error(key, reason)` for the first invalid part of `cell`."""
    workspace = cell.workspace
    axes = np.linspace(*workspace.x, 21), np.linspace(*workspace.y, 21)
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    nearest_to_base = np.clip(0.0, workspace.low, workspace.high)
    if reason := _find_descent_error(cell, np.vstack([grid, nearest_to_base]), WRIST_YAWS):
        raise create_error("workspace", f"{reason}. {_describe_reach(cell)}")
    try:
        Kinematics.from_cell(cell).park_joints  # noqa: B018
    except InputError as error:
        raise create_error("arm", str(error)) from error
    _check_fixtures(cell, grid, create_error)
    if cell.discard:
        if workspace.contains(cell.discard):
            raise create_error("discard", f"{list(cell.discard)} lies inside the workspace")
        if reason := _find_descent_error(cell, [cell.discard], (0.0,)):
            raise create_error("discard", f"{reason}. {_describe_reach(cell)}")
    _check_cameras(cell, np.pad(grid, ((0, 0), (0, 1))), create_error)
    if cell.robot and (park := cell.robot.park):
        if workspace.contains(park[:2]):
            raise create_error("robot.park", "lies over the workspace, where the arm would hide the objects")
        if reason := _find_park_error(cell, park):
            raise create_error("robot.park", reason)


def find_reach_error(cell: Cell, tips: ArrayLike, yaws: Sequence[float] = (0.0,)) -> str | None:
    """Return why the downward fingertips cannot reach all (N, 3) points `tips` at all `yaws`, or None."""
    points = np.asarray(tips, dtype=float)
    radii = np.hypot(points[:, 0], points[:, 1])
    if radii.min() < BASE_RADIUS:
        position = points[radii.argmin(), :2].round(3).tolist()
        return f"{position} is out of the arm's reach: it lies within {BASE_RADIUS} m of the base"
    try:
        Kinematics.from_cell(cell).solve_joints(points[:, None, None], np.array(yaws)[:, None])
    except InputError as error:
        return f"is out of the arm's reach: {error}"
    return None


def _find_descent_error(cell: Cell, xy: ArrayLike, yaws: Sequence[float]) -> str | None:
    """Return why the fingertips cannot descend from the travel height to the table at all (N, 2) points."""
    tips = [np.pad(xy, ((0, 0), (0, 1)), constant_values=z) for z in (0.0, TRAVEL_HEIGHT)]
    return find_reach_error(cell, np.vstack(tips), yaws)


def _describe_reach(cell: Cell) -> str:
    """Return a sentence on the region in which the arm can descend, with a workspace inside it."""
    from pushgrasp.control.reachability import can_descend, compute_radial_range

    kinematics = Kinematics.from_cell(cell)
    if (radial_range := compute_radial_range(kinematics)) is None:
        return "With this gripper, it cannot descend to the table anywhere in the workspace's direction"
    (inner, outer), angles = radial_range, kinematics.bearing + np.radians(np.arange(-180, 180))
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    blocked = np.flatnonzero(~can_descend(kinematics, (inner + outer) / 2 * directions))
    first, last = blocked[blocked < 180].max(initial=-1) + 1, blocked[blocked > 180].min(initial=360) - 1
    sentence = f"Pointing down, from z = 0 to {TRAVEL_HEIGHT} m, it reaches {inner:.3f} to {outer:.3f} m"
    sentence += " from the base's axis"
    if len(blocked):
        sentence += ", at azimuths from {:.0f}° to {:.0f}°".format(*np.degrees(angles[[first, last]]))
    points = _fit_square(cell, kinematics.bearing, inner, outer)
    if np.ptp(points[:, 0]) < 0.1 or not can_descend(kinematics, points).all():
        return sentence
    (left, near), (right, far) = points.min(axis=0), points.max(axis=0)
    return f"{sentence}, which includes x = [{left:g}, {right:g}], y = [{near:g}, {far:g}]"


def _fit_square(cell: Cell, bearing: float, inner: float, outer: float) -> np.ndarray:
    """Return a (25, 2) grid over a square between two radii, on the coordinate axis nearest to `bearing`.

    It is as large as the workspace's longer side and as near to its center as the radii permit.
    """
    workspace, margin = cell.workspace, 0.002
    max_side = (math.sqrt(5 * outer**2 - inner**2) - 2 * inner) / 2.5 - 2 * margin
    side = min(max_side, (workspace.high - workspace.low).max())
    far = max(math.hypot(*workspace.centre) + side / 2, inner + side + margin)
    far = min(far, math.sqrt(outer**2 - side**2 / 4) - margin)
    points = far - side * np.linspace(0, 1, 5)[:, None] + 1j * side * np.linspace(-0.5, 0.5, 5)
    points = points.ravel() * 1j ** round(bearing / (math.pi / 2))
    return np.column_stack([points.real, points.imag]).round(3) + 0.0


def _find_park_error(cell: Cell, tip: tuple[float, float, float]) -> str | None:
    """Return why the fingertips cannot wait at the world point `tip`, or None if they can."""
    if tip[2] < TRAVEL_HEIGHT:
        return f"must be at or above the travel height, {TRAVEL_HEIGHT} m, got z = {tip[2]:g}"
    return find_reach_error(cell, [tip])


def _check_fixtures(cell: Cell, grid: np.ndarray, create_error: ErrorFactory) -> None:
    """Check that the fixtures leave the gripper the discard place and some of the (N, 2) `grid` points.

    A floor obstructs neither, and nor does a fixture above the gripper at the travel height.
    """
    is_free = np.ones(len(grid), dtype=bool)
    gripper_top = TRAVEL_HEIGHT + cell.gripper.length
    for number, fixture in enumerate(cell.fixtures, 1):
        key = f"fixture[{number}]"
        if fixture.max[2] <= 0 or fixture.min[2] >= gripper_top:
            continue
        if not is_overhead(fixture) and fixture.footprint_contains((0, 0), margin=BASE_RADIUS / 3):
            raise create_error(key, "stands where the arm's base is, at the origin")
        if can_be_floor(fixture):
            continue
        is_free &= ~fixture.footprint_contains(grid)
        if not is_free.any():
            raise create_error(
                key,
                f"leaves none of the workspace free: it spans z = {fixture.min[2]:g} to "
                f"{fixture.max[2]:g} m, and the gripper needs z = 0 (the table) to {gripper_top:.2f} m",
            )
        if cell.discard and fixture.footprint_contains(cell.discard):
            raise create_error("discard", f"{list(cell.discard)} lies inside {key}")


def _check_cameras(cell: Cell, points: np.ndarray, create_error: ErrorFactory) -> None:
    """Check that the cameras are above the table and see enough of the (N, 3) workspace `points`."""
    is_covered = np.zeros(len(points), dtype=bool)
    for number, mount in enumerate(cell.mounts, 1):
        key, camera = f"camera[{number}]", mount.camera
        if (height := camera.world_from_camera[2, 3]) <= 0:
            raise create_error(
                key, f"is at z = {height:.3f}, not above the table; a pose is world from camera"
            )
        if mount.held_at and (reason := _find_park_error(cell, mount.held_at)):
            raise create_error(f"{key}.held_at", reason)
        in_image = _is_in_image(camera, points)
        if in_image.mean() < MIN_CAMERA_COVERAGE:
            raise create_error(key, f"does not see the workspace ({in_image.mean():.0%} of it is in view)")
        is_covered |= in_image
    if is_covered.mean() < MIN_TOTAL_COVERAGE:
        raise create_error(
            "camera", f"the cameras together see only {is_covered.mean():.0%} of the workspace"
        )


def _is_in_image(camera: Camera, points: np.ndarray) -> np.ndarray:
    """Return whether each (N, 3) world point projects into the image of `camera`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        u, v, depth = camera.project(points).T
    return (depth > 0) & (u >= 0) & (u < camera.shape[1]) & (v >= 0) & (v < camera.shape[0])
