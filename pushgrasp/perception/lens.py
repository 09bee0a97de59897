"""A real camera's intrinsics, and the correction of its lens distortion."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import cv2
import numpy as np

from pushgrasp.core.errors import InputError

MAX_CENTER_OFFSET = 0.1
"""The principal point's largest offset from the center, as a fraction of an image of unstated size."""

LensModel = Literal["brown_conrady", "modified_brown_conrady"]
"""OpenCV's model, or RealSense's, whose tangential terms act on the radially distorted point."""


def build_camera_matrix(fx: float, fy: float, cx: float, cy: float) -> np.ndarray:
    """Return the pinhole camera matrix, shape (3, 3)."""
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)


@dataclass(frozen=True, eq=False)
class Lens:
    """A camera's intrinsics, as read from a calibration file."""

    matrix: np.ndarray
    """The camera matrix in pixels, shape (3, 3)."""
    distortion: np.ndarray | None = None
    """The coefficients of `model` in OpenCV's order: k1, k2, p1, p2, k3 and so on."""
    shape: tuple[int, int] | None = None
    """The image's (rows, columns), if the file states them."""
    model: LensModel = "brown_conrady"
    depth_scale: float | None = None
    """Meters per unit of the camera's depth images, if the file states it."""

    def matches_shape(self, shape: tuple[int, ...]) -> bool:
        """Return whether these can be the intrinsics of an image of `shape` (rows, columns)."""
        if self.shape:
            return self.shape == shape[:2]
        return bool((np.abs(self.matrix[:2, 2] / shape[1::-1] - 0.5) <= MAX_CENTER_OFFSET).all())

    def check_image_shape(self, shape: tuple[int, ...]) -> None:
        """Raise `InputError` unless these can be the intrinsics of an image of `shape`."""
        if self.matches_shape(shape):
            return
        if self.shape:
            raise InputError(
                f"the intrinsics are for an image size of {self.shape[1]}×{self.shape[0]}, "
                f"but the images are {shape[1]}×{shape[0]}"
            )
        raise InputError(
            f"the intrinsics' principal point ({self.matrix[0, 2]:g}, {self.matrix[1, 2]:g}) is far "
            f"from the center of a {shape[1]}×{shape[0]} image: they seem to be for another image size; "
            "for cropped images, state width and height in the file"
        )

    def downscale(self, factor: float) -> Lens:
        """Return the intrinsics of the image downscaled by `factor`."""
        offset = (1 / factor - 1) / 2
        shape = self.shape and (round(self.shape[0] / factor), round(self.shape[1] / factor))
        scaling = build_camera_matrix(1 / factor, 1 / factor, offset, offset)
        return replace(self, matrix=scaling @ self.matrix, shape=shape)

    def undistort(self, image: np.ndarray, fill_value: float = 0) -> np.ndarray:
        """Return the pinhole image, with `fill_value` at undefined pixels. Sampling is nearest-neighbor."""
        if self.distortion is None:
            return image
        if (shape := image.shape[:2]) not in self._remap_cache:
            self._remap_cache[shape] = self._distort_points(_create_pixel_grid(shape)).astype(np.float32)
        return cv2.remap(image, self._remap_cache[shape], None, cv2.INTER_NEAREST, borderValue=(fill_value,))  # type: ignore[call-overload]

    def distort(self, image: np.ndarray) -> np.ndarray:
        """Return the inverse of `undistort`, with 0 at undefined pixels."""
        if self.distortion is None:
            return image
        sources = self._undistort_points(_create_pixel_grid(image.shape[:2])).astype(np.float32)
        return cv2.remap(image, sources, None, cv2.INTER_NEAREST)  # type: ignore[call-overload]

    def undistort_pixel(self, pixel: tuple[float, float]) -> tuple[float, float]:
        """Return the position of `pixel` (u, v) in the undistorted image."""
        if self.distortion is None:
            return pixel
        u, v = self._undistort_points(np.array([[pixel]], float)).ravel()
        return float(u), float(v)

    @cached_property
    def _remap_cache(self) -> dict[tuple[int, ...], np.ndarray]:
        return {}

    def _distort_points(self, pixels: np.ndarray) -> np.ndarray:
        """Return the distorted positions of pinhole `pixels`, shape (H, W, 2)."""
        coefficients = np.zeros(14)
        coefficients[: np.size(self.distortion)] = np.ravel(self.distortion)  # type: ignore[arg-type]
        k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4, tilt_x, tilt_y = coefficients
        x, y = cv2.split(cv2.transform(pixels, np.linalg.inv(self.matrix)[:2]))
        r2 = x * x + y * y
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        a, b = (x * radial, y * radial) if self.model == "modified_brown_conrady" else (x, y)
        x = x * radial + 2 * p1 * a * b + p2 * (r2 + 2 * a * a) + r2 * (s1 + s2 * r2)
        y = y * radial + 2 * p2 * a * b + p1 * (r2 + 2 * b * b) + r2 * (s3 + s4 * r2)
        # The sensor tilt of OpenCV's 14-coefficient model.
        rotation = cv2.Rodrigues(np.array([0, -tilt_y, 0]))[0] @ cv2.Rodrigues(np.array([-tilt_x, 0, 0]))[0]
        tilt = (
            build_camera_matrix(rotation[2, 2], rotation[2, 2], -rotation[0, 2], -rotation[1, 2]) @ rotation
        )
        return cv2.perspectiveTransform(np.dstack([x, y]), self.matrix @ tilt)

    def _undistort_points(self, pixels: np.ndarray) -> np.ndarray:
        """Invert `_distort_points` by fixed-point iteration."""
        estimate = pixels.copy()
        for _ in range(30):
            error = self._distort_points(estimate) - pixels
            if np.abs(error).max() < 0.02:
                break
            estimate -= error.clip(-50, 50)
        return estimate


def _create_pixel_grid(shape: tuple[int, ...]) -> np.ndarray:
    """Return the (u, v) coordinates of every pixel, shape (H, W, 2)."""
    return np.dstack(list(np.indices(shape, float)[::-1]))
