"""The stock RG2, whose geometry is measured over one stroke."""

from dataclasses import replace
from typing import Any

import numpy as np

from pushgrasp.core.errors import BackendError
from pushgrasp.core.gripper import Gripper
from pushgrasp.sim.coppelia.connection import RemoteSim
from pushgrasp.sim.coppelia.models import configure_servo, find_part, find_parts
from pushgrasp.sim.coppelia.objects import read_frame, set_friction
from pushgrasp.sim.simulator import FINGER_SPEED, PAD_FRICTION

CLOSED_TOLERANCE = 0.003
"""The permitted gap between the closed pads, in meters."""
MIN_STROKE = 0.085
_END_STOP = 0.001
"""The unused part of the stroke, in meters, which keeps the servo off the linkage's limit."""
_TRIAL_SPEED, _TRIAL_FORCE = 0.1, 20.0
_STEPS_PER_READING, _MAX_READINGS = 8, 100


class StockGripper:
    """The fingers swing on a closed linkage, so setting an opening must set every joint of it."""

    def __init__(self, sim: RemoteSim, model: int) -> None:
        self._sim, self._model = sim, model
        self._motor = find_part(sim, model, "openCloseJoint")
        self._pads = [find_part(sim, model, alias) for alias in ("leftTouch", "rightTouch")]
        joints = find_parts(sim, model, sim.sceneobject_joint)
        # The ball joints that close the linkage's loops have a pose, but no scalar position.
        self._spherical_joints = [joint for joint in joints if sim.getJointType(joint) == sim.joint_spherical]
        self._joints = [joint for joint in joints if joint not in self._spherical_joints]
        self.solids = [
            shape
            for shape in find_parts(sim, model, sim.sceneobject_shape)
            if sim.getBoolProperty(shape, "respondable")
        ]
        self._meshes = {shape: _read_mesh(sim, shape) for shape in {*self.solids, *self._pads}}
        for pad in self._pads:
            set_friction(sim, pad, PAD_FRICTION)

    def find_tool(self, wrist: np.ndarray) -> np.ndarray:
        """Return the tool's (4, 4) world pose: z along the axis of the `wrist` joint, x from pad to pad."""
        left, right = (self._compute_centroid(pad) for pad in self._pads)
        z = wrist[:3, 2] * np.sign(wrist[:3, 2] @ (left + right - 2 * wrist[:3, 3]))
        y = np.cross(z, left - right)
        y /= np.linalg.norm(y)
        tool = wrist.copy()
        tool[:3, :3] = np.column_stack([np.cross(y, z), y, z])
        self._tool_from_model = np.linalg.inv(tool) @ read_frame(self._sim, self._model)
        return tool

    def find_fingertips(self, closing_yaw: float) -> np.ndarray:
        """Return the (2, 3) world midpoints of the pads' lower inner edges, for a vertical gripper."""
        cos, sin = np.cos(closing_yaw), np.sin(closing_yaw)
        axes, tips = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]), []
        for pad, inner in zip(self._pads, (np.min, np.max), strict=True):
            x, y, z = axes @ self._read_triangles(pad).reshape(-1, 3).T
            tips.append((inner(x), (y.min() + y.max()) / 2, z.min()))
        return tips @ axes

    def measure(self, requested: Gripper) -> Gripper:
        """Run one free stroke, and return a gripper whose boxes contain the model's shapes.

        If `requested` is adjustable and opens wider than the model, the result has the model's stroke.
        """
        sim = self._sim
        sim.setIntProperty(self._motor, "dynCtrlMode", sim.jointdynctrl_velocity)
        sim.setJointTargetForce(self._motor, _TRIAL_FORCE)
        self._record_stroke(_TRIAL_SPEED)
        readings = self._record_stroke(-_TRIAL_SPEED)
        shapes = [in_tool for in_tool, _ in readings]
        pads = [[in_tool[pad] for pad in self._pads] for in_tool in shapes]
        gaps = np.array([left[..., 0].min() - right[..., 0].max() for left, right in pads])
        if requested.adjustable and gaps.max() > MIN_STROKE:
            requested = replace(
                requested, opening=min(requested.opening, round(float(gaps.max()) - _END_STOP, 3))
            )
        if gaps.min() > CLOSED_TOLERANCE or gaps.max() < requested.opening:
            raise BackendError(
                f"CoppeliaSim's RG2 opens from {1000 * gaps.min():.1f} to {1000 * gaps.max():.1f} mm, "
                f"but must open from 0 to {1000 * requested.opening:.0f} mm"
            )
        order = np.argsort(gaps)
        self._openings = gaps[order]
        self._reaches = np.array([max(left[..., 2].max(), right[..., 2].max()) for left, right in pads])[
            order
        ]
        states = np.array([state for _, state in readings])[order].T
        self._spans, *self._positions = states[: 1 + len(self._joints)]
        quaternions = states[1 + len(self._joints) :].reshape(len(self._spherical_joints), 4, len(order))
        # A quaternion and its negative are one rotation, but do not interpolate.
        self._quaternions = quaternions * np.copysign(
            1, (quaternions * quaternions[..., :1]).sum(axis=1, keepdims=True)
        )
        self._motor_positions = self._positions[self._joints.index(self._motor)]
        used = np.flatnonzero(self._openings <= requested.opening)
        fingers = [(np.concatenate([shapes[order[i]][solid] for solid in self.solids]), i) for i in used]
        return _fit_boxes(
            requested, [(triangles, self._openings[i], self._reaches[i]) for triangles, i in fingers]
        )

    def configure(self, force: float) -> None:
        """Set the motor's limits so that the pads move at `FINGER_SPEED` and press with `force`."""
        gear_ratio = np.ptp(self._openings) / np.ptp(self._motor_positions)
        configure_servo(self._sim, self._motor, 2 * FINGER_SPEED / gear_ratio, force * gear_ratio)

    def read_opening(self) -> float:
        return float(np.interp(self._read_span(), self._spans, self._openings))

    def get_reach(self, opening: float) -> float:
        """Return the distance from the tool's origin to the fingertips at `opening`, in meters."""
        return float(np.interp(opening, self._openings, self._reaches))

    def set_state(self, opening: float) -> None:
        for joint, positions in zip(self._joints, self._positions, strict=True):
            self._sim.setJointPosition(joint, np.interp(opening, self._openings, positions))
        for spherical_joint, quaternions in zip(self._spherical_joints, self._quaternions, strict=True):
            quaternion = [float(np.interp(opening, self._openings, part)) for part in quaternions]
            self._sim.setObjectChildPose(spherical_joint, [0, 0, 0, *quaternion])
        self.set_target(opening)

    def set_target(self, opening: float | None) -> None:
        """Set the target `opening`. None is beyond the closed position, which maintains the grip force."""
        closed_position, open_position = self._motor_positions[[0, -1]]
        target = (
            2 * closed_position - open_position
            if opening is None
            else np.interp(opening, self._openings, self._motor_positions)
        )
        self._sim.setJointTargetPosition(self._motor, target)

    def _record_stroke(self, speed: float) -> list[tuple[dict[int, np.ndarray], list[float]]]:
        """Move until the fingers stall, and return samples of the tool-frame triangles and linkage state.

        The state is the span of the pads, each joint's position, and each ball joint's quaternion.
        """
        sim = self._sim
        sim.setJointTargetVelocity(self._motor, speed)
        readings: list[tuple[dict[int, np.ndarray], list[float]]] = []
        for _ in range(_MAX_READINGS):
            span = self._read_span()
            if readings and abs(span - readings[-1][1][0]) < 1e-4:
                return readings
            shapes = {shape: self._read_triangles(shape, in_tool=True) for shape in self._meshes}
            quaternions = [
                part
                for spherical_joint in self._spherical_joints
                for part in sim.getObjectChildPose(spherical_joint)[3:]
            ]
            readings.append((shapes, [span, *map(sim.getJointPosition, self._joints), *quaternions]))
            for _ in range(_STEPS_PER_READING):
                sim.step()
        raise BackendError("the fingers of CoppeliaSim's RG2 did not stall within the stroke")

    def _read_span(self) -> float:
        return float(np.linalg.norm(self._sim.getObjectPosition(*self._pads)))

    def _compute_centroid(self, shape: int) -> np.ndarray:
        """Return the world centroid of the surface of `shape`, which does not depend on its meshing."""
        first, second, third = self._read_triangles(shape).transpose(1, 0, 2)
        areas = np.linalg.norm(np.cross(second - first, third - first), axis=1)
        return np.average(first + second + third, axis=0, weights=areas) / 3

    def _read_triangles(self, shape: int, in_tool: bool = False) -> np.ndarray:
        frame = read_frame(self._sim, shape, self._model if in_tool else None)
        frame = self._tool_from_model @ frame if in_tool else frame
        return self._meshes[shape] @ frame[:3, :3].T + frame[:3, 3]


def _read_mesh(sim: RemoteSim, shape: int) -> np.ndarray:
    vertices, indices, _ = sim.getShapeMesh(shape)
    return np.reshape(vertices, (-1, 3))[np.reshape(indices, (-1, 3))]


def _fit_boxes(nominal: Gripper, samples: list[tuple[np.ndarray, float, float]]) -> Gripper:
    """Return `nominal`, resized to contain every (tool-frame triangles, opening, reach) of `samples`."""

    def compute_envelope(low: float, high: float, from_pad: bool) -> tuple[float, float]:
        half_sizes = np.array(
            [
                np.abs(_clip_edges(triangles, reach - high + 1e-4, reach - low - 1e-4)[:, :2]).max(
                    axis=0, initial=1e-3
                )
                - (opening / 2 * from_pad, 0)
                for triangles, opening, reach in samples
            ]
        ).max(axis=0)
        return round(float(half_sizes[0]) * (1 if from_pad else 2), 4), round(2 * float(half_sizes[1]), 4)

    bands = {
        "finger": compute_envelope(0.0, nominal.knuckle_height, from_pad=True),
        "knuckle": compute_envelope(nominal.knuckle_height, nominal.finger_length, from_pad=True),
        "body": compute_envelope(nominal.finger_length, nominal.length, from_pad=False),
    }
    sizes: dict[str, Any] = {f"{part}_thickness": thickness for part, (thickness, _) in bands.items()}
    sizes |= {f"{part}_width": width for part, (_, width) in bands.items()}
    return replace(nominal, **sizes)


def _clip_edges(triangles: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return the (P, 3) endpoints of the edges of `triangles`, clipped to z from `low` to `high`."""
    start, end = triangles.reshape(-1, 3), np.roll(triangles, 1, axis=1).reshape(-1, 3)
    crossing = (np.maximum(start[:, 2], end[:, 2]) >= low) & (np.minimum(start[:, 2], end[:, 2]) <= high)
    start, direction = start[crossing], (end - start)[crossing]
    fractions = (np.array([[low], [high]]) - start[:, 2]) / np.where(
        direction[:, 2] == 0, 1e-12, direction[:, 2]
    )
    return (start + fractions.clip(0, 1)[..., None] * direction).reshape(-1, 3)
