"""The [[camera]] tables of a cell file."""

import logging
import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pushgrasp.cells.calibration_record import read_calibration_record
from pushgrasp.cells.toml_section import TomlSection
from pushgrasp.core.camera import Camera
from pushgrasp.core.cell import Cell, MountedCamera

if TYPE_CHECKING:
    from pushgrasp.perception.formats.robot_frames import WorldFrame

CAMERA_KEYS = ("eye", "look_at", "up", "focal", "size", "intrinsics", "pose", "held_at", "serial")
MAX_EYE_DISTANCE = 0.15
"""Meters between `eye` and a measured pose beyond which the pose file is reported as possibly outdated."""
_DEFAULT_SHAPE = (480, 640)


def parse_camera(section: TomlSection, cell: Cell) -> MountedCamera:
    """Return the camera that `section` describes. The tool of `cell` determines a wrist camera's pose."""
    if isinstance(section.values.get("serial"), int):
        section.values["serial"] = str(section["serial"])
    mount = replace(
        _parse_intrinsics(section),
        held_at=section.get_lengths("held_at", *"xyz") if "held_at" in section else None,
        serial=section.get_string("serial") if "serial" in section else None,
        pose_file=str(section.get_path("pose")) if "pose" in section else None,
    )
    has_estimate = "eye" in section or "look_at" in section or "pose" not in section
    estimate = _parse_estimated_pose(section) if has_estimate else None
    if mount.pose_file is not None and section.get_path("pose").exists():
        return _apply_pose_file(mount, section, cell, estimate)
    if estimate is None:
        raise section.make_error(
            "pose",
            f"there is no file {mount.pose_file}; for `pushgrasp calibrate` to write it, "
            "also give the camera's eye and look_at, to within a few centimeters",
        )
    return _replace_pose(mount, estimate)


def _apply_pose_file(
    mount: MountedCamera, section: TomlSection, cell: Cell, estimate: np.ndarray | None
) -> MountedCamera:
    from pushgrasp.perception.calibration import read_pose

    flange_pose = cell.compute_capture_pose(mount.held_at) if mount.held_at else None
    world_frame: WorldFrame = "cell" if cell.robot is None else "real robot"
    pose = section.read_file("pose", lambda path: read_pose(path, flange_pose, world_frame=world_frame))
    record = section.read_file("pose", read_calibration_record)
    if record.is_simulated:
        # A simulated calibration measures only the estimate that the cell file had at that time.
        return _replace_pose(mount, pose if estimate is None else estimate)
    if estimate is not None and (distance := math.dist(estimate[:3, 3], pose[:3, 3])) > MAX_EYE_DISTANCE:
        logging.getLogger("pushgrasp").warning(
            "%s: %s.eye is %.2f m from the pose in %s, which is used instead. "
            "If the camera has moved, delete that file and calibrate again.",
            *(section.path, section.key_path, distance, mount.pose_file),
        )
    return replace(_replace_pose(mount, pose), calibrated=True, depth_correction=record.depth_correction)


def _replace_pose(mount: MountedCamera, pose: np.ndarray) -> MountedCamera:
    return replace(mount, pose=tuple(pose.ravel().tolist()))


def _parse_intrinsics(section: TomlSection) -> MountedCamera:
    """Return a camera at the origin with the intrinsics and image size of `section`."""
    shape = None
    if "size" in section:
        width, height = section.get_vector("size", "width", "height")
        if not all(side.is_integer() and 32 <= side <= 4096 for side in (width, height)):
            raise section.make_error("size", f"must be whole pixels, from 32 to 4096, got {section['size']}")
        shape = (int(height), int(width))
    if ("focal" in section) == ("intrinsics" in section):
        raise section.make_error("focal", "give either focal, in pixels, or intrinsics = FILE")
    if "focal" in section:
        focal = section.get_number("focal", 50, 20_000, "pixels")
        camera = Camera.looking_at((0, 0, 0), (0, 0, 1), (0, -1, 0), focal, shape or _DEFAULT_SHAPE)
        return MountedCamera.from_camera(camera)
    from pushgrasp.perception.calibration import read_intrinsics

    lens = section.read_file("intrinsics", lambda path: read_intrinsics(path, shape=shape))
    shape = shape or lens.shape or _DEFAULT_SHAPE
    with section.prefix_errors("intrinsics"):
        lens.check_image_shape(shape)
    mount = MountedCamera.from_camera(Camera(lens.matrix, np.eye(4), shape))
    return replace(mount, intrinsics_file=str(section.get_path("intrinsics")))


def _parse_estimated_pose(section: TomlSection) -> np.ndarray:
    """Return the (4, 4) world-from-camera pose given by `eye`, `look_at` and `up`."""
    eye, look_at = (section.get_lengths(key, *"xyz") for key in ("eye", "look_at"))
    forward = np.subtract(look_at, eye)
    if np.linalg.norm(forward) < 0.01:
        raise section.make_error("look_at", f"is the same point as eye, {list(eye)}")
    is_vertical = np.hypot(*forward[:2]) < 1e-3 * abs(forward[2])
    up = section.get_vector("up", *"xyz") if "up" in section else (0, 1, 0) if is_vertical else (0, 0, 1)
    if np.linalg.norm(np.cross(forward, up)) < 1e-6:
        raise section.make_error("up", f"must not be parallel to look_at - eye, got {list(up)}")
    return Camera.looking_at(eye, look_at, up, focal=1.0).world_from_camera
