"""Converts a point cloud to the RGB-D frame that `observe` takes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import ArrayLike

from pushgrasp.core.camera import Camera, Frame
from pushgrasp.core.errors import InputError, create_choice_error
from pushgrasp.perception.calibration import check_intrinsics, check_pose, read_intrinsics
from pushgrasp.perception.capture import Capture, resolve_pose
from pushgrasp.perception.cloud_files import read_cloud_file
from pushgrasp.perception.cloud_projection import fit_grid_lens, project_points, render_shading
from pushgrasp.perception.formats.robot_frames import WorldFrame
from pushgrasp.perception.image_files import read_mask
from pushgrasp.perception.lens import Lens
from pushgrasp.perception.point_cloud import backproject_depth

PointsFrame = Literal["camera", "opengl", "world"]
"""The optical frame (y down, z forward), the camera's frame with y up and z backward, or the pose's world."""
MIN_POINT_COUNT, MAX_POINT_COUNT = 1000, 2**24
MEDIAN_DISTANCE_RANGE = (0.1, 5.0)
"""The valid median distances of the points from the camera, in meters. Others indicate a wrong unit."""
MAX_RAY_SLOPE = 2.5
"""A point is in view if its x and y are within this multiple of its depth, which is 68° from the axis."""
MIN_VISIBLE_FRACTION = 0.9
"""The fraction of a cloud in a camera's frame that must be in view."""
MAX_TARGET_DISTANCE = 0.03
"""The maximum distance in meters from a target point to the visible surface."""


@dataclass(frozen=True, eq=False, kw_only=True)
class CloudCapture(Capture):
    """The frame in which a camera sees a point cloud, and the mapping from its points to pixels."""

    point_indices: np.ndarray
    """(H, W) the flat index of the point at each pixel, or -1."""
    point_count: int
    camera_from_cloud: np.ndarray
    """(3, 4) the affine map from the cloud's coordinates and unit to meters in the optical frame."""
    has_camera_pixels: bool
    """Whether the pixels are the camera's own: the cloud is organized, or intrinsics were given."""

    def locate_point(self, point: ArrayLike) -> tuple[float, float]:
        """Return the pixel (u, v) of the surface nearest to `point`, which is in the cloud's coordinates."""
        point = np.asarray(point, float)
        if point.shape != (3,) or not np.isfinite(point).all():
            raise InputError(f"the target point must be a finite (x, y, z), got {point.tolist()}")
        offsets = backproject_depth(self.frame) - self.camera_from_cloud @ np.append(point, 1)
        distances = np.linalg.norm(offsets, axis=2)
        row, column = np.unravel_index(np.nanargmin(distances), distances.shape)
        if distances[row, column] > MAX_TARGET_DISTANCE:
            raise InputError(
                f"the target point {point.tolist()} is {distances[row, column]:.3g} m from the nearest "
                "visible point: give a point on the target's surface, in the cloud's own frame and unit"
            )
        return float(column), float(row)

    def project_mask(self, point_mask: ArrayLike) -> np.ndarray:
        """Return the (H, W) bool mask over `frame` from `point_mask`, which has one value for each point."""
        if (size := np.size(point_mask)) != self.point_count:
            raise InputError(f"the mask has {size:,} values, but the cloud has {self.point_count:,} points")
        return np.ravel(point_mask).astype(bool)[self.point_indices] & (self.point_indices >= 0)

    def pixel(self, click: tuple[float, float]) -> tuple[float, float]:
        if not self.has_camera_pixels:
            raise InputError(
                "the cloud is not organized as a pinhole image, so --click and --box need --intrinsics; "
                "or give --target-point X Y Z (Python: capture.locate_point)"
            )
        return super().pixel(click)

    def read_mask(self, path: str | Path, label: int | None = None) -> np.ndarray:
        """Like `Capture.read_mask`, but also accept a .npy array with one value for each point."""
        if (values := _read_point_values(Path(path))) is not None:
            if label is None and len(np.unique(values[values != 0])) > 1:
                raise InputError(f"{path} holds several labels: select the target's with --mask-label")
            return self.project_mask(values if label is None else values == label)
        if self.lens.shape or not self.has_camera_pixels:
            return super().read_mask(path, label)
        # The intrinsics state no image size, so the frame ends at the last row and column with a point.
        mask, (rows, columns) = read_mask(Path(path), label), self.point_indices.shape
        if mask.shape != (rows, columns):
            self.lens.check_image_shape(mask.shape)
        padded = np.pad(self.lens.undistort(mask.astype(np.uint8)), ((0, rows), (0, columns)))
        return padded[:rows, :columns].astype(bool)


def project_point_cloud(
    points: ArrayLike,
    colors: ArrayLike | None = None,
    pose: ArrayLike | None = None,
    *,
    points_frame: PointsFrame = "camera",
    scale: float = 1.0,
    intrinsics: ArrayLike | Lens | None = None,
) -> CloudCapture:
    """Return the frame in which the camera sees `points`.

    Args:
        points: (N, 3), or (H, W, 3) for an organized cloud. Non-finite points and (0, 0, 0) are missing.
        colors: uint8 RGB, of the same shape. By default the surfaces are shaded in gray.
        pose: The (4, 4) transform from the camera's optical frame to the world, in meters.
        points_frame: The frame of `points`; see `PointsFrame`. "world" needs `pose`.
        scale: Meters per unit of `points`.
        intrinsics: The (3, 3) matrix of the image to which an unorganized cloud is projected.
    """
    points, colors = np.asarray(points, float), None if colors is None else np.asarray(colors)
    _validate_arrays(points, colors)
    world_from_camera = np.eye(4) if pose is None else check_pose(np.asarray(pose, float))
    if points_frame == "world" and pose is None:
        raise InputError("a cloud in the world frame needs the camera's --pose, to determine what is hidden")
    camera_from_cloud = _compute_camera_from_cloud(points_frame, world_from_camera, scale)
    points = _transform_visible_points(points, camera_from_cloud, points_frame)
    lens = fit_grid_lens(points) if points.ndim == 3 else None
    has_camera_pixels, flat_points = lens is not None or intrinsics is not None, points.reshape(-1, 3)
    if lens is not None:
        indices = np.arange(len(flat_points)).reshape(points.shape[:2])
    else:
        if not isinstance(intrinsics, Lens | None):
            check_intrinsics(matrix := np.asarray(intrinsics, float))
            intrinsics = Lens(matrix)
        indices, lens = project_points(flat_points, intrinsics)
    if min(indices.shape) < 2 or (indices < 0).all():
        raise InputError("the points cover no area of the image: check --intrinsics and --points-frame")
    depth = np.where(indices >= 0, flat_points[indices, 2], np.nan).astype(np.float32)
    frame = Frame(Camera(lens.matrix, world_from_camera, depth.shape), np.empty(0), depth)
    color = render_shading(frame) if colors is None else colors.reshape(-1, 3)[indices]
    return CloudCapture(
        replace(frame, color=color * (indices >= 0)[..., None]),
        lens,
        pose is not None,
        point_indices=indices,
        point_count=len(flat_points),
        camera_from_cloud=camera_from_cloud,
        has_camera_pixels=has_camera_pixels,
    )


def read_point_cloud(
    path: str | Path,
    pose: str | Path | np.ndarray | None = None,
    *,
    points_frame: PointsFrame = "camera",
    scale: float = 1.0,
    intrinsics: str | Path | Lens | None = None,
    tool_pose: str | Path | None = None,
    world_frame: WorldFrame = "file",
) -> CloudCapture:
    """Read a PLY or PCD file. The other arguments are those of `project_point_cloud` and `read_capture`."""
    name = Path(path).stem
    pose = resolve_pose(pose, tool_pose, name, world_frame)
    lens = read_intrinsics(intrinsics, name) if isinstance(intrinsics, str | Path) else intrinsics
    points, colors = read_cloud_file(Path(path))
    return project_point_cloud(points, colors, pose, points_frame=points_frame, scale=scale, intrinsics=lens)


def _validate_arrays(points: np.ndarray, colors: np.ndarray | None) -> None:
    if points.ndim not in (2, 3) or points.shape[-1] != 3:
        raise InputError(f"points must have shape (N, 3) or (H, W, 3), got {points.shape}")
    if points.size // 3 > MAX_POINT_COUNT:
        raise InputError(f"the cloud has {points.size // 3:,} points, but the limit is {MAX_POINT_COUNT:,}")
    if colors is not None and (colors.shape != points.shape or colors.dtype != np.uint8):
        raise InputError(f"colors must be uint8 of shape {points.shape}, got {colors.dtype} {colors.shape}")


def _compute_camera_from_cloud(points_frame: PointsFrame, pose: np.ndarray, scale: float) -> np.ndarray:
    if points_frame not in get_args(PointsFrame):
        raise create_choice_error("points_frame", points_frame, get_args(PointsFrame))
    if not 0 < scale <= 1000:
        raise InputError(f"scale must be meters per unit, such as 0.001 for millimeters, got {scale}")
    transforms = {"camera": np.eye(4), "opengl": np.diag([1, -1, -1, 1]), "world": np.linalg.inv(pose)}
    return transforms[points_frame][:3] * (scale, scale, scale, 1)


def _transform_visible_points(
    points: np.ndarray, camera_from_cloud: np.ndarray, points_frame: PointsFrame
) -> np.ndarray:
    """Return `points` in the optical frame, and NaN for those that are missing or out of view."""
    is_valid = np.isfinite(points).all(axis=-1) & points.any(axis=-1)
    if (valid_count := np.count_nonzero(is_valid)) < MIN_POINT_COUNT:
        raise InputError(f"the cloud has {valid_count} valid points, but needs at least {MIN_POINT_COUNT}")
    points = np.where(is_valid[..., None], points, np.nan) @ camera_from_cloud[:, :3].T
    points += camera_from_cloud[:, 3]
    camera_distance = float(np.median(np.linalg.norm(points[is_valid], axis=1)))
    if not MEDIAN_DISTANCE_RANGE[0] <= camera_distance <= MEDIAN_DISTANCE_RANGE[1]:
        raise InputError(
            f"the cloud's unit seems wrong: its points would be about {camera_distance:.3g} m from the "
            "camera. Give the meters per unit with --depth-scale (Python: scale=): 0.001 for millimeters"
        )
    is_visible = np.abs(points[..., :2]).max(axis=-1) < MAX_RAY_SLOPE * points[..., 2]
    visible_count = np.count_nonzero(is_visible)
    if visible_count < (MIN_POINT_COUNT if points_frame == "world" else MIN_VISIBLE_FRACTION * valid_count):
        raise InputError(
            f"only {visible_count / valid_count:.0%} of the points are in front of the camera with "
            f"--points-frame {points_frame}: give camera for z forward, opengl for z backward, "
            "or world with the camera's --pose"
        )
    return np.where(is_visible[..., None], points, np.nan)


def _read_point_values(path: Path) -> np.ndarray | None:
    """Return the (N,) values of a .npy file of shape (N,) or (N, 1), or None for any other file."""
    try:
        values = open_memmap(path, "r").squeeze()
    except OSError, ValueError:
        return None
    return np.nan_to_num(values) if values.ndim == 1 and values.dtype.kind in "biuf" else None
