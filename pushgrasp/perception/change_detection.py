"""Detects changes between two frames of a fixed camera."""

from typing import NamedTuple

import cv2
import numpy as np

from pushgrasp.core.camera import Frame

MIN_DEPTH_CHANGE = 0.003
"""The detection threshold in meters, unless the camera's noise requires a larger one."""
MIN_CHROMATICITY_CHANGE, MIN_LOG_BRIGHTNESS_CHANGE = 0.04, 0.25
"""The brightness threshold is high, because a neighbor's shadow also changes the brightness."""
_KERNEL_3X3 = np.ones((3, 3), np.uint8)


class ChangeMasks(NamedTuple):
    """Two disjoint (H, W) bool masks."""

    occluded: np.ndarray
    """A nearer surface now hides the previous one."""
    vacated: np.ndarray
    """The camera now sees a farther surface, or another color at the same depth."""

    @property
    def union(self) -> np.ndarray:
        """All changed pixels."""
        return self.occluded | self.vacated


def detect_changes(before: Frame, after: Frame) -> ChangeMasks:
    """Return the changed pixels, ignoring exposure changes. Where depth is missing, only color is used."""
    depth_decrease = before.depth - after.depth
    valid = np.isfinite(depth_decrease)
    # Most pixels are unchanged, so the median difference estimates the noise.
    noise = float(np.median(np.abs(depth_decrease[valid][::16]))) if valid.any() else np.inf
    threshold = max(MIN_DEPTH_CHANGE, 5 * noise)
    change = np.subtract(
        *(compute_color_features(cv2.blur(frame.color, (3, 3))) for frame in (before, after))
    )
    change = np.abs(change - np.median(change[::8, ::8], axis=(0, 1)))
    recolored = np.maximum(change[..., 0], change[..., 1]) > MIN_CHROMATICITY_CHANGE
    recolored |= change[..., 2] > MIN_LOG_BRIGHTNESS_CHANGE
    occluded = _remove_speckles(depth_decrease > threshold)
    return ChangeMasks(occluded, _remove_speckles(((depth_decrease < -threshold) | recolored) & ~occluded))


def compute_color_features(color: np.ndarray) -> np.ndarray:
    """Return the red and blue chromaticity and the log brightness of (..., 3) uint8 RGB, as float32."""
    # The offset suppresses the chromaticity of noise in dark pixels.
    rgb = color.astype(np.float32) + 12
    brightness = rgb[..., 0] + rgb[..., 1] + rgb[..., 2]
    return np.stack([rgb[..., 0] / brightness, rgb[..., 2] / brightness, np.log(brightness)], axis=-1)


def _remove_speckles(mask: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, _KERNEL_3X3).view(bool)
