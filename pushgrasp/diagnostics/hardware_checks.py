"""Checks of a real cell. Each connects and reads; none moves the arm or the fingers."""

import contextlib
import functools
from collections.abc import Callable

import numpy as np

from pushgrasp.core.cell import Cell
from pushgrasp.hardware.handeye.files import check_calibrated
from pushgrasp.hardware.rig import open_arm, open_camera, open_gripper
from pushgrasp.hardware.table_height import check_table_height


def create_hardware_checks(cell: Cell) -> dict[str, Callable[[], str | None]]:
    """Return the checks by subject. Each returns a detail to print, or raises `PushGraspError`."""
    camera_checks = {
        f"camera {number}": functools.partial(_check_camera, cell, number)
        for number in range(1, len(cell.mounts) + 1)
    }
    return {
        "arm": functools.partial(_check_arm, cell),
        "gripper": functools.partial(_check_gripper, cell),
        **camera_checks,
        "calibration": functools.partial(check_calibrated, cell),
    }


def _check_arm(cell: Cell) -> str:
    with contextlib.closing(open_arm(cell)) as arm:
        flange, force = arm.get_state()
    tip = cell.compute_tip_pose(flange)[:3, 3]
    return (
        f"{arm.description}; closed fingertips at {tip.round(4).tolist()}, "
        f"{1000 * cell.tool_length:.1f} mm from the flange; {force:.1f} N on the tool"
    )


def _check_gripper(cell: Cell) -> str:
    with contextlib.closing(open_gripper(cell)) as gripper:
        return f"pads {1000 * gripper.get_state().gap:.1f} mm apart"


def _check_camera(cell: Cell, number: int) -> str:
    from pushgrasp.perception.capture import create_undistorted_frame

    mount = cell.get_mount(number)
    with contextlib.closing(open_camera(cell, mount)) as camera:
        color, depth, lens = camera.capture_image()
    lens.check_image_shape(depth.shape)
    detail = f"{depth.shape[1]}×{depth.shape[0]}, depth at {np.isfinite(depth).mean():.0%} of the pixels"
    # The arm is not moved, so a wrist camera may not face the table.
    if mount.held_at or not mount.calibrated:
        return detail
    frame = create_undistorted_frame(color, depth, lens, mount.camera.world_from_camera)
    return f"{detail}; the table at z = {1000 * check_table_height(cell, number, frame):.1f} mm"
