"""The pose file that `calibrate` writes, and the check that a real cell's cameras are calibrated."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from pushgrasp.cells.calibration_record import read_calibration_record
from pushgrasp.core.cell import Cell, MountedCamera
from pushgrasp.core.errors import InputError

if TYPE_CHECKING:
    from pushgrasp.hardware.handeye.solve import CalibrationResult

FORMAT_VERSION = 1


def format_pose_file(result: CalibrationResult, mount: MountedCamera, is_simulated: bool) -> str:
    """Return the JSON text of the pose file for `mount`."""
    record = {
        "version": FORMAT_VERSION,
        "tool_from_camera" if mount.held_at else "world_from_camera": result.mount_from_camera.tolist(),
        "simulated": is_simulated,
        "views": result.sample_count,
        "error_mm": round(1000 * result.reprojection_error, 3),
        "halves_mm": round(1000 * result.split_distance, 3),
        "halves_degrees": round(math.degrees(result.split_angle), 4),
        "depth_correction": asdict(result.depth_correction),
        "depth_error_mm": round(1000 * result.depth_bias, 2),
        "corrected_depth_error_mm": round(1000 * result.depth_residual, 2),
    }
    return json.dumps(record, indent=1) + "\n"


def check_calibrated(cell: Cell) -> None:
    """Raise `InputError` unless the pose of every camera of `cell` was measured on a real robot."""
    for number, mount in enumerate(cell.mounts, 1):
        path = Path(mount.pose_file or "")
        # The file is read again, as a cell that an earlier version stored may have a wrong `calibrated`.
        is_simulated = path.is_file() and read_calibration_record(path).is_simulated
        if is_simulated or not mount.calibrated:
            reason = f", as {path.name} comes from a simulated calibration" if is_simulated else ""
            first_step = "" if mount.pose_file else 'give it pose = "FILE.json", and '
            raise InputError(
                f"{cell.name}: camera[{number}]: is not calibrated on this robot{reason}: "
                f"{first_step}run `pushgrasp calibrate --backend real --camera {number}` with this cell"
            )
