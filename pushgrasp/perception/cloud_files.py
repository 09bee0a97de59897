"""Reads the points and colors of PLY and PCD files."""

import struct
import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pushgrasp.core.errors import InputError

MAX_FILE_SIZE = 2**29
"""In bytes."""
_PARSE_ERRORS = (ValueError, LookupError, TypeError, RuntimeError, OverflowError, MemoryError, struct.error)

Cloud = tuple[np.ndarray, np.ndarray | None]
"""Points of shape (N, 3), or (H, W, 3) if organized, and their uint8 RGB colors of the same shape or None."""


def read_cloud_file(path: Path) -> Cloud:
    """Return the cloud in the file at `path`, in the file's order and unit, including NaN points."""
    reader = {".ply": _read_ply, ".pcd": _read_pcd}.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"{path}: a point cloud must be a .ply or .pcd file")
    try:
        if (size := path.stat().st_size) > MAX_FILE_SIZE:
            raise InputError(f"{path} has {size:,} bytes, but the limit is {MAX_FILE_SIZE:,}")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            try:
                return reader(file)
            except _PARSE_ERRORS as error:
                reason = str(error).partition("\n")[0][:200]
                raise InputError(f"{path} is not a valid {path.suffix[1:].upper()} file: {reason}") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _read_ply(file: BinaryIO) -> Cloud:
    from trimesh.exchange.ply import load_ply

    fields = load_ply(file, fix_texture=False, skip_materials=True)
    if (points := fields.get("vertices")) is None:
        raise ValueError("it has no vertices")
    _validate_point_count(len(points), fields["metadata"]["_ply_raw"]["vertex"]["length"])
    if (colors := fields.get("vertex_colors")) is not None:
        if colors.dtype.kind == "f" and np.nanmax(colors) <= 1:
            colors = np.rint(255 * colors)
        colors = (colors[:, :3] >> 8 if colors.dtype == np.uint16 else colors[:, :3]).astype(np.uint8)
    return np.asarray(points, float), colors


def _read_pcd(file: BinaryIO) -> Cloud:
    from pypcd4 import PointCloud

    cloud = PointCloud.from_fileobj(file)  # type: ignore[arg-type]
    header, records = cloud.metadata, np.atleast_1d(cloud.pc_data)
    _validate_point_count(len(records), header.points)
    shape = (header.height, header.width, 3) if min(header.height, header.width) > 1 else (-1, 3)
    points = np.column_stack([records[axis] for axis in "xyz"]).reshape(shape)
    for name in {"rgb", "rgba"}.intersection(header.fields):
        # The four bytes of the field are blue, green, red and alpha, even if its type is float.
        channels = np.ascontiguousarray(records[name]).view(np.uint8).reshape(len(records), 4)
        return points, channels[:, 2::-1].reshape(shape)
    return points, None


def _validate_point_count(actual: int, expected: int) -> None:
    if actual != expected:
        raise ValueError(f"its header declares {expected:,} points, but it holds {actual:,}")
