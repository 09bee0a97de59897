"""The check of a calibration: move the closed fingertips to a known height above a point in an image."""

import numpy as np

from pushgrasp.control.primitives import DESCENT_LIMITS
from pushgrasp.core.action import TRAVEL_HEIGHT
from pushgrasp.core.camera import Frame
from pushgrasp.core.errors import InputError, PushGraspError
from pushgrasp.core.pose import compute_gripper_pose
from pushgrasp.hardware.guarded_arm import GuardedArm
from pushgrasp.hardware.handeye.board import sample_depth
from pushgrasp.hardware.rig import Rig


def locate_pixel(frame: Frame, u: float, v: float) -> np.ndarray:
    """Return the (3,) world position of the surface at the pixel (`u`, `v`) of `frame`."""
    height, width = frame.depth.shape
    if not (0 <= u <= width - 1 and 0 <= v <= height - 1):
        raise InputError(f"the pixel must be inside the {width}×{height} image, got ({u:g}, {v:g})")
    if np.isnan(depth := sample_depth(frame.depth, u, v)):
        raise InputError(f"the pixel ({u:g}, {v:g}) has no depth: choose a point on a flat, matte surface")
    local_point = depth * np.linalg.solve(frame.camera.intrinsics, (u, v, 1))
    return np.asarray(frame.camera.world_from_camera[:3] @ (*local_point, 1))


def plan_hover(rig: Rig, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the fingertip poses above and at `position`. Raise `InputError` if the descent is unsafe."""
    description = f"the fingertips cannot hover at {position.round(3).tolist()}"
    if not rig.cell.workspace.contains(position[:2]):
        raise InputError(f"{description}: it is outside the workspace")
    if position[2] >= TRAVEL_HEIGHT:
        raise InputError(f"{description}: it is not below the travel height, {TRAVEL_HEIGHT} m")
    entry, goal = (compute_gripper_pose((*position[:2], z), 0.0) for z in (TRAVEL_HEIGHT, position[2]))
    if violation := GuardedArm(rig).find_violation([entry, goal], 0.0):
        raise InputError(f"{description}: {violation}")
    return entry, goal


def execute_hover(rig: Rig, entry: np.ndarray, goal: np.ndarray) -> None:
    """Close the fingers, travel to `entry`, and descend to `goal` at `guarded_speed`. The arm stays there."""
    arm = GuardedArm(rig)
    arm.move_fingers(0.0)
    arm.travel_to(entry)
    with arm.stop_on_error():
        rig.arm.zero_force()
        has_arrived = arm.move_until_contact(goal, arm.settings.guarded_speed, DESCENT_LIMITS.force_limit)
    if not has_arrived:
        distance = arm.get_pose()[2, 3] - goal[2, 3]
        arm.move_freely(entry)
        raise PushGraspError(
            f"the gripper touched something {1000 * distance:.0f} mm above the hover position, and withdrew: "
            "check robot.coupling_length, robot.base_height and the calibration"
        )
