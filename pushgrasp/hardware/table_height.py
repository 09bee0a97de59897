"""The check of a camera's depth and pose against the known height of the table."""

import numpy as np

from pushgrasp.core.camera import Frame
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError

MAX_TABLE_ERROR = 0.005
"""Meters between z = 0 and the table, as a calibrated camera measures it."""


def check_table_height(cell: Cell, camera_number: int, frame: Frame, may_be_covered: bool = False) -> float:
    """Return the height of the lowest surface in `frame`; raise `InputError` unless it is near z = 0.

    With `may_be_covered`, objects may hide the whole table, so only a surface below it is an error.
    """
    v, u = np.indices(frame.depth.shape)[:, ::4, ::4].reshape(2, -1)
    pose = frame.camera.world_from_camera
    rays = np.linalg.inv(frame.camera.intrinsics) @ np.stack([u, v, np.ones_like(u)])
    points = (rays * frame.depth[v, u]).T @ pose[:3, :3].T + pose[:3, 3]
    heights = points[cell.workspace.contains(points[:, :2]), 2]
    if not len(heights):
        raise InputError(f"camera {camera_number} has no valid depth in the workspace")
    # Objects may cover most of the table, so only the lowest points are used.
    height = float(np.median(heights[heights < np.percentile(heights, 5) + 2 * MAX_TABLE_ERROR]))
    floor_heights = [
        box.max[2]
        for box in cell.fixtures
        if box.min[2] <= 0 and box.footprint_contains(cell.workspace.centre)
    ]
    if height < -MAX_TABLE_ERROR or (
        not may_be_covered and height > max([0, *floor_heights]) + MAX_TABLE_ERROR
    ):
        cause = (
            "Its depth is already corrected, so check robot.base_height and that the camera has not moved"
            if cell.get_mount(camera_number).depth_correction
            else "Its pose file has no depth correction, and depth can be 2 % off: "
            f"run `pushgrasp calibrate --backend real --camera {camera_number}`, and check robot.base_height"
        )
        raise InputError(f"camera {camera_number} measures the table at z = {1000 * height:.0f} mm. {cause}")
    return height
