"""The measured trajectory of an executed action."""

from dataclasses import dataclass, field

import numpy as np

from pushgrasp.core.pose import VERTICAL_APPROACH


@dataclass(frozen=True, eq=False)
class Motion:
    """T samples of one executed primitive, from the travel height back to it, joined by straight lines."""

    tip: np.ndarray
    """(T, 3) world position of the fingertips' midpoint, in meters."""
    closing_yaw: np.ndarray
    """(T,) azimuth of the closing axis, in radians from +x toward +y."""
    opening: np.ndarray
    """(T,) gap between the pads, in meters."""
    approach: np.ndarray = field(default_factory=lambda: np.array(VERTICAL_APPROACH))
    """(3,) unit vector along which the gripper points, which is constant during a primitive."""
