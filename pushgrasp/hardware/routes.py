"""Routes of a real arm between primitives: around the base, and over the fixtures."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from pushgrasp.control.solids import compute_overhang
from pushgrasp.core.action import TRAVEL_HEIGHT
from pushgrasp.core.cell import Cell
from pushgrasp.core.kinematics import Kinematics
from pushgrasp.core.pose import project_to_height

MAX_BASE_ROTATION = math.radians(45)
"""The largest rotation about the base in one straight move, which could otherwise cross the base."""
MAX_APPROACH_ROTATION = math.radians(15)
"""The largest rotation of the approach axis in one straight move."""
POSE_TOLERANCE = 0.002
"""The distance within which the arm is at a pose, in meters."""
FIXTURE_CLEARANCE = 0.02
"""The height at which the gripper and its load pass over a fixture, in meters."""
_LOAD_RADIUS = 0.15
"""The horizontal distance from the fingertips within which the gripper or its load may meet a fixture."""


def plan_escape(start: np.ndarray) -> np.ndarray:
    """Return the (4, 4) fingertip pose `start`, withdrawn along its approach axis to the travel height."""
    if start[2, 3] >= TRAVEL_HEIGHT - POSE_TOLERANCE:
        return start
    return _translate_pose(start, project_to_height(start[:3, 3], start[:3, 2], TRAVEL_HEIGHT))


def generate_routes(
    cell: Cell, start: np.ndarray, goal: np.ndarray, gap: float, load_depth: float = 0.0
) -> Iterator[list[np.ndarray]]:
    """Yield unchecked routes from the fingertip pose `start` to `goal`, the one with most clearance first.

    A route is the (4, 4) poses after `start`. It rises vertically to a transit height, swings about the base
    and descends vertically. The last one stays at the heights of its ends.

    Args:
        cell: The arm and the fixtures.
        start: A pose at or above the travel height.
        goal: Another such pose.
        gap: The gap between the pads, in meters.
        load_depth: The distance by which a held object extends below the fingertips, in meters.
    """
    direct = _plan_swing(cell, start, goal)
    overhang = max(compute_overhang(cell.gripper, gap, pose[2, :3]) for pose in (start, goal))
    corners = np.array([pose[:2, 3] for pose in (start, *direct)])
    track = np.linspace(corners[:-1], corners[1:], 10).reshape(-1, 2)
    heights = {TRAVEL_HEIGHT + overhang} | {
        fixture.max[2] + FIXTURE_CLEARANCE + max(overhang, load_depth)
        for fixture in cell.fixtures
        if fixture.min[2] < TRAVEL_HEIGHT + cell.tool_length
        and fixture.footprint_contains(track, _LOAD_RADIUS).any()
    }
    for height in sorted(heights, reverse=True):
        if height > min(start[2, 3], goal[2, 3]) + POSE_TOLERANCE:
            first, last = (
                _translate_pose(pose, (*pose[:2, 3], max(pose[2, 3], height))) for pose in (start, goal)
            )
            yield (
                [first] * int(height > start[2, 3])
                + _plan_swing(cell, first, last)
                + [goal] * int(height > goal[2, 3])
            )
    yield direct


def _plan_swing(cell: Cell, start: np.ndarray, goal: np.ndarray) -> list[np.ndarray]:
    """Return the poses after `start` on an arc of the wrist center about the base."""
    kinematics, ends = Kinematics.from_cell(cell), np.array([start, goal])
    wrist_distance = cell.coupling_length + kinematics.wrist_length
    # Azimuths are measured from the workspace, so that the base joint never winds up.
    reference = np.exp(1j * kinematics.bearing)
    centers = (ends[:, :2, 3] - wrist_distance * ends[:, :2, 2]) @ (1, 1j) / reference
    polar = np.column_stack([np.abs(centers), np.angle(centers), ends[:, 2, 3]])
    approach_angle = math.acos(min(start[:3, 2] @ goal[:3, 2], 1.0))
    count = math.ceil(max(np.ptp(polar[:, 1]) / MAX_BASE_ROTATION, approach_angle / MAX_APPROACH_ROTATION, 1))
    poses = []
    for fraction in np.arange(1, count) / count:
        radius, azimuth, height = polar[0] + fraction * (polar[1] - polar[0])
        center, pose = radius * np.exp(1j * azimuth) * reference, np.eye(4)
        pose[:3, :3] = Slerp((0, 1), Rotation.from_matrix(ends[:, :3, :3]))(fraction).as_matrix()
        pose[:3, 3] = (*np.add((center.real, center.imag), wrist_distance * pose[:2, 2]), height)
        poses.append(pose)
    return [*poses, goal]


def _translate_pose(pose: np.ndarray, position: np.ndarray | tuple[float, ...]) -> np.ndarray:
    translated = pose.copy()
    translated[:3, 3] = position
    return translated
