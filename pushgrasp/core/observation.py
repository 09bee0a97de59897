"""The input of a policy."""

from dataclasses import dataclass

import numpy as np

from pushgrasp.core.errors import InputError
from pushgrasp.core.workspace import Workspace

MAX_HEIGHT = 2.0
"""The maximum height in meters. A larger value indicates a wrong unit."""


@dataclass(frozen=True, eq=False)
class Observation:
    """Top-down maps of the workspace, indexed [row, column] = [y, x], both ascending."""

    workspace: Workspace
    height: np.ndarray
    """(H, W) float32 meters above the table; NaN where unobserved."""
    color: np.ndarray
    """(H, W, 3) uint8 RGB."""
    target: np.ndarray
    """(H, W) bool; all false while the target is occluded."""
    surround: np.ndarray | None = None
    """(H + 2k, W + 2k) `height` with a margin of k pixels, if the cameras see beyond the workspace.
    A finger descends outside the workspace only where this shows clearance."""
    height_bound: np.ndarray | None = None
    """(H, W) meters: for each unobserved pixel, the height above which the camera sees free space, or inf.
    Without it, the bound is estimated from the neighboring heights."""

    def __post_init__(self) -> None:
        shape = self.workspace.shape
        for name, expected in (("height", shape), ("color", (*shape, 3)), ("target", shape)):
            actual = np.shape(getattr(self, name))
            if actual != expected:
                raise InputError(f"{name} has shape {actual}, but the workspace needs {expected}")
        if np.asarray(self.color).dtype != np.uint8:
            raise InputError(f"color must be uint8 RGB, got {np.asarray(self.color).dtype}")
        object.__setattr__(self, "height", np.ascontiguousarray(self.height, dtype=np.float32))
        object.__setattr__(self, "color", np.ascontiguousarray(self.color))
        object.__setattr__(self, "target", np.ascontiguousarray(self.target, dtype=bool))
        if self.surround is not None:
            margins = np.subtract(np.shape(self.surround), shape) if np.ndim(self.surround) == 2 else [-1, -1]
            if margins[0] != margins[1] or margins[0] < 0 or margins[0] % 2:
                raise InputError(
                    f"surround must have shape {shape} plus an equal margin on each side, "
                    f"got {np.shape(self.surround)}"
                )
        if self.height_bound is not None and np.shape(self.height_bound) != shape:
            raise InputError(f"height_bound must have shape {shape}, got {np.shape(self.height_bound)}")
        if (np.abs(self.height) > MAX_HEIGHT).any():
            raise InputError(
                f"height reaches {np.nanmax(np.abs(self.height)):g}: it must be meters above the table, "
                "and NaN where unobserved"
            )

    @property
    def target_centre(self) -> np.ndarray | None:
        """The world (x, y) centroid of the target's visible pixels, or None if there are none."""
        indices = np.flatnonzero(self.target)
        if not len(indices):
            return None
        return self.workspace.to_world(np.mean(np.divmod(indices, self.target.shape[1]), axis=1))

    def compute_changed_area(self, previous: Observation) -> float:
        """Return the square meters whose height differs from `previous`, excluding one-pixel-wide noise."""
        if previous.workspace != self.workspace:
            return float("inf")
        changed = np.abs(self.height - previous.height) > 0.01
        eroded = changed[:-1, :-1] & changed[1:, :-1] & changed[:-1, 1:] & changed[1:, 1:]
        return np.count_nonzero(eroded) * self.workspace.resolution**2
