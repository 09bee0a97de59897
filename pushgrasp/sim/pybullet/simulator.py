"""The PyBullet back end."""

import contextlib
import functools
import math
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.core.camera import Camera, Frame
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import BackendError
from pushgrasp.core.kinematics import MAX_TORQUES, Kinematics
from pushgrasp.scenes.scene import Scene
from pushgrasp.sim.pybullet.shapes import create_body
from pushgrasp.sim.pybullet.urdf import build_robot_urdf
from pushgrasp.sim.rendering import DEFAULT_LOOK, TABLE_CENTER, TABLE_HALF_SIZE, TriangleScene, render_frame
from pushgrasp.sim.simulator import (
    ANGULAR_SPEED_RADIUS,
    FINGER_SPEED,
    PAD_FRICTION,
    PAD_TWIST_FRICTION,
    SLEEP_SPEED,
    TABLE_FRICTION,
)

SOLVER_ITERATIONS = 50
_SQUEEZE_SPEED = 0.5
_TORQUES = [3 * torque for torque in MAX_TORQUES]
"""At its rated torque, the wrist would yield before the protective stop, and swing past a wall."""
_ARM, _FINGERS = list(range(6)), (6, 7)
_STORAGE_POSITION = (-3.0, 0.0, -5.0)
"""The position of removed objects, out of view, as a saved state may restore them."""


@contextlib.contextmanager
def suppress_output(descriptor: int) -> Iterator[None]:
    """Redirect the file `descriptor` to the null device, as PyBullet's banners would corrupt `--json`."""
    saved = os.dup(descriptor)
    with Path(os.devnull).open("w") as null_device:
        os.dup2(null_device.fileno(), descriptor)
    try:
        yield
    finally:
        os.dup2(saved, descriptor)
        os.close(saved)


with suppress_output(2):
    import pybullet


class _Client:
    """The `pybullet` module, bound to one connection. Unlike its own wrapper, it binds each call once."""

    def __init__(self, identifier: int) -> None:
        self.identifier = identifier

    def __getattr__(self, name: str) -> Any:
        value = getattr(pybullet, name)
        setattr(
            self,
            name,
            functools.partial(value, physicsClientId=self.identifier) if callable(value) else value,
        )
        return getattr(self, name)


class BulletSimulator:
    """Implements `Simulator`. With `visible`, PyBullet's own camera and window can draw the bodies."""

    time_step = 1 / 240

    def __init__(self, cell: Cell, gui: bool = False, visible: bool = False) -> None:
        if gui and os.uname().sysname == "Linux" and not os.environ.get("DISPLAY"):
            raise BackendError("--gui needs a display, and DISPLAY is not set")
        self.cell, gripper = cell, cell.gripper
        self.gripper, self.watched, self._visible = gripper, gui, visible or gui
        self.client = _Client(pybullet.connect(pybullet.GUI if gui else pybullet.DIRECT))
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="pushgrasp-")
        self._urdf = Path(self._temporary_directory.name) / "robot.urdf"
        self._kinematics = Kinematics.from_cell(cell)
        self._urdf.write_text(build_robot_urdf(gripper, self._kinematics, self._visible))
        self.load(Scene("empty", ()))
        if gui:
            self.client.configureDebugVisualizer(pybullet.COV_ENABLE_GUI, 0)
            self.client.resetDebugVisualizerCamera(1.1, 60, -30, (0.4, 0, 0.15))

    def load(self, scene: Scene) -> None:
        client = self.client
        # Removing bodies would leak their shapes, and leave the solver's order dependent on history.
        client.resetSimulation()
        client.setGravity(0, 0, -9.81)
        client.setPhysicsEngineParameter(
            fixedTimeStep=self.time_step,
            numSolverIterations=SOLVER_ITERATIONS,
            warmStartingFactor=0.85,
            solverResidualThreshold=1e-6,
            deterministicOverlappingPairs=1,
            enableFileCaching=0,
        )
        self._add_static_box(np.array([*TABLE_CENTER, -0.05]), np.array([*TABLE_HALF_SIZE, 0.05]))
        self._add_robot()
        for box in scene.fixtures:
            self._add_static_box(np.add(box.max, box.min) / 2, np.subtract(box.max, box.min) / 2)
        self._scene = scene
        self.bodies = [create_body(client, body, self._urdf.parent, self._visible) for body in scene.bodies]
        self._centroids = np.array([body.shape.centroid * body.scale for body in scene.bodies]).reshape(-1, 3)
        self._present = np.ones(len(self.bodies), dtype=bool)
        self.set_poses(scene.poses)

    def _add_static_box(self, center: np.ndarray, half_size: np.ndarray) -> None:
        client, color = self.client, [*np.divide(DEFAULT_LOOK.table, 255), 1]
        box = client.createMultiBody(
            0,
            client.createCollisionShape(pybullet.GEOM_BOX, halfExtents=half_size),
            client.createVisualShape(pybullet.GEOM_BOX, halfExtents=half_size, rgbaColor=color),
            center,
            useMaximalCoordinates=True,
        )
        client.changeDynamics(box, -1, lateralFriction=TABLE_FRICTION)

    def _add_robot(self) -> None:
        client = self.client
        flags = pybullet.URDF_USE_INERTIA_FROM_FILE | pybullet.URDF_IGNORE_VISUAL_SHAPES * (not self._visible)
        self._robot = client.loadURDF(str(self._urdf), useFixedBase=True, flags=flags)
        for finger in _FINGERS:
            client.changeDynamics(
                self._robot,
                finger,
                lateralFriction=PAD_FRICTION,
                spinningFriction=PAD_TWIST_FRICTION,
                frictionAnchor=True,
            )
        axis, origin = (1, 0, 0), (0, 0, 0)
        gear = client.createConstraint(
            self._robot, _FINGERS[0], self._robot, _FINGERS[1], pybullet.JOINT_GEAR, axis, origin, origin
        )
        client.changeConstraint(gear, gearRatio=-1, erp=0.8, maxForce=1000)
        self.place_arm(self._kinematics.park_joints, self.gripper.opening)

    def poses(self) -> np.ndarray:
        states = map(self.client.getBasePositionAndOrientation, self.bodies)
        poses = np.array([position + quaternion for position, quaternion in states]).reshape(-1, 7)
        if len(poses):
            poses[:, :3] -= Rotation.from_quat(poses[:, 3:]).apply(self._centroids)
        poses[~self._present] = np.nan
        return poses

    def set_poses(self, poses: np.ndarray) -> None:
        client, present = self.client, np.isfinite(poses[:, 0])
        centers = poses.copy()
        centers[~present] = (*_STORAGE_POSITION, 0, 0, 0, 1)
        centers[~present, 1] = np.flatnonzero(~present)
        if len(poses):
            centers[:, :3] += Rotation.from_quat(centers[:, 3:]).apply(self._centroids)
        for body, pose, is_present in zip(self.bodies, centers.tolist(), present, strict=True):
            client.resetBasePositionAndOrientation(body, pose[:3], pose[3:])
            client.resetBaseVelocity(body, (0, 0, 0), (0, 0, 0))
            state = pybullet.ACTIVATION_STATE_WAKE_UP if is_present else pybullet.ACTIVATION_STATE_SLEEP
            client.changeDynamics(body, -1, activationState=state)
        self._present = present

    def fastest_object(self) -> float:
        return max(self._compute_speeds(), default=0.0)

    def rest(self) -> None:
        for body, speed in zip(self.bodies, self._compute_speeds(), strict=True):
            if speed < SLEEP_SPEED:
                self.client.changeDynamics(body, -1, activationState=pybullet.ACTIVATION_STATE_SLEEP)

    def _compute_speeds(self) -> list[float]:
        velocities = map(self.client.getBaseVelocity, self.bodies)
        return [
            math.hypot(*linear) + ANGULAR_SPEED_RADIUS * math.hypot(*angular)
            for linear, angular in velocities
        ]

    def place_arm(self, joints: np.ndarray, opening: float, velocities: np.ndarray | None = None) -> None:
        joint_velocities = [0.0] * 8 if velocities is None else [*velocities, 0.0, 0.0]
        for joint, position in enumerate([*joints, opening / 2, opening / 2]):
            self.client.resetJointState(self._robot, joint, position, joint_velocities[joint])
        self._is_closing = False
        self._drive_fingers(opening)
        if self.watched:
            time.sleep(self.time_step)

    def grip(self, closed: bool) -> None:
        # A target beyond the closed position keeps the fingers at full speed and force until they stall.
        self._is_closing = closed
        self._drive_fingers(-self.gripper.opening if closed else self.gripper.opening)

    def _drive_fingers(self, opening: float, speed: float = FINGER_SPEED) -> None:
        self._finger_speed = speed
        for finger in _FINGERS:
            self.client.setJointMotorControl2(
                self._robot,
                finger,
                pybullet.POSITION_CONTROL,
                targetPosition=opening / 2,
                force=self.gripper.force,
                maxVelocity=speed,
            )

    def _update_squeeze_speed(self) -> None:
        """Raise the speed limit of stalled fingers, so that the solver converges to their full force.

        Each iteration adds at most the impulse that gives the object that speed. At `FINGER_SPEED`, the
        iterations end before a light object's friction converges, and it creeps out of the grasp.
        """
        _, velocity, _, force = self.client.getJointState(self._robot, _FINGERS[0])
        is_stalled = -force > self.gripper.force / 4 and -velocity < FINGER_SPEED / 2
        if (speed := _SQUEEZE_SPEED if is_stalled else FINGER_SPEED) != self._finger_speed:
            self._drive_fingers(-self.gripper.opening, speed)

    def step(self, joints: np.ndarray) -> None:
        if self._is_closing:
            self._update_squeeze_speed()
        self.client.setJointMotorControlArray(
            self._robot,
            _ARM,
            pybullet.POSITION_CONTROL,
            targetPositions=joints.tolist(),
            forces=_TORQUES,
            positionGains=[1.0] * 6,
        )
        self.client.stepSimulation()
        if self.watched:
            time.sleep(self.time_step)

    def arm_state(self) -> tuple[float, ...]:
        *angles, left, right = (state[0] for state in self.client.getJointStates(self._robot, range(8)))
        return (*angles, left + right)

    def contact_force(self) -> float:
        return sum(point[9] for point in self.client.getContactPoints(self._robot))

    def get_max_penetration(self) -> float:
        """Return the largest overlap of two bodies in the last step, in meters."""
        return max([0.0, *(-point[8] for point in self.client.getContactPoints())])

    def capture(self, camera: Camera) -> Frame:
        return render_frame(TriangleScene.from_scene(self._scene, self.poses()), camera)

    def close(self) -> None:
        if self.client.isConnected():
            self.client.disconnect()
        self._temporary_directory.cleanup()
