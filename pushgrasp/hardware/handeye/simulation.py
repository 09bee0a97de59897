"""The manual set-up of a calibration, performed on a simulated rig."""

import numpy as np

from pushgrasp.core.pose import compute_gripper_pose
from pushgrasp.hardware.handeye.board import Board
from pushgrasp.hardware.simulated import SimulatedRig


def place_board(rig: SimulatedRig, camera_number: int, board: Board) -> None:
    """Render `board` into the frames of that camera, and put the arm where the board is visible."""
    cell, mount = rig.cell, rig.cell.get_mount(camera_number)
    camera_pose = mount.camera.world_from_camera
    eye, forward = camera_pose[:3, 3], camera_pose[:3, 2]
    if mount.held_at:
        start = cell.compute_capture_pose(mount.held_at)
        board_pose = compute_gripper_pose(eye - forward * eye[2] / min(forward[2], -0.1), 0.0)
    else:
        # The board is on the line of sight to the workspace, with just enough clearance to rotate.
        height = max([0.0, *(fixture.max[2] for fixture in cell.fixtures)]) + 0.15
        center, board_pose = np.append(cell.workspace.centre, 0.0), camera_pose.copy()
        board_pose[:3, 3] = center + (eye - center) * min(height / eye[2], 0.3)
        board_pose[2, 3] = height
        start = cell.compute_flange_pose(compute_gripper_pose(board_pose[:3, 3] + (0, 0, 0.05), 0.0))
    rig.arm.is_physics_enabled, rig.arm.flange = False, start
    flange_from_board = np.linalg.inv(start) @ board_pose
    rig.cameras[camera_number - 1].render_overlay = lambda frame: board.render_into(
        frame, board_pose if mount.held_at else rig.arm.flange @ flange_from_board
    )
