"""Safety checks of a real arm's path: within reach, above the table and clear of the fixtures."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.control.collisions import (
    SolidArrays,
    build_collision_model,
    find_fixture_contacts,
    stack_fixtures,
)
from pushgrasp.control.reachability import ARM_MARGIN
from pushgrasp.core.cell import Cell
from pushgrasp.core.gripper import Box
from pushgrasp.core.kinematics import MIN_WRIST_RADIUS, Kinematics

PATH_RESOLUTION = 0.005
"""The distance between the poses that are checked, in meters."""
_ROTATION_RADIUS = 0.2
"""The distance that one radian of rotation counts for, in meters."""
_WRIST_RADIUS = 0.08
"""The extent of the wrist's housings around the wrist center, in meters."""


def interpolate_poses(start: np.ndarray, end: np.ndarray, step: float = PATH_RESOLUTION) -> np.ndarray:
    """Return (N, 4, 4) poses from the (4, 4) `start` to `end`, inclusive, at most `step` meters apart."""
    rotation = Rotation.from_matrix(end[:3, :3] @ start[:3, :3].T).as_rotvec()
    length = max(math.dist(start[:3, 3], end[:3, 3]), _ROTATION_RADIUS * float(np.linalg.norm(rotation)))
    fractions = np.linspace(0, 1, max(math.ceil(length / step), 1) + 1)[:, None]
    poses = np.tile(np.eye(4), (len(fractions), 1, 1))
    poses[:, :3, :3] = Rotation.from_rotvec(fractions * rotation).as_matrix() @ start[:3, :3]
    poses[:, :3, 3] = start[:3, 3] + fractions * (end[:3, 3] - start[:3, 3])
    return poses


def compute_tool_boxes(cell: Cell, gap: float, retraction: float = 0.0) -> np.ndarray:
    """Return the (K, 2, 3) centers and half sizes of the gripper, its coupling and the gap in it.

    They are in the frame of the closed fingertips. The pads are `gap` meters apart, and the fingers are
    withdrawn by `retraction`.
    """
    gripper = cell.gripper
    *fingers, body = gripper.compute_boxes(gap)
    fingers.append(Box(0.0, gap / 2, gripper.finger_width / 2, 0.0, gripper.finger_length))
    boxes = [box._replace(bottom=box.bottom + retraction, top=box.top + retraction) for box in fingers]
    return np.array(
        [
            [(x, 0, -(bottom + top) / 2), (half_x, half_y, (top - bottom) / 2)]
            for x, half_x, half_y, bottom, top in (*boxes, body._replace(top=cell.tool_length))
        ]
    )


def find_path_violation(
    cell: Cell, tip_poses: Sequence[np.ndarray], boxes: np.ndarray, margin: float = 0.0
) -> str | None:
    """Return why the arm may not move in straight lines through `tip_poses`, or None if it may.

    Args:
        cell: The arm and the fixtures.
        tip_poses: The (4, 4) poses of the closed fingertips.
        boxes: (K, 2, 3) centers and half sizes of the tool and its payload, in the fingertips' frame.
        margin: The clearance of `compute_boxes` from the table and the fixtures, in meters.
    """
    segments = zip(tip_poses, [*tip_poses[1:], tip_poses[-1]], strict=True)
    poses = np.concatenate([interpolate_poses(start, end) for start, end in segments])
    tips, approaches = poses[:, :3, 3], poses[:, :3, 2]
    kinematics = replace(Kinematics.from_cell(cell), tool_length=cell.tool_length)
    base = np.array([0.0, 0.0, cell.robot.base_height if cell.robot else 0.0])
    yaws = np.arctan2(poses[:, 1, 0], poses[:, 0, 0])
    joints, is_valid = kinematics.solve_reachable_joints(tips - base, yaws, approaches)
    if not is_valid.all():
        return (
            f"the pose at {tips[is_valid.argmin()].round(3).tolist()} is out of the arm's reach: the wrist "
            f"would be too far from the base, or within {MIN_WRIST_RADIUS} m of its axis"
        )
    vertical = poses[:, 2, :3]
    tool_heights = tips[:, 2:] + vertical @ boxes[:, 0].T - np.abs(vertical) @ (boxes[:, 1] + margin).T
    wrist_heights = kinematics.compute_wrist_center(tips, approaches)[:, 2] - _WRIST_RADIUS - margin
    if min(tool_heights.min(), wrist_heights.min()) < -1e-6:
        return (
            f"the tool would come within {margin} m of the table"
            if margin
            else "the gripper would go below the table"
        )
    fixtures, count = stack_fixtures(cell.fixtures), len(boxes)
    centers, half_sizes = boxes[:, 0].copy(), boxes[:, 1].copy()
    tool = SolidArrays(np.zeros(count, int), np.zeros(count), centers, half_sizes, np.full(count, -1))
    if (index := find_fixture_contacts(tool, poses[:, None], fixtures, margin=margin).max()) >= 0:
        return f"the gripper would hit fixture[{index + 1}]"
    links, frames = (
        build_collision_model(kinematics.model, cell.gripper).arm,
        kinematics.compute_link_frames(joints),
    )
    # Half the policy's margin, so that rounding never refuses an action that the policy accepted.
    if (index := find_fixture_contacts(links, frames, fixtures - base, margin=ARM_MARGIN / 2).max()) >= 0:
        return f"the arm would hit fixture[{index + 1}]"
    return None
