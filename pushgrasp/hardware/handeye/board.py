"""The ChArUco calibration board: its printable page, its detection, and its rendering for simulators."""

import io
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from pushgrasp.core.camera import Frame
from pushgrasp.core.errors import InputError
from pushgrasp.hardware.drivers import RgbdImage

COLUMN_COUNT, ROW_COUNT, MARKER_FRACTION = 7, 5, 0.75
MIN_CORNER_COUNT = 12
_SQUARE_PIXELS, _BORDER_PIXELS = 96, 24
"""The side of a square and the width of the white border, in the board's texture."""
_DEPTH_WINDOW_RADIUS = 3
"""Pixels around a corner over which its depth is the median."""


class BoardDetection(NamedTuple):
    """The N corners of the board that were detected in one image."""

    points: np.ndarray
    """(N, 3) meters in the board frame: x right, y down and z into the paper, from its center."""
    pixels: np.ndarray
    """(N, 2) undistorted (u, v)."""
    depths: np.ndarray
    """(N,) meters, as the depth image reports them; NaN where invalid."""
    camera_from_board: np.ndarray


@dataclass(frozen=True)
class Board:
    """7 × 5 squares of `square_size` meters, with OpenCV's 4×4 markers. The default fits A4 and Letter."""

    square_size: float = 0.035

    def __post_init__(self) -> None:
        if not 0.01 <= self.square_size <= 0.1:
            raise InputError(f"--square must be in [0.01, 0.1] meters, got {self.square_size:g}")

    @property
    def half_size(self) -> np.ndarray:
        """(3,) meters, including the border."""
        return np.append(np.array(self._texture.shape[::-1]) / 2 * self.square_size / _SQUARE_PIXELS, 0.0)

    def render_pdf(self) -> bytes:
        """Return a PDF with one page of the board's actual size."""
        from PIL import Image

        buffer, upscale = io.BytesIO(), 4
        image = Image.fromarray(self._texture.repeat(upscale, 0).repeat(upscale, 1) > 127)
        image.save(buffer, "PDF", resolution=upscale * _SQUARE_PIXELS * 0.0254 / self.square_size)
        return buffer.getvalue()

    def detect_corners(self, image: RgbdImage) -> BoardDetection | None:
        """Return the corners in `image`, or None if there are fewer than `MIN_CORNER_COUNT`."""
        gray, lens = cv2.cvtColor(image.color, cv2.COLOR_RGB2GRAY), image.lens
        corners, corner_ids, _, _ = cv2.aruco.CharucoDetector(self._pattern).detectBoard(gray)
        if corner_ids is None or len(corner_ids) < MIN_CORNER_COUNT:
            return None
        points = np.asarray(self._pattern.getChessboardCorners(), float)[np.ravel(corner_ids)]
        points -= np.array([COLUMN_COUNT, ROW_COUNT, 0]) * self.square_size / 2
        raw_pixels = np.reshape(corners, (-1, 2)).tolist()
        pixels = np.array([lens.undistort_pixel((u, v)) for u, v in raw_pixels])
        depths = np.array([sample_depth(image.depth, u, v) for u, v in raw_pixels])
        _, rotation, translation = cv2.solvePnP(points, pixels, lens.matrix, None, flags=cv2.SOLVEPNP_SQPNP)
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = cv2.Rodrigues(rotation)[0], translation.ravel()
        return BoardDetection(points, pixels, depths, pose)

    def render_into(self, frame: Frame, world_from_board: np.ndarray) -> Frame:
        """Return `frame` with the board in front of everything else, slightly blurred in the color image."""
        pose = np.linalg.inv(frame.camera.world_from_camera) @ world_from_board
        normal, center = pose[:3, 2], pose[:3, 3]
        if normal @ center <= 0 or center[2] <= self.half_size.sum():
            return frame
        upscale, (height, width), texel_size = 3, frame.camera.shape, self.square_size / _SQUARE_PIXELS
        left, top = texel_size / 2 - self.half_size[:2]
        board_from_texture = np.array([[texel_size, 0, left], [0, texel_size, top], [0, 0, 1]])
        upscaling = np.array([[upscale, 0, (upscale - 1) / 2], [0, upscale, (upscale - 1) / 2], [0, 0, 1]])
        homography = upscaling @ frame.camera.intrinsics @ pose[:3, [0, 1, 3]] @ board_from_texture
        gray_alpha = np.dstack([30 + self._texture // 4 * 3, np.full_like(self._texture, 255)])
        warped = cv2.warpPerspective(gray_alpha, homography, (upscale * width, upscale * height))
        layer = cv2.GaussianBlur(
            cv2.resize(warped, (width, height), interpolation=cv2.INTER_AREA), (0, 0), 0.6
        )
        color = layer[..., :1] + frame.color * (1 - layer[..., 1:] / np.float32(255))
        depth, (v, u) = frame.depth.copy(), np.nonzero(layer[..., 1] > 127)
        rays = np.linalg.inv(frame.camera.intrinsics) @ np.stack([u, v, np.ones_like(u)])
        depth[v, u] = (normal @ center) / (normal @ rays)
        return replace(frame, color=color.clip(0, 255).astype(np.uint8), depth=depth)

    @cached_property
    def _pattern(self) -> cv2.aruco.CharucoBoard:
        markers, size = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50), self.square_size
        return cv2.aruco.CharucoBoard((COLUMN_COUNT, ROW_COUNT), size, MARKER_FRACTION * size, markers)

    @cached_property
    def _texture(self) -> np.ndarray:
        image = self._pattern.generateImage((COLUMN_COUNT * _SQUARE_PIXELS, ROW_COUNT * _SQUARE_PIXELS))
        return np.pad(image, _BORDER_PIXELS, constant_values=255)


def sample_depth(depth: np.ndarray, u: float, v: float) -> float:
    """Return the median of `depth` around the pixel (u, v), or NaN if most of that window is invalid."""
    rows, columns = (
        slice(max(round(c) - _DEPTH_WINDOW_RADIUS, 0), round(c) + _DEPTH_WINDOW_RADIUS + 1) for c in (v, u)
    )
    window = depth[rows, columns]
    is_valid = np.isfinite(window)
    return float(np.median(window[is_valid])) if 2 * is_valid.sum() > window.size else np.nan
