"""A noise model of a stereo depth camera, for exact frames and heightmaps."""

import math
from dataclasses import dataclass, fields, replace
from statistics import NormalDist

import cv2
import numpy as np

from pushgrasp.core.camera import Frame
from pushgrasp.core.errors import InputError
from pushgrasp.core.observation import Observation

MIN_EDGE_STEP = 0.01
"""The depth step between adjacent pixels that is an edge, in meters."""
NOISE_CORRELATION, HOLE_CORRELATION = 4, 8
"""The correlation lengths of depth noise and of holes, in pixels. Stereo matching correlates both."""
_KERNEL_3X3 = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class SensorModel:
    """The defaults are of the order of a RealSense D400 after an ordinary hand-eye calibration."""

    depth_noise: float = 0.002
    """The standard deviation at 1 m, in meters; it grows with the square of the distance."""
    holes: float = 0.02
    """The fraction of pixels lost in blobs, as on glossy or dark patches."""
    edge_holes: float = 0.3
    """The fraction of pixels lost along depth edges."""
    edge_bleed: float = 1.0
    """The sigma in pixels of the Gaussian blur that turns a depth edge into flying points."""
    calibration_shift: float = 0.001
    """The standard deviation of the calibrated position along each axis, in meters."""
    calibration_tilt: float = 0.001
    """The standard deviation of the calibrated orientation about each axis, in radians."""
    color_noise: float = 4.0
    """The standard deviation of each channel, in 8-bit levels."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            limit = 1.0 if field.name.endswith("holes") else math.inf
            if not 0 <= value < limit:
                raise InputError(f"SensorModel.{field.name} must be in [0, {limit}), got {value}")

    def sample_calibration_error(self, rng: np.random.Generator) -> np.ndarray:
        """Sample the (4, 4) pose of the calibrated optical frame in the true one."""
        error = np.eye(4)
        error[:3, :3] = cv2.Rodrigues(rng.normal(0, self.calibration_tilt, 3))[0]
        error[:3, 3] = rng.normal(0, self.calibration_shift, 3)
        return error

    def corrupt(self, frame: Frame, rng: np.random.Generator, calibration: np.ndarray | None = None) -> Frame:
        """Return `frame` as this sensor would report it.

        A camera's calibration error is constant, so pass one `calibration` for all frames of an episode.
        """
        calibration = self.sample_calibration_error(rng) if calibration is None else calibration
        camera = replace(frame.camera, world_from_camera=frame.camera.world_from_camera @ calibration)
        color = add_color_noise(frame.color, self.color_noise, rng)
        return replace(frame, camera=camera, color=color, depth=self._corrupt_depth(frame.depth, rng))

    def corrupt_heightmap(self, observation: Observation, rng: np.random.Generator) -> Observation:
        """Approximate `corrupt` on two cameras at a distance of 1 m, followed by their fusion."""
        shape, resolution = observation.height.shape, observation.workspace.resolution
        unobserved = np.isnan(observation.height)
        height = np.where(unobserved, np.float32(0), observation.height)

        # Each camera has an independent calibration error, and fusion keeps the higher reading.
        offset_std = math.hypot(self.calibration_shift, self.calibration_tilt) / resolution
        first_offset, second_offset = np.rint(rng.normal(0, offset_std, (2, 2)))
        height = np.maximum(_shift_image(height, first_offset), _shift_image(height, second_offset))
        target = _shift_image(observation.target.view(np.uint8), first_offset) | _shift_image(
            observation.target.view(np.uint8), second_offset
        )

        if self.edge_bleed:
            # Flying points are dropped, which leaves a gap where the second camera is occluded.
            edge_offset = np.rint(rng.normal(0, self.edge_bleed * 0.003 / resolution, 2))
            unobserved |= _shift_image(height, edge_offset) - height > MIN_EDGE_STEP
            blurred = cv2.GaussianBlur(height, (3, 3), self.edge_bleed * 0.001 / resolution)
            np.maximum(height, blurred, out=height)
        height += self.depth_noise * sample_smooth_noise(shape, 2, rng)
        height += rng.normal(self.depth_noise / 2, self.calibration_shift)
        # The second camera fills most of the first one's holes.
        height[unobserved | _sample_blobs(shape, self.holes / 4, 3, rng)] = np.nan
        color = add_color_noise(_shift_image(observation.color, first_offset), self.color_noise, rng)
        return replace(observation, height=height, color=color, target=target.view(bool) & ~np.isnan(height))

    def _corrupt_depth(self, exact: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        missing = np.isnan(exact)
        depth = np.where(missing, np.float32(0), exact)
        edge = cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, _KERNEL_3X3) > MIN_EDGE_STEP
        if self.edge_bleed:
            weight = cv2.GaussianBlur((~missing).astype(np.float32), (0, 0), self.edge_bleed)
            depth = cv2.GaussianBlur(depth, (0, 0), self.edge_bleed) / np.maximum(weight, 1e-6)
        depth += self.depth_noise * depth * depth * sample_smooth_noise(depth.shape, NOISE_CORRELATION, rng)
        missing |= _sample_blobs(depth.shape, self.holes, HOLE_CORRELATION, rng)
        missing |= edge & _sample_blobs(depth.shape, self.edge_holes, NOISE_CORRELATION, rng)
        depth[missing] = np.nan
        return depth


def add_color_noise(color: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    """Return (H, W, 3) uint8 `color` with independent uniform noise of standard deviation `sigma`."""
    # Raw bytes are many times faster to sample than normal deviates.
    noise = rng.bit_generator.random_raw(color.size // 8 + 1).view(np.uint8)[: color.size]
    scale = sigma * math.sqrt(12) / 256
    return cv2.addWeighted(color, 1.0, noise.reshape(color.shape), scale, -127.5 * scale)


def sample_smooth_noise(shape: tuple[int, ...], correlation: int, rng: np.random.Generator) -> np.ndarray:
    """Sample (H, W) float32 noise, approximately standard normal, correlated over `correlation` pixels."""
    coarse = rng.standard_normal((shape[0] // correlation + 1, shape[1] // correlation + 1), np.float32)
    # Bilinear interpolation scales the standard deviation by 2/3.
    return cv2.resize(1.5 * coarse, (shape[1], shape[0]), interpolation=cv2.INTER_LINEAR)


def _sample_blobs(
    shape: tuple[int, ...], fraction: float, correlation: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample an (H, W) bool mask of blobs that cover about `fraction` of the image."""
    if not fraction:
        return np.zeros(shape, bool)
    return sample_smooth_noise(shape, correlation, rng) < NormalDist().inv_cdf(fraction)


def _shift_image(image: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Return `image` translated by the integer (rows, columns) `offset`, replicating its border."""
    (rows, columns), (down, right) = image.shape[:2], (int(offset[0]), int(offset[1]))
    pad = max(abs(down), abs(right))
    padded = cv2.copyMakeBorder(image, pad, pad, pad, pad, cv2.BORDER_REPLICATE)
    return padded[pad - down : pad - down + rows, pad - right : pad - right + columns]
