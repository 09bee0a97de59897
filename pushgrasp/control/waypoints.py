"""Waypoints: the data that passes from a primitive to a controller."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from pushgrasp.core.action import Point
from pushgrasp.core.pose import compute_gripper_pose

Phase = Literal["travel", "descend", "push", "close", "release", "retreat"]


class MotionLimits(NamedTuple):
    """The limits of one straight move. A real cell's `[robot]` table lowers them further."""

    speed: float
    """The fingertip speed, in m/s."""
    acceleration: float
    """The fingertip acceleration, in m/s²."""
    force_limit: float = math.inf
    """The contact force that stops the move, in newtons."""


@dataclass(frozen=True)
class Waypoint:
    """A goal for the fingertips and the gripper.

    A controller chooses its own route to a `travel` waypoint. It reaches every other one in a straight line
    at constant orientation. At a `close` or `release` waypoint, only the fingers move.
    """

    phase: Phase
    position: Point
    """The midpoint of the fingertips, in meters."""
    closing_yaw: float
    """The azimuth of the closing axis, in radians."""
    approach: Point
    limits: MotionLimits
    opening: float | None = None
    """The commanded gap between the pads, in meters, or None to keep the previous command."""

    @property
    def wrist_yaw(self) -> float:
        """The closing yaw in [-π/2, π/2) that a controller uses: the gripper has 180° symmetry."""
        return (self.closing_yaw + math.pi / 2) % math.pi - math.pi / 2

    @property
    def pose(self) -> np.ndarray:
        """The (4, 4) world pose of the fingertips' midpoint: z along `approach`, x along the closing axis."""
        return compute_gripper_pose(self.position, self.closing_yaw, self.approach)
