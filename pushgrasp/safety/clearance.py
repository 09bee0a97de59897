"""Signed distance from the volume that the gripper sweeps to a named box."""

import math
from dataclasses import dataclass

import numba
import numpy as np

from pushgrasp.core.gripper import Gripper
from pushgrasp.core.pose import compute_gripper_pose
from pushgrasp.safety.zonotope import compute_signed_distance


@dataclass(frozen=True)
class Region:
    """An axis-aligned box, as (low, high) in meters along each world axis."""

    name: str
    x: tuple[float, float]
    y: tuple[float, float]
    z: tuple[float, float]

    @property
    def signal(self) -> str:
        """The name of the region's clearance signal."""
        return f"clearance({self.name})"


@dataclass(frozen=True, eq=False)
class Sweep:
    """The fingertip positions in K segments of N paths, in meters and radians in the world frame.

    A segment is a horizontal stroke at the height `z[0]`, extruded up to `z[1]`. Every array but
    `approach` broadcasts to (K, N).
    """

    x: tuple[np.ndarray, np.ndarray]
    """At the start and at the end of the stroke."""
    y: tuple[np.ndarray, np.ndarray]
    z: tuple[np.ndarray, np.ndarray]
    closing_yaw: np.ndarray
    opening: np.ndarray
    """The largest gap between the pads."""
    approach: np.ndarray | None = None
    """(N, 3), or None if every approach is vertical."""
    shear: tuple[np.ndarray | float, np.ndarray | float] = (0.0, 0.0)
    """The x and y offset of the stroke at `z[1]` from that at `z[0]`; nonzero only for a tilted approach."""

    def compute_bounds(self, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and highest coordinate of each segment along the world `axis`, 0 to 2."""
        ends = (self.x, self.y, self.z)[axis]
        low, high = np.minimum(*ends), np.maximum(*ends)
        if self.approach is None or axis == 2:
            return low, high
        return low + np.minimum(self.shear[axis], 0), high + np.maximum(self.shear[axis], 0)


def compute_clearance(sweep: Sweep, gripper: Gripper, region: Region) -> np.ndarray:
    """Return the (K, N) distance from the swept gripper to `region`, or minus the penetration depth.

    The gap between the fingers counts as part of the gripper.
    """
    # Each row is (fraction of the opening, half thickness, half width, bottom, top).
    fingers = [
        (0.5, box.x + box.half_x, box.half_y, box.bottom, box.top)
        for box in gripper.compute_finger_boxes(0.0)
    ]
    parts, box = np.array([*fingers, (0.0, *gripper.body[1:])]), np.array([region.x, region.y, region.z])
    columns = np.broadcast_arrays(*sweep.x, *sweep.y, *sweep.z, sweep.closing_yaw, sweep.opening)
    segments, shape = np.array(columns, float).reshape(len(columns), -1), columns[0].shape
    clearance = _compute_vertical_clearance(segments, parts, box).reshape(shape)
    if sweep.approach is not None:
        is_tilted = np.broadcast_to(sweep.approach[:, :2].any(axis=1), shape)
        poses = compute_gripper_pose(np.zeros(3), sweep.closing_yaw, sweep.approach)
        pose_indices = np.broadcast_to(np.arange(poses.size // 16).reshape(poses.shape[:-2]), shape)
        segments = np.stack([np.broadcast_to(item, shape)[is_tilted] for item in (*columns, *sweep.shear)], 1)
        clearance[is_tilted] = _compute_tilted_clearance(
            segments, poses.reshape(-1, 4, 4), pose_indices[is_tilted], parts, box
        )
    return clearance


@numba.njit(cache=True)
def _compute_tilted_clearance(
    segments: np.ndarray, poses: np.ndarray, pose_indices: np.ndarray, parts: np.ndarray, box: np.ndarray
) -> np.ndarray:
    """Return the (M,) clearance of (M, 10) `segments` with the orientations `poses[pose_indices]`.

    The Minkowski difference of a swept part and `box` is a zonotope with eight generators: the three half
    extents of each, half of the stroke and half of the extrusion.
    """
    clearance, center, generators = np.full(len(segments), np.inf), np.empty(3), np.zeros((8, 3))
    for index in range(len(segments)):
        start_x, end_x, start_y, end_y, low, high, _, opening, shear_x, shear_y = segments[index]
        start, stroke = (start_x, start_y, low), (end_x - start_x, end_y - start_y, 0.0)
        pose, extrusion = poses[pose_indices[index]], (shear_x, shear_y, high - low)
        for part in range(len(parts)):
            opening_fraction, half_x, half_y, bottom, top = parts[part]
            half_extents = (opening_fraction * opening + half_x, half_y, (top - bottom) / 2)
            for axis in range(3):
                offset = stroke[axis] + extrusion[axis] - pose[axis, 2] * (bottom + top)
                center[axis] = start[axis] + (offset - box[axis, 0] - box[axis, 1]) / 2
                generators[axis, axis] = (box[axis, 1] - box[axis, 0]) / 2
                generators[3, axis], generators[4, axis] = stroke[axis] / 2, extrusion[axis] / 2
                for column in range(3):
                    generators[5 + column, axis] = pose[axis, column] * half_extents[column]
            clearance[index] = compute_signed_distance(center, generators, clearance[index])
    return clearance


@numba.njit(cache=True)
def _compute_vertical_clearance(segments: np.ndarray, parts: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the (M,) clearance of (8, M) `segments` for a vertical approach: a planar problem."""
    start_x, end_x, start_y, end_y = segments[0], segments[1], segments[2], segments[3]
    low, high, yaw, opening = segments[4], segments[5], segments[6], segments[7]
    clearance = np.full(len(yaw), np.inf)
    box_x, box_y = (box[0, 1] - box[0, 0]) / 2, (box[1, 1] - box[1, 0]) / 2
    angle, cos, sin = 0.0, 1.0, 0.0
    for i in range(len(yaw)):
        if yaw[i] != angle:
            angle, cos, sin = yaw[i], math.cos(yaw[i]), math.sin(yaw[i])
        x = (start_x[i] + end_x[i] - box[0, 0] - box[0, 1]) / 2
        y = (start_y[i] + end_y[i] - box[1, 0] - box[1, 1]) / 2
        stroke_x, stroke_y = (end_x[i] - start_x[i]) / 2, (end_y[i] - start_y[i]) / 2
        along, across = abs(stroke_x * cos + stroke_y * sin), abs(stroke_y * cos - stroke_x * sin)
        for part in range(len(parts)):
            half_x, half_y = parts[part, 0] * opening[i] + parts[part, 1] + along, parts[part, 2] + across
            planar = _compute_rectangle_distance(x, y, cos, sin, half_x, half_y, box_x, box_y)
            vertical = max(low[i] + parts[part, 3] - box[2, 1], box[2, 0] - high[i] - parts[part, 4])
            gap = math.sqrt(planar**2 + vertical**2) if min(planar, vertical) > 0 else max(planar, vertical)
            clearance[i] = min(clearance[i], gap)
    return clearance


@numba.njit(cache=True)
def _compute_rectangle_distance(
    x: float, y: float, cos: float, sin: float, half_x: float, half_y: float, box_x: float, box_y: float
) -> float:
    """Return the signed distance from a rotated rectangle at (x, y) to an axis-aligned one at the origin."""
    local_x, local_y = x * cos + y * sin, y * cos - x * sin
    separation = max(
        abs(x) - box_x - half_x * abs(cos) - half_y * abs(sin),
        abs(y) - box_y - half_x * abs(sin) - half_y * abs(cos),
        abs(local_x) - half_x - box_x * abs(cos) - box_y * abs(sin),
        abs(local_y) - half_y - box_x * abs(sin) - box_y * abs(cos),
    )
    if separation <= 0:
        return separation
    forward = _compute_squared_corner_distance(x, y, cos, sin, half_x, half_y, box_x, box_y)
    reverse = _compute_squared_corner_distance(local_x, local_y, cos, -sin, box_x, box_y, half_x, half_y)
    return math.sqrt(min(forward, reverse))


@numba.njit(cache=True)
def _compute_squared_corner_distance(
    x: float, y: float, cos: float, sin: float, half_x: float, half_y: float, box_x: float, box_y: float
) -> float:
    """Return the squared distance from the rotated rectangle's nearest corner to the axis-aligned one."""
    nearest = np.inf
    for u, v in ((half_x, half_y), (half_x, -half_y), (-half_x, half_y), (-half_x, -half_y)):
        gap_x = max(abs(x + u * cos - v * sin) - box_x, 0.0)
        gap_y = max(abs(y + u * sin + v * cos) - box_y, 0.0)
        nearest = min(nearest, gap_x * gap_x + gap_y * gap_y)
    return nearest
