"""Forward and inverse kinematics: analytic for the UR arms, and numerical for any other."""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.core.action import TRAVEL_HEIGHT
from pushgrasp.core.arms import ARMS, ArmModel, SerialArm, UrModel
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError
from pushgrasp.core.pose import VERTICAL_APPROACH, compute_gripper_pose, compute_tilt

MAX_TORQUES = (150.0, 150.0, 150.0, 28.0, 28.0, 28.0)
MAX_JOINT_SPEED = np.pi
MIN_WRIST_RADIUS = 0.2
"""The distance from the base axis within which the wrist would collide with the arm itself, in meters."""
WRIST_YAWS = (-math.pi / 2, 0.0, math.pi / 2)
"""The extremes and the center of the closing yaws that controllers use, given the gripper's symmetry."""
MIN_RELATIVE_MANIPULABILITY = 0.05
"""The fraction of its first posture's manipulability below which a `SerialArm` is too near a singularity."""
_ELBOW_MARGIN = 0.005
"""The distance kept from full extension, where the elbow is singular, in meters."""


@dataclass(frozen=True)
class Kinematics(ABC):
    """An arm of J joints at the origin, with a tool. Lengths are world meters, and angles radians."""

    model: ArmModel
    tool_length: float
    """The distance from the flange to the fingertips."""
    bearing: float = 0.0
    """The azimuth of the workspace. The base angle wraps in the opposite direction, so never in a stroke."""

    @staticmethod
    def from_cell(cell: Cell) -> Kinematics:
        x, y = cell.workspace.centre
        if isinstance(cell.arm, SerialArm):
            return SerialKinematics(cell.arm, cell.gripper.length, math.atan2(y, x))
        return UrKinematics(ARMS[cell.arm], cell.gripper.length, math.atan2(y, x))

    @property
    @abstractmethod
    def park_joints(self) -> np.ndarray:
        """The (J,) joint angles of the park pose: raised, and rotated about 90° from the workspace."""

    @property
    @abstractmethod
    def wrist_length(self) -> float:
        """The distance along the approach axis from the last but one joint to the fingertips."""

    @abstractmethod
    def compute_link_frames(self, joints: ArrayLike) -> np.ndarray:
        """Return the (..., J + 1, 4, 4) world poses of the link frames at (..., J) `joints`.

        The last is the flange: z is the approach axis, and x the closing axis.
        """

    @abstractmethod
    def solve_reachable_joints(
        self, tip: ArrayLike, closing_yaw: ArrayLike, approach: ArrayLike, start: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (..., J) joint angles for gripper poses, and the (...) mask of the valid ones.

        The first three arguments are those of `core.pose.compute_gripper_pose`, and broadcast. The last axis
        of the poses is a path, along which the joints move continuously from the (J,) angles `start`.
        A valid pose is within the joint limits, away from singularities, and has the wrist away from the
        base. The angles of a pose without a solution include a NaN.
        """

    @abstractmethod
    def compute_max_height(self, xy: ArrayLike, approach: ArrayLike, closing_yaw: float) -> float:
        """Return the greatest fingertip height over the point `xy`, or -inf if it is out of reach."""

    def solve_joints(
        self,
        tip: ArrayLike,
        closing_yaw: ArrayLike,
        approach: ArrayLike = VERTICAL_APPROACH,
        start: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the angles of `solve_reachable_joints`. Raises `InputError` if a pose has no solution."""
        joints = self._solve_joints(tip, closing_yaw, approach, start)
        if (is_unreachable := np.isnan(joints[..., 2])).any():
            position, axis = (
                np.broadcast_to(x, (*is_unreachable.shape, 3))[is_unreachable][0] for x in (tip, approach)
            )
            raise InputError(
                f"the {self.model.name} cannot reach {position.round(3).tolist()} "
                f"with the gripper tilted by {compute_tilt(axis):.0f}°"
            )
        return joints

    def compute_tip(self, joints: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the (..., 3) fingertip position and the (...) closing yaw at (..., J) `joints`."""
        return self.compute_tip_from_flange(self.compute_link_frames(joints)[..., -1, :, :])

    def compute_tip_from_flange(self, flange: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (..., 3) fingertip position and the (...) closing yaw at (..., 4, 4) `flange` poses."""
        yaw = np.arctan2(flange[..., 1, 0], flange[..., 0, 0])
        return flange[..., :3, 3] + self.tool_length * flange[..., :3, 2], yaw

    def compute_wrist_center(self, tip: ArrayLike, approach: ArrayLike) -> np.ndarray:
        """Return the (..., 3) point of the approach axis at `wrist_length` behind the fingertips."""
        return np.asarray(tip) - self.wrist_length * np.asarray(approach)

    @abstractmethod
    def _solve_joints(
        self, tip: ArrayLike, closing_yaw: ArrayLike, approach: ArrayLike, start: np.ndarray | None
    ) -> np.ndarray:
        """Return the (..., J) joint angles. The third is NaN for a pose that has no solution."""

    def _is_wrist_clear(self, tip: ArrayLike, approach: ArrayLike) -> np.ndarray:
        center = self.compute_wrist_center(tip, approach)
        return np.hypot(center[..., 0], center[..., 1]) >= MIN_WRIST_RADIUS


@dataclass(frozen=True)
class UrKinematics(Kinematics):
    """The closed-form, elbow-up solution. It is unique, so it ignores `start`."""

    model: UrModel

    @cached_property
    def park_joints(self) -> np.ndarray:
        cos, sin = math.cos(self.bearing), math.sin(self.bearing)
        tip = (0.1 * cos + 0.45 * sin, 0.1 * sin - 0.45 * cos, 0.5 - self.tool_length)
        return self.solve_joints(tip, 0.0)

    @property
    def wrist_length(self) -> float:
        return self.tool_length + self.model.d[5]

    def compute_link_frames(self, joints: ArrayLike) -> np.ndarray:
        from pushgrasp.core.forward_kinematics import compute_link_frames

        angles = np.asarray(joints, dtype=float)
        frames = compute_link_frames(np.ascontiguousarray(angles).reshape(-1, 6), *self._dh_table)
        return frames.reshape(*angles.shape[:-1], 7, 4, 4)

    def solve_reachable_joints(
        self, tip: ArrayLike, closing_yaw: ArrayLike, approach: ArrayLike, start: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        joints, (_, upper_arm, forearm, *_) = (
            self._solve_joints(tip, closing_yaw, approach, start),
            self.model.a,
        )
        min_elbow = math.acos(
            (self._max_extension**2 - upper_arm**2 - forearm**2) / (2 * upper_arm * forearm)
        )
        return joints, (joints[..., 2] >= min_elbow) & self._is_wrist_clear(tip, approach)

    def compute_max_height(self, xy: ArrayLike, approach: ArrayLike, closing_yaw: float) -> float:
        *_, radial, vertical = self._solve_wrist(np.append(xy, 0.0), np.asarray(approach, float))
        squared_height = self._max_extension**2 - float(radial) ** 2
        return math.sqrt(squared_height) - float(vertical) if squared_height >= 0 else -math.inf

    @property
    def _max_extension(self) -> float:
        return -self.model.a[1] - self.model.a[2] - _ELBOW_MARGIN

    @cached_property
    def _dh_table(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.model.d), np.array(self.model.a)

    def _solve_joints(
        self, tip: ArrayLike, closing_yaw: ArrayLike, approach: ArrayLike, start: np.ndarray | None
    ) -> np.ndarray:
        a, yaw, approach = self.model.a, np.asarray(closing_yaw), np.asarray(approach, float)
        pan, pitch, radial, vertical = self._solve_wrist(np.asarray(tip, float), approach)
        with np.errstate(invalid="ignore"):
            elbow = np.arccos(
                (radial * radial + vertical * vertical - (a[1] ** 2 + a[2] ** 2)) / (2 * a[1] * a[2])
            )
        lift = -np.arctan2(vertical, radial) - np.arctan2(-a[2] * np.sin(elbow), -a[1] - a[2] * np.cos(elbow))
        swing, roll = -np.pi / 2, pan - yaw + np.pi / 2
        if not _is_vertical(approach):
            # Components along the closing azimuth ("forward") and horizontally across it ("lateral").
            cos, sin, x, y, z = np.cos(yaw), np.sin(yaw), approach[..., 0], approach[..., 1], approach[..., 2]
            forward, lateral = cos * x + sin * y, cos * y - sin * x
            shoulder_forward, shoulder_lateral = np.sin(pan - yaw), -np.cos(pan - yaw)
            # Joints 5 and 6 are the spherical coordinates of the shoulder axis in the flange's frame.
            shoulder_y = forward * lateral * shoulder_forward - (forward**2 + z**2) * shoulder_lateral
            swing = -np.arccos(np.clip(forward * shoulder_forward + lateral * shoulder_lateral, -1, 1))
            roll = roll + (np.arctan2(shoulder_y, z * shoulder_forward) - roll + np.pi) % (2 * np.pi) - np.pi
        joints = np.empty((*roll.shape, 6))
        for index, angle in enumerate((pan, lift, elbow, -np.pi / 2 - lift - elbow - pitch, swing, roll)):
            joints[..., index] = angle
        return joints

    def _solve_wrist(
        self, tip: np.ndarray, approach: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | float, np.ndarray, np.ndarray]:
        """Locate the fourth joint. The results are NaN for a wrist over the base.

        Returns:
            The base angle; the angle by which `approach` points away from the base, within the plane of the
            arm; and the joint's horizontal and vertical offset from the shoulder in that plane.
        """
        d, center = self.model.d, self.compute_wrist_center(tip, approach)
        x, y = center[..., 0], center[..., 1]
        with np.errstate(invalid="ignore"):
            # The wrist center is offset by d[3] from the plane of the upper arm and the forearm.
            reach = np.sqrt(x * x + y * y - d[3] ** 2)
        pan = (np.arctan2(y, x) + (np.pi - self.bearing)) % (2 * np.pi) + self.bearing
        pan -= np.arctan2(d[3], reach)
        height = tip[..., 2] - ((self.tool_length + d[5]) * approach[..., 2] + d[0])
        if _is_vertical(approach):
            return pan, 0.0, reach - d[4], height
        pitch = np.arctan2(
            -np.cos(pan) * approach[..., 0] - np.sin(pan) * approach[..., 1], -approach[..., 2]
        )
        return pan, pitch, reach - d[4] * np.cos(pitch), height - d[4] * np.sin(pitch)


@dataclass(frozen=True)
class SerialKinematics(Kinematics):
    """Newton's method from `start`, or else from the nearest of the arm's stored postures."""

    model: SerialArm

    @cached_property
    def park_joints(self) -> np.ndarray:
        # The first candidate is the UR's pose. The others are for a shorter arm, or a limited base joint.
        angles = self.bearing + np.radians((-77, 77))
        for radius, angle in itertools.product((0.46, 0.38, 0.3, 0.22), angles):
            tip = (
                radius * math.cos(angle),
                radius * math.sin(angle),
                max(0.5 - self.tool_length, TRAVEL_HEIGHT),
            )
            for height in (tip[2], TRAVEL_HEIGHT):
                joints, is_valid = self.solve_reachable_joints((*tip[:2], height), 0.0, VERTICAL_APPROACH)
                if is_valid:
                    return joints
        raise InputError(f"the {self.model.name} cannot park at z = {TRAVEL_HEIGHT} m beside the workspace")

    @property
    def wrist_length(self) -> float:
        frames = _compute_posture_frames(self.model)[0]
        return self.tool_length + float(frames[-3, 2, 3] - frames[-1, 2, 3])

    def compute_link_frames(self, joints: ArrayLike) -> np.ndarray:
        from pushgrasp.core.serial_solver import compute_link_frames

        angles, transforms = np.ascontiguousarray(joints, dtype=float), self.model.transforms
        frames = compute_link_frames(angles.reshape(-1, self.model.joint_count), transforms)
        return frames.reshape(*angles.shape[:-1], *transforms.shape)

    def solve_reachable_joints(
        self, tip: ArrayLike, closing_yaw: ArrayLike, approach: ArrayLike, start: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        joints = self._solve_joints(tip, closing_yaw, approach, start)
        return joints, np.isfinite(joints[..., 0]) & self._is_wrist_clear(tip, approach)

    def compute_max_height(self, xy: ArrayLike, approach: ArrayLike, closing_yaw: float) -> float:
        heights = np.arange(TRAVEL_HEIGHT / 2, 1.0, _ELBOW_MARGIN)
        tips = np.column_stack([np.tile(xy, (len(heights), 1)), heights])
        solved_count = np.isfinite(self._solve_joints(tips, closing_yaw, approach, None)[:, 0]).sum()
        return float(heights[solved_count - 2]) if solved_count > 1 else -math.inf

    def _solve_joints(
        self, tip: ArrayLike, closing_yaw: ArrayLike, approach: ArrayLike, start: np.ndarray | None
    ) -> np.ndarray:
        from pushgrasp.core.serial_solver import compute_manipulability, track_paths

        arm, flanges = self.model, compute_gripper_pose(tip, closing_yaw, approach)
        flanges[..., :3, 3] -= self.tool_length * flanges[..., :3, 2]
        shape = flanges.shape[:-2]
        paths = flanges.reshape(math.prod(shape[:-1]), math.prod(shape[-1:]), 4, 4)
        seeds = self._select_seeds(paths[:, 0]) if start is None else np.tile(start, (len(paths), 1))
        threshold = MIN_RELATIVE_MANIPULABILITY * compute_manipulability(
            np.array(arm.postures[0]), arm.transforms
        )
        joints = track_paths(paths, seeds, arm.transforms, np.array(arm.limits), threshold)
        return joints.reshape(*shape, arm.joint_count)

    def _select_seeds(self, flanges: np.ndarray) -> np.ndarray:
        """Return the nearest posture to each of (N, 4, 4) `flanges`, with its end joints adjusted."""
        frames = _compute_posture_frames(self.model)
        stored_xy, xy = frames[:, -1, :2, 3] @ (1, 1j), flanges[:, :2, 3] @ (1, 1j)
        distances = np.hypot(np.abs(xy)[:, None] - np.abs(stored_xy), flanges[:, 2, 3:] - frames[:, -1, 2, 3])
        nearest = distances.argmin(axis=1)
        seeds, azimuth = np.array(self.model.postures)[nearest], np.angle(xy / stored_xy[nearest])
        # Both axes are vertical in a posture, and their z components give the direction of rotation.
        seeds[:, 0] += frames[0, 0, 2, 2] * azimuth
        seeds[:, -1] += frames[0, -2, 2, 2] * np.angle(flanges[:, :2, 0] @ (1, 1j) / np.exp(1j * azimuth))
        return seeds


@functools.lru_cache(maxsize=8)
def _compute_posture_frames(arm: SerialArm) -> np.ndarray:
    return SerialKinematics(arm, 0.0).compute_link_frames(arm.postures)


def _is_vertical(approach: np.ndarray) -> bool:
    return approach.ndim == 1 and tuple(approach.tolist()) == VERTICAL_APPROACH
