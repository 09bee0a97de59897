"""The rectangle of table that heightmaps cover."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.core.errors import InputError

MAX_PIXELS = 4096 * 4096


@dataclass(frozen=True)
class Workspace:
    """World bounds and pixel size, in meters. Arrays over it are indexed [row, column] = [y, x]."""

    x: tuple[float, float] = (0.276, 0.724)
    y: tuple[float, float] = (-0.224, 0.224)
    resolution: float = 0.002

    def __post_init__(self) -> None:
        if not (math.isfinite(self.resolution) and self.resolution > 0):
            raise InputError(f"workspace.resolution must be positive meters, got {self.resolution}")
        for axis in "xy":
            bounds = tuple(float(bound) for bound in getattr(self, axis))
            if len(bounds) != 2 or not self.resolution <= bounds[1] - bounds[0] < math.inf:
                raise InputError(
                    f"workspace.{axis} must be (low, high), at least one pixel apart, got {bounds}"
                )
            object.__setattr__(self, axis, bounds)
        if math.prod(self.shape) > MAX_PIXELS:
            raise InputError(f"a workspace of {self.shape} pixels exceeds the limit of {MAX_PIXELS:,}")

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, columns)."""
        return (
            round((self.y[1] - self.y[0]) / self.resolution),
            round((self.x[1] - self.x[0]) / self.resolution),
        )

    @property
    def low(self) -> np.ndarray:
        """The (x, y) corner of pixel [0, 0]."""
        return np.array([self.x[0], self.y[0]])

    @property
    def high(self) -> np.ndarray:
        """The (x, y) corner opposite `low`."""
        return np.array([self.x[1], self.y[1]])

    @property
    def centre(self) -> np.ndarray:
        """The (x, y) center."""
        return (self.low + self.high) / 2

    def to_world(self, pixels: ArrayLike) -> np.ndarray:
        """Return the world (x, y) of the centers of (..., 2) integer or fractional [row, column] pixels."""
        return self.low + (np.asarray(pixels)[..., ::-1] + 0.5) * self.resolution

    def to_pixel(self, xy: ArrayLike) -> np.ndarray:
        """Return the fractional [row, column] of (..., 2) world points; the inverse of `to_world`."""
        return ((np.asarray(xy) - self.low) / self.resolution - 0.5)[..., ::-1]

    def to_cell(self, xy: ArrayLike) -> np.ndarray:
        """Return the integer [row, column] of (..., 2) world points, which may be out of range."""
        return np.floor(self.to_pixel(xy) + 0.5).astype(np.int64)

    def contains(self, xy: ArrayLike, margin: float = 0.0) -> np.ndarray:
        """Return whether each (..., 2) world point lies at least `margin` meters inside."""
        points = np.asarray(xy)
        return np.all((points >= self.low + margin) & (points <= self.high - margin), axis=-1)
