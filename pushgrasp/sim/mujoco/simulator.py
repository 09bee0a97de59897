"""The MuJoCo back end."""

import logging

import mujoco
import numpy as np

from pushgrasp.core.camera import Camera, Frame
from pushgrasp.core.cell import Cell
from pushgrasp.core.kinematics import Kinematics
from pushgrasp.scenes.scene import Scene
from pushgrasp.sim.mujoco.model import FINGER_SATURATION_ERROR, TIME_STEP, build_robot_spec, build_scene_spec
from pushgrasp.sim.rendering import TriangleScene, render_frame
from pushgrasp.sim.simulator import ANGULAR_SPEED_RADIUS, SLEEP_SPEED

_TO_MUJOCO, _FROM_MUJOCO = np.array([0, 1, 2, 6, 3, 4, 5]), np.array([0, 1, 2, 4, 5, 6, 3])
"""MuJoCo's quaternions begin with w."""
_SPEED_WEIGHTS = np.array([1.0, ANGULAR_SPEED_RADIUS])
_STORAGE_POSE = (-3.0, 0.0, 5.0, 1.0, 0.0, 0.0, 0.0)
"""The pose at which removed objects sleep, as a saved state may restore them."""
_ABOUT_TO_SLEEP, _FULLY_AWAKE = -1, -1 - mujoco.mjMINAWAKE
"""Values of `tree_asleep`, which counts an awake tree's slow steps up to -1."""


class MujocoSimulator:
    """Implements `Simulator`."""

    time_step = TIME_STEP
    watched = False
    supports_any_arm = True

    def __init__(self, cell: Cell) -> None:
        if mujoco.get_mju_user_warning() is None:
            # MuJoCo's own handler writes a file into the working directory.
            mujoco.set_mju_user_warning(logging.getLogger(__name__).debug)
        self.cell, self.gripper = cell, cell.gripper
        self._kinematics = Kinematics.from_cell(cell)
        self._robot_spec = build_robot_spec(self.gripper, self._kinematics)
        self.load(Scene("empty", ()))

    def load(self, scene: Scene) -> None:
        self._scene, self.model = scene, self._build_spec(scene).compile()
        self.data = data = mujoco.MjData(self.model)
        dof_count = self._kinematics.model.joint_count + 2
        # These views are cached, as an attribute lookup on `data` costs more than the access.
        self._joints, self._poses = data.qpos[:dof_count], data.qpos[dof_count:].reshape(-1, 7)
        self._joint_velocities = data.qvel[:dof_count]
        self._velocities = data.qvel[dof_count:].reshape(-1, 2, 3)
        self._arm_targets, self._finger_targets = data.ctrl[:-2], data.ctrl[-2:]
        self._sleep_state, self._touch = data.tree_asleep[1:], data.sensordata
        self.place_arm(self._kinematics.park_joints, self.gripper.opening)
        self.set_poses(scene.poses)

    def _build_spec(self, scene: Scene) -> mujoco.MjSpec:
        return build_scene_spec(self._robot_spec, scene)

    def poses(self) -> np.ndarray:
        poses = self._poses.take(_FROM_MUJOCO, axis=1)
        poses[self._removed] = np.nan
        return poses

    def set_poses(self, poses: np.ndarray) -> None:
        """A sleeping object whose pose is unchanged stays asleep, unless one that it touches is moved."""
        is_present = np.isfinite(poses[:, 0])
        self._removed = removed = np.flatnonzero(~is_present)
        self._poses[:] = poses[:, _TO_MUJOCO]
        self._poses[removed] = _STORAGE_POSE
        self._poses[removed, 1] = removed
        self._velocities[:] = self.data.qacc_warmstart[:] = 0
        # This wakes the objects that have moved.
        mujoco.mj_kinematics(self.model, self.data)
        awake = self._sleep_state < 0
        self._sleep_state[awake] = np.where(is_present[awake], _FULLY_AWAKE, _ABOUT_TO_SLEEP)

    def fastest_object(self) -> float:
        return float(self._compute_speeds().max(initial=0.0))

    def rest(self) -> None:
        self._sleep_state[(self._sleep_state < 0) & (self._compute_speeds() < SLEEP_SPEED)] = _ABOUT_TO_SLEEP

    def _compute_speeds(self) -> np.ndarray:
        return np.sqrt((self._velocities**2).sum(axis=2)) @ _SPEED_WEIGHTS

    def place_arm(self, joints: np.ndarray, opening: float, velocities: np.ndarray | None = None) -> None:
        self._joints[:-2] = self._arm_targets[:] = joints
        self._joints[-2:] = self._finger_targets[:] = opening / 2
        self._joint_velocities[:] = 0
        if velocities is not None:
            self._joint_velocities[:-2] = velocities

    def grip(self, closed: bool) -> None:
        self._finger_targets[:] = -FINGER_SATURATION_ERROR if closed else self.gripper.opening / 2

    def step(self, joints: np.ndarray) -> None:
        self._arm_targets[:] = joints
        mujoco.mj_step(self.model, self.data)

    def arm_state(self) -> tuple[float, ...]:
        *angles, left, right = self._joints.tolist()
        return (*angles, left + right)

    def contact_force(self) -> float:
        return sum(self._touch.tolist())

    def get_max_penetration(self) -> float:
        """Return the largest overlap of two bodies in the last step, in meters."""
        return float(-self.data.contact.dist.min(initial=0.0))

    def capture(self, camera: Camera) -> Frame:
        return render_frame(TriangleScene.from_scene(self._scene, self.poses()), camera)

    def close(self) -> None:
        """Do nothing, as MuJoCo holds no resource but memory."""
