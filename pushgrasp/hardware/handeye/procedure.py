"""The calibration procedure: plan poses around the initial one, capture the board at each, and solve."""

import math
from collections.abc import Callable

import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.core.camera import Camera
from pushgrasp.core.cell import MountedCamera
from pushgrasp.core.errors import InputError
from pushgrasp.hardware.guarded_arm import GuardedArm
from pushgrasp.hardware.handeye.board import Board
from pushgrasp.hardware.handeye.solve import (
    MIN_SAMPLE_COUNT,
    CalibrationResult,
    CalibrationSample,
    solve_calibration,
)
from pushgrasp.hardware.limits import compute_tool_boxes, find_path_violation
from pushgrasp.hardware.rig import Rig

MAX_ROTATION = np.radians([25, 25, 40])
"""The largest rotation from the initial pose about each of the camera's axes."""
MAX_TRANSLATION = 0.10
"""The largest translation from the initial pose along each world axis, in meters."""
MAX_INCIDENCE_ANGLE = math.radians(50)
"""The largest angle between the board's normal and the line of sight."""
CLEARANCE, WORKSPACE_MARGIN = 0.04, 0.15
"""Meters from the tool and the board to the table and fixtures, and from the workspace to the fingertips."""
SETTLING_TIME = 0.5
_MAX_ATTEMPTS = 1500


def calibrate_camera(
    rig: Rig, camera_number: int, board: Board, pose_count: int, confirm: Callable[[str], bool], seed: int = 0
) -> CalibrationResult:
    """Measure the pose of a camera in the world or, for a wrist camera, on the flange.

    The board must be visible at the start, and the arm returns there. `confirm` is called before each move.
    The camera's depth must be uncorrected.
    """
    cell, arm = rig.cell, GuardedArm(rig)
    mount, camera = cell.get_mount(camera_number), rig.cameras[camera_number - 1]
    start, image = rig.arm.get_state().flange, camera.capture_image()
    if (detection := board.detect_corners(image)) is None:
        remedy = "lay it on the table under the camera" if mount.held_at else "attach it to the tool"
        raise InputError(
            f"camera {camera_number} does not see the board: {remedy}, and move the arm by hand until it does"
        )
    camera_estimate = Camera(image.lens.matrix, cell.compute_camera_pose(mount, start), image.depth.shape)
    world_from_board = camera_estimate.world_from_camera @ detection.camera_from_board
    planner = _PosePlanner(rig, mount, board, start, camera_estimate)
    poses = [*planner.plan_poses(world_from_board, pose_count, np.random.default_rng(seed)), start]
    samples = []
    for number, flange in enumerate(poses, 1):
        tip_pose = cell.compute_tip_pose(flange)
        if not confirm(f"Pose {number} of {len(poses)}: fingertips to {tip_pose[:3, 3].round(3).tolist()}."):
            raise InputError("the move was not confirmed, so no pose was written")
        rig.arm.zero_force()
        arm.move_freely(tip_pose)
        measured = rig.arm.get_state(settling_time=SETTLING_TIME).flange
        if detection := board.detect_corners(camera.capture_image()):
            samples.append(
                CalibrationSample(np.linalg.inv(measured) if mount.held_at else measured, detection)
            )
    return solve_calibration(samples, image.lens.matrix)


class _PosePlanner:
    """Samples rotations of the tool about the board's center, which keep the board in the camera's image."""

    def __init__(
        self, rig: Rig, mount: MountedCamera, board: Board, start: np.ndarray, camera: Camera
    ) -> None:
        self._rig, self._is_wrist_camera, self._board = rig, mount.held_at is not None, board
        self._start, self._camera = start, camera

    def plan_poses(
        self, world_from_board: np.ndarray, count: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Return up to `count` flange poses, each with a safe path from the previous one and to the start."""
        cell, start, center = self._rig.cell, self._start, world_from_board[:3, 3]
        payload_box = self._compute_payload_box(world_from_board)
        boxes = np.concatenate([compute_tool_boxes(cell, cell.gripper.opening), [payload_box]])
        if violation := self._find_violation([start], boxes):
            raise InputError(f"the calibration cannot start at the arm's current pose: {violation}")
        camera_axes, poses = self._camera.world_from_camera[:3, :3], [start]
        for _ in range(_MAX_ATTEMPTS):
            motion, rotation_vector = np.eye(4), camera_axes @ (rng.uniform(-1, 1, 3) * MAX_ROTATION)
            motion[:3, :3] = Rotation.from_rotvec(rotation_vector).as_matrix()
            translation = rng.uniform(-MAX_TRANSLATION, MAX_TRANSLATION, 3)
            motion[:3, 3] = center - motion[:3, :3] @ center + translation
            apparent_board = (np.linalg.inv(motion) if self._is_wrist_camera else motion) @ world_from_board
            flange = motion @ start
            if (
                self._is_board_visible(apparent_board)
                and not self._find_violation([poses[-1], flange, start], boxes)
                and self._rig.arm.is_within_limits(flange)
            ):
                poses.append(flange)
            if len(poses) > count:
                break
        if len(poses) <= MIN_SAMPLE_COUNT:
            raise InputError(
                f"only {len(poses) - 1} safe poses show the whole board: start with it at the center of the "
                "image, farther from the camera, the table and the fixtures"
            )
        return poses[1:]

    def _compute_payload_box(self, world_from_board: np.ndarray) -> np.ndarray:
        """Return the (2, 3) center and half size, in the fingertip frame, of the carried camera or board."""
        payload = self._camera.world_from_camera if self._is_wrist_camera else world_from_board
        local_pose = np.linalg.inv(self._rig.cell.compute_tip_pose(self._start)) @ payload
        if (distance := math.dist(payload[:3, 3], self._start[:3, 3])) > self._rig.cell.tool_length + 0.3:
            raise InputError(
                f"the carried board or camera appears to be {distance:.2f} m from the flange: check the "
                "camera's eye and look_at, and that a wrist camera has held_at"
            )
        board_extent = np.abs(local_pose[:3, :3]) @ self._board.half_size
        return np.array([local_pose[:3, 3], np.full(3, 0.05) if self._is_wrist_camera else board_extent])

    def _find_violation(self, flanges: list[np.ndarray], boxes: np.ndarray) -> str | None:
        cell = self._rig.cell
        tip_poses = cell.compute_tip_pose(np.array(flanges))
        if not cell.workspace.contains(tip_poses[:, :2, 3], margin=-WORKSPACE_MARGIN).all():
            return "the fingertips are not over the workspace"
        return find_path_violation(cell, list(tip_poses), boxes, CLEARANCE)

    def _is_board_visible(self, world_from_board: np.ndarray) -> bool:
        signs = np.array([(1, 1, 0), (1, -1, 0), (-1, 1, 0), (-1, -1, 0)])
        rotation, center = world_from_board[:3, :3], world_from_board[:3, 3]
        u, v, depth = self._camera.project(signs * self._board.half_size @ rotation.T + center).T
        sight_line = center - self._camera.world_from_camera[:3, 3]
        is_facing = sight_line @ rotation[:, 2] > np.linalg.norm(sight_line) * math.cos(MAX_INCIDENCE_ANGLE)
        height, width = self._camera.shape
        return bool(is_facing and ((depth > 0) & (u > 0) & (u < width) & (v > 0) & (v < height)).all())
