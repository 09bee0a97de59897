"""Reads one saved RGB-D frame, and validates a user's frame."""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from pushgrasp.core.camera import Camera, Frame
from pushgrasp.core.errors import InputError
from pushgrasp.perception.calibration import (
    check_intrinsics,
    check_pose,
    read_intrinsics,
    read_pose,
)
from pushgrasp.perception.formats.robot_frames import WorldFrame
from pushgrasp.perception.image_files import read_color, read_depth, read_mask
from pushgrasp.perception.lens import Lens

Box = tuple[float, float, float, float]
"""The pixels (u, v) of two opposite corners."""


@dataclass(frozen=True, eq=False)
class Capture:
    """An undistorted frame at the depth image's size, and the mapping between it and the saved images."""

    frame: Frame
    lens: Lens
    """The intrinsics and distortion, at the frame's size."""
    posed: bool
    """False if no pose was given; the camera's pose is then the identity."""
    color_scale: float = 1.0
    """The size of the saved color image divided by the frame's."""

    @property
    def saved_shape(self) -> tuple[int, int]:
        """The (rows, columns) of the saved color image."""
        rows, columns = self.frame.depth.shape
        return round(rows * self.color_scale), round(columns * self.color_scale)

    def pixel(self, click: tuple[float, float]) -> tuple[float, float]:
        """Return the pixel of `frame` that corresponds to the pixel (u, v) of the saved color image."""
        validate_click(click, self.saved_shape)
        u, v = ((value + 0.5) / self.color_scale - 0.5 for value in click)
        return self.lens.undistort_pixel((u, v))

    def transform_box(self, box: Box) -> Box:
        """Return the bounding box in `frame` of `box`, which is given in the saved color image."""
        maximum = np.subtract(self.saved_shape[::-1], 1)
        corners = np.reshape(box, (2, 2)).astype(float)
        if not (np.isfinite(corners).all() and np.ptp(corners.clip(0, maximum), axis=0).all()):
            raise InputError(
                f"the box {box} contains no part of the {maximum[0] + 1}×{maximum[1] + 1} image; "
                "give the column and row of two opposite corners"
            )
        us, vs = (np.linspace(low, high, 3).tolist() for low, high in corners.clip(0, maximum).T)
        pixels = np.array([self.pixel((u, v)) for u in us for v in vs])
        pixels = pixels.clip(0, np.subtract(self.frame.depth.shape[::-1], 1))
        return (*pixels.min(axis=0).tolist(), *pixels.max(axis=0).tolist())

    def read_mask(self, path: str | Path, label: int | None = None) -> np.ndarray:
        """Return the (H, W) bool mask over `frame` from a mask of the saved color or depth image.

        `label` selects one value of a label image.
        """
        mask, shape = read_mask(Path(path), label), self.frame.depth.shape
        if mask.shape != shape:
            validate_image_size("mask", mask, np.empty((*self.saved_shape, 0)))
            mask = cv2.resize(mask.astype(np.float32), shape[::-1], interpolation=cv2.INTER_AREA) > 0.5
        return self.lens.undistort(mask.astype(np.uint8)).astype(bool)

    def distort_mask(self, mask: np.ndarray) -> np.ndarray:
        """Map an (H, W) `mask` over `frame` to the saved color image; the inverse of `read_mask`."""
        distorted = self.lens.distort(mask.astype(np.uint8))
        return cv2.resize(distorted, self.saved_shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT) > 0


def validate_image_size(name: str, image: np.ndarray, color: np.ndarray) -> None:
    """Raise `InputError` if `image`, which the message calls `name`, and `color` differ in size."""
    if image.shape != color.shape[:2]:
        actual, expected = ("×".join(map(str, shape[::-1])) for shape in (image.shape, color.shape[:2]))
        raise InputError(
            f"the sizes do not match: the {name} is {actual} and the color image {expected}; "
            "they must be aligned pixel for pixel"
        )


def validate_click(click: tuple[float, float], shape: tuple[int, ...]) -> None:
    """Raise `InputError` if the pixel (u, v) `click` is outside an image of `shape` (rows, columns)."""
    (u, v), (rows, columns) = click, shape
    if not (-0.5 < u < columns - 0.5 and -0.5 < v < rows - 0.5):
        raise InputError(
            f"the click ({u:g}, {v:g}) is outside the {columns}×{rows} image; U is the column, V the row"
        )


def normalize_frame(frame: Frame, posed: bool) -> Frame:
    """Validate a user's `frame`, and return it with float32 depth that is NaN where missing."""
    color, depth, camera = np.asarray(frame.color), np.asarray(frame.depth), frame.camera
    if color.dtype != np.uint8 or color.shape[2:] != (3,):
        raise InputError(f"color must be (H, W, 3) uint8 RGB, got {color.shape} {color.dtype}")
    depth = depth[..., 0] if depth.shape[2:] == (1,) else depth
    validate_image_size("depth image", depth, color)
    if depth.dtype.kind != "f":
        raise InputError(f"depth must be floats in meters, got {depth.dtype}: multiply it by the depth scale")
    intrinsics = np.asarray(camera.intrinsics, float)
    check_intrinsics(intrinsics)
    pose = check_pose(np.asarray(camera.world_from_camera, float)) if posed else np.eye(4)
    depth = np.where((depth > 0) & np.isfinite(depth), depth, np.nan).astype(np.float32)
    camera = replace(camera, intrinsics=intrinsics, world_from_camera=pose, shape=depth.shape)
    return Frame(camera, np.ascontiguousarray(color), depth)


def create_undistorted_frame(color: np.ndarray, depth: np.ndarray, lens: Lens, pose: np.ndarray) -> Frame:
    """Undistort (H, W, 3) `color` and (H, W) `depth` in meters; `pose` is the (4, 4) world from camera."""
    camera = Camera(lens.matrix, pose, (depth.shape[0], depth.shape[1]))
    return Frame(camera, lens.undistort(color), lens.undistort(depth, np.nan))


def resolve_pose(
    pose: str | Path | np.ndarray | None, tool_pose: str | Path | None, name: str, world_frame: WorldFrame
) -> np.ndarray | None:
    """Return `pose`, or the (4, 4) transform that it holds for the frame `name` if it is a path."""
    if isinstance(pose, str | Path):
        return read_pose(pose, tool_pose, name, world_frame)
    if tool_pose is not None:
        raise InputError("--tool-pose needs --pose too: a file with the camera's pose relative to the tool")
    return pose


def read_capture(
    color: str | Path,
    depth: str | Path,
    intrinsics: str | Path | Lens,
    pose: str | Path | np.ndarray | None = None,
    depth_scale: float | None = None,
    tool_pose: str | Path | None = None,
    world_frame: WorldFrame = "file",
) -> Capture:
    """Read the files of one frame.

    Args:
        color: An image of the depth image's size, or of a multiple of it.
        depth: A depth image that is aligned to the color image.
        intrinsics: The camera's intrinsics, for the size of either image.
        pose: A file, or the (4, 4) world-from-camera transform in meters.
        depth_scale: Meters per unit. The default is the scale in `intrinsics`, or else 1 for floats and
            0.001 for integers.
        tool_pose: For a wrist camera, a file with the tool's pose at the time of the frame.
        world_frame: "cell" converts a pose file in ROS's `base_link` to the controller's base frame.
    """
    name, image = Path(color).stem, read_color(Path(color))
    saved_shape = (image.shape[0], image.shape[1])
    lens = intrinsics if isinstance(intrinsics, Lens) else read_intrinsics(intrinsics, name, saved_shape)
    pose = resolve_pose(pose, tool_pose, name, world_frame)
    depth_image = read_depth(Path(depth), depth_scale, lens.depth_scale)
    rows, columns = depth_image.shape
    color_scale = saved_shape[0] / rows
    # A smaller ratio indicates a camera's native color and depth streams, which are not aligned.
    if color_scale >= 2 and saved_shape[1] * rows == saved_shape[0] * columns:
        image = cv2.resize(image, (columns, rows), interpolation=cv2.INTER_AREA)
        lens = lens.downscale(color_scale) if lens.matches_shape(saved_shape) else lens
    validate_image_size("depth image", depth_image, image)
    lens.check_image_shape(depth_image.shape)
    frame = create_undistorted_frame(image, depth_image, lens, np.eye(4) if pose is None else pose)
    return Capture(frame, lens, pose is not None, color_scale)
