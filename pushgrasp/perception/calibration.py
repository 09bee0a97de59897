"""Reading a real camera's intrinsics and pose from the files that calibration tools write."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pushgrasp.core.errors import InputError
from pushgrasp.perception.formats import bop, kinect, matlab, opencv, plain, realsense, ros, zed
from pushgrasp.perception.formats.directions import RIGID_TOLERANCE, Role, compose_matrix
from pushgrasp.perception.formats.distortion import check_lens_model, check_no_unread_distortion
from pushgrasp.perception.formats.documents import convert_to_document, read_document
from pushgrasp.perception.formats.fields import Document, Fields, KeyPath, normalize_key, walk_document
from pushgrasp.perception.formats.pose_records import PoseRecord, select_pose
from pushgrasp.perception.formats.robot_frames import (
    WorldFrame,
    check_color_frame,
    compute_flange_from_tool,
    compute_world_correction,
)
from pushgrasp.perception.lens import Lens

MAX_CAMERA_DISTANCE, MAX_MOUNT_LENGTH = 20.0, 1.0
"""A camera's largest distance from the origin and from the tool, in meters. More indicates a wrong unit."""

_LENS_READERS = (
    realsense.read_lens,
    bop.read_lens,
    matlab.read_lens,
    ros.read_lens,
    plain.read_named_lens,
    opencv.read_lens,
    plain.read_bare_lens,
)


def read_intrinsics(path: str | Path, image: str = "", shape: tuple[int, int] | None = None) -> Lens:
    """Return the intrinsics in `path`: those of the color stream, if the file has several.

    Args:
        image: The image's name, such as "000012", for a file with one entry per image, as in BOP.
        shape: The color image's (rows, columns), for a file that covers several resolutions.
    """
    with _prefix_errors(path):
        document = _select_image_entry(read_document(Path(path)), image)
        document = zed.select_camera(document, shape) or kinect.select_camera(document, shape) or document
        cameras = list(_split_cameras(document))
        color_cameras = [
            camera for camera in cameras if re.search("colou?r|rgb", " ".join(camera[0]).lower())
        ]
        lenses = {".".join(key_path): _parse_lens(record) for key_path, record in color_cameras or cameras}
        lenses = {name: lens for name, lens in lenses.items() if shape and lens.shape == shape} or lenses
        if len({str(vars(lens)) for lens in lenses.values()}) > 1:
            raise InputError(f"the file has several cameras ({', '.join(list(lenses)[:3])}): keep only one")
        lens = next(iter(lenses.values()))
        if lens.depth_scale is None:
            # The scale may be in the depth stream's record.
            lens = replace(lens, depth_scale=plain.read_depth_scale(Fields(document, recursive=True)))
    check_intrinsics(lens.matrix, str(path))
    return lens


def parse_lens_fields(fields: dict[str, Any]) -> Lens:
    """Return what `read_intrinsics` would return for a JSON file with these `fields`."""
    return _parse_lens(convert_to_document(fields))


def read_pose(
    path: str | Path,
    tool_pose: np.ndarray | str | Path | None = None,
    image: str = "",
    world_frame: WorldFrame = "file",
) -> np.ndarray:
    """Return the world-from-camera transform in meters, shape (4, 4).

    Args:
        tool_pose: For a wrist camera: the flange's pose in the world, shape (4, 4), or a file with the
            tool's pose, at the time of the frame.
        image: See `read_intrinsics`.
        world_frame: The frame in which the result is expressed.
    """
    camera = _read_pose_record(Path(path), "camera", image)
    with _prefix_errors(path):
        if world_frame == "real robot":
            check_color_frame(camera.frame_names.get("camera", ""))
        if camera.parent == "world" and tool_pose is not None:
            raise InputError(
                "the file describes a fixed camera, for which a tool pose has no meaning; "
                "if the camera is on the hand, name the matrix tool_from_camera"
            )
        if camera.parent == "world":
            return compute_world_correction(camera, world_frame) @ camera.matrix
        if tool_pose is None:
            raise InputError(
                "the file describes a camera on the hand (eye in hand), which is not enough to locate it: "
                "also give the tool's pose at the time of the frame, with --tool-pose"
            )
        if (length := np.linalg.norm(camera.matrix[:3, 3])) > MAX_MOUNT_LENGTH:
            raise InputError(f"the camera is {length:.1f} m from the tool; give the pose in meters")
        calibrated_frame = camera.frame_names.get("tool", "")
        if not isinstance(tool_pose, str | Path):
            flange_pose = check_pose(np.asarray(tool_pose, float), "the tool")
            return flange_pose @ compute_flange_from_tool(calibrated_frame) @ camera.matrix

    tool = _read_pose_record(Path(tool_pose), "tool", "")
    with _prefix_errors(tool_pose):
        world_from_tool = compute_world_correction(tool, world_frame) @ tool.matrix
    measured_frame = tool.frame_names.get("tool", "")
    if calibrated_frame and measured_frame and calibrated_frame != measured_frame:
        with _prefix_errors(
            f"{path} is relative to {calibrated_frame!r}, but {tool_pose} is of {measured_frame!r}"
        ):
            world_from_flange = world_from_tool @ np.linalg.inv(compute_flange_from_tool(measured_frame))
            world_from_tool = world_from_flange @ compute_flange_from_tool(calibrated_frame)
    return world_from_tool @ camera.matrix


def check_intrinsics(matrix: np.ndarray, source: str = "the camera") -> None:
    """Raise `InputError`, naming `source`, unless `matrix` is a plausible camera matrix in pixels."""
    has_layout = matrix.shape == (3, 3) and np.allclose(matrix[[1, 2, 2, 2], [0, 0, 1, 2]], [0, 0, 0, 1])
    if not (has_layout and np.isfinite(matrix).all() and min(matrix[0, 0], matrix[1, 1]) >= 10):
        raise InputError(f"{source}: intrinsics must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], in pixels")
    if not 0.75 < matrix[0, 0] / matrix[1, 1] < 1.34:
        raise InputError(
            f"{source}: the intrinsics' fx and fy differ widely ({matrix[0, 0]:g}, {matrix[1, 1]:g})"
        )


def check_pose(pose: np.ndarray, source: str = "the camera") -> np.ndarray:
    """Return `pose` with its rotation orthonormalized, or raise `InputError` if it is not a rigid motion."""
    reason = None
    if pose.shape != (4, 4) or not np.isfinite(pose).all():
        reason = "it is not a finite 4×4 matrix"
    elif not np.allclose(pose[3], [0, 0, 0, 1], atol=1e-4):
        reason = f"its last row is {pose[3].tolist()}, not [0, 0, 0, 1]"
    elif np.abs(pose[:3, :3].T @ pose[:3, :3] - np.eye(3)).max() > RIGID_TOLERANCE:
        reason = "its rotation scales or shears"
    elif np.linalg.det(pose[:3, :3]) < 0:
        reason = "its rotation mirrors"
    if reason:
        raise InputError(f"{source}: the pose is not a rigid motion: {reason}")
    if (distance := np.linalg.norm(pose[:3, 3])) > MAX_CAMERA_DISTANCE:
        raise InputError(f"{source}: the pose lies {distance:.0f} m from the origin; give it in meters")
    left, _, right = np.linalg.svd(pose[:3, :3])
    return compose_matrix(left @ right, pose[:3, 3])


@contextmanager
def _prefix_errors(prefix: str | Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}: {error}") from error


def _select_image_entry(document: Document, image: str) -> Document:
    entry = document.get(image.lstrip("0") or "0") if image.isdigit() else None
    return entry if isinstance(entry, dict) and Fields(entry).has("camk") else document


def _is_camera(record: Any) -> bool:
    return isinstance(record, dict) and any(
        normalize_key(name) == "fx"
        or (normalize_key(name) in opencv.MATRIX_NAMES and np.size(value) in (4, 9))
        for name, value in record.items()
    )


def _split_cameras(record: Document, key_path: KeyPath = ()) -> Iterator[tuple[KeyPath, Document]]:
    """Yield the largest subtrees that have one camera each, merged with the values that all share."""
    camera_counts = {
        name: sum(_is_camera(node) for _, node in walk_document(value)) for name, value in record.items()
    }
    if _is_camera(record) or sum(camera_counts.values()) < 2:
        yield key_path, record
        return
    shared = {name: value for name, value in record.items() if not camera_counts[name]}
    for name in filter(camera_counts.get, record):
        yield from _split_cameras({**shared, **record[name]}, (*key_path, name))


def _parse_lens(record: Document) -> Lens:
    fields = Fields(record, recursive=True)
    check_lens_model(fields)
    lens = next((lens for read_lens in _LENS_READERS if (lens := read_lens(fields))), None)
    if lens is None:
        sizes = [str(np.size(value)) for _, value in fields.iterate_unread() if np.size(value) > 1]
        actual = f"{' and '.join(sizes[:4])} numbers" if sizes else "none"
        raise InputError(f"intrinsics are a 3×3 camera matrix, or fx, fy, cx and cy; got {actual}")
    depth_scale = plain.read_depth_scale(fields) if lens.depth_scale is None else lens.depth_scale
    if depth_scale is not None and depth_scale <= 0:
        raise InputError(f"the depth scale must be positive, got {depth_scale:g}")
    check_no_unread_distortion(fields)
    return replace(lens, depth_scale=depth_scale)


def _read_pose_record(path: Path, child: Role, image: str) -> PoseRecord:
    """Return the pose of `child` in `path`, validated, and inverted if the file stores the inverse."""
    with _prefix_errors(path):
        record = select_pose(_select_image_entry(read_document(path), image), child, path.stem)
    matrix = check_pose(record.matrix, str(path))
    if record.child == child:
        return replace(record, matrix=matrix)
    return replace(record, matrix=np.linalg.inv(matrix), parent=record.child, child=child)
