"""The systematic error of a depth camera, as `calibrate` measures it on its board."""

from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class DepthCorrection:
    """A factor on measured depth that is linear in the normalized pixel coordinates and in the depth.

    The terms model a scale error, a rotation between the depth and color lenses (alignment keeps the z of
    the depth lens), and a disparity offset, whose error grows with the square of the depth.
    """

    scale: float = 1.0
    horizontal_slope: float = 0.0
    vertical_slope: float = 0.0
    depth_slope: float = 0.0
    """Per meter."""

    def compute_factor(self, x: ArrayLike, y: ArrayLike, depth: ArrayLike) -> np.ndarray:
        """Return true over measured depth at `x` = (u - cx) / fx, `y` = (v - cy) / fy and `depth` meters."""
        scale, *slopes = astuple(self)
        return np.asarray(scale + sum(map(np.multiply, slopes, (x, y, depth), strict=True)))

    def apply(self, depth: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
        """Return the corrected (H, W) float32 `depth` in meters. `intrinsics` is the 3×3 camera matrix."""
        x = (np.arange(depth.shape[1]) - intrinsics[0, 2]) / intrinsics[0, 0]
        y = (np.arange(depth.shape[0]) - intrinsics[1, 2]) / intrinsics[1, 1]
        return (depth * self.compute_factor(x, y[:, None], depth)).astype(np.float32)
