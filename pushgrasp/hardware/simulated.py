"""A rig whose devices are simulated, for dry runs of `pick` and `calibrate`."""

import math
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np

from pushgrasp.core.action import TRAVEL_HEIGHT
from pushgrasp.core.camera import Frame
from pushgrasp.core.cell import MountedCamera
from pushgrasp.core.kinematics import Kinematics
from pushgrasp.core.pose import compute_gripper_pose
from pushgrasp.hardware.drivers import ArmState, GripperState, RgbdImage
from pushgrasp.hardware.limits import interpolate_poses
from pushgrasp.hardware.rig import Rig
from pushgrasp.hardware.simulated_load import SimulatedLoad
from pushgrasp.perception.calibration import Lens
from pushgrasp.perception.sensor import SensorModel
from pushgrasp.sim.controller import MIN_HOLDING_GAP
from pushgrasp.sim.lift import MAX_GRIP_FORCE_RATIO
from pushgrasp.sim.simulator import FINGER_SPEED, Simulator

WATCH_INTERVAL = 0.05
"""The simulated time between calls of a move's `watch`, in seconds."""
SKIP_STEP = 0.01
"""The step of a move without physics, in meters."""
LOAD_SAMPLE_STEPS = 12
"""The number of physics steps between two samples of the load's pose."""
SETTLING_TIME = 3.0
"""The time in which a released object stops rolling, in seconds."""
STALL_TIME = 0.1
"""The time without progress after which the fingers have stopped, in seconds."""
MIN_PROGRESS = 0.2 * FINGER_SPEED * STALL_TIME
"""The change of the gap that counts as progress, in meters."""


class SimulatedGripper:
    """Implements `GripperDriver`. Its fingers move in a straight line, as `SimulatedArm` steps physics."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, self._is_moving, self._stalled_time = simulator, False, 0.0
        self._gap: float = simulator.arm_state()[-1]
        self._goal = self._furthest_gap = self._gap
        self.is_squeezing = False
        """Whether the fingers are closing, or pressing on an object."""
        self.load = SimulatedLoad(simulator)

    def start_motion(self, gap: float) -> None:
        self._goal, self._is_moving, self._stalled_time, self._furthest_gap = gap, True, 0.0, self._gap
        self.is_squeezing = gap < self._gap or gap == 0
        self._simulator.grip(self.is_squeezing)
        if self.is_squeezing:
            self.load.begin_grasp()
        else:
            self.load.end_grasp()

    def update_state(self, joints: np.ndarray) -> None:
        """Account for the physics step just taken, with the arm at `joints`."""
        if not (self._is_moving or self.is_squeezing):
            return
        self._gap = self._simulator.arm_state()[-1]
        self._stalled_time += self._simulator.time_step
        # Progress is measured from the furthest gap so far, as a finger may vibrate against an object.
        if (self._gap - self._furthest_gap) * (-1 if self.is_squeezing else 1) > MIN_PROGRESS:
            self._furthest_gap, self._stalled_time = self._gap, 0.0
        if (self._gap < self._goal + 2e-4) if self.is_squeezing else (self._gap > self._goal - 2e-4):
            self._gap, self._is_moving, self.is_squeezing = self._goal, False, False
            self._simulator.place_arm(joints, self._gap)
        elif self._stalled_time > STALL_TIME:
            self._is_moving = False

    @property
    def is_driving(self) -> bool:
        """Whether the fingers are short of their goal, and so may press on objects with their own force."""
        return self.is_squeezing or self._gap != self._goal

    def get_state(self) -> GripperState:
        is_gripping = self.is_squeezing and not self._is_moving and self._gap > MIN_HOLDING_GAP
        return GripperState(self._gap, self._is_moving, is_gripping)

    def compute_retraction(self, gap: float) -> float:
        return 0.0

    def stop(self) -> None:
        if self._is_moving:
            self._goal = self._gap

    def close(self) -> None:
        """Do nothing, as the rig owns the simulator."""


class SimulatedArm:
    """Implements `ArmDriver`. The engine's model has no coupling, so only its fingertips follow `flange`."""

    def __init__(self, simulator: Simulator, gripper: SimulatedGripper) -> None:
        self._simulator, self._gripper, self._kinematics = (
            simulator,
            gripper,
            Kinematics.from_cell(simulator.cell),
        )
        self._joints, self._step_count = self._kinematics.park_joints, 0
        self._flange_from_tip = simulator.cell.flange_from_tip
        park_pose = compute_gripper_pose(*self._kinematics.compute_tip(self._joints))
        self.flange: np.ndarray = simulator.cell.compute_flange_pose(park_pose)
        self.is_physics_enabled = True
        """Whether physics runs. `calibrate` turns it off, as its poses are far from every object."""

    @property
    def force(self) -> float:
        """The estimated wrist force, in newtons. A simulator sums all contacts, including the grip's."""
        if self.is_free(self.flange) or self._gripper.get_state().moving:
            return 0.0
        grip_force = self._gripper.is_driving * MAX_GRIP_FORCE_RATIO * self._simulator.gripper.force
        return max(self._simulator.contact_force() - grip_force, 0.0) + self._gripper.load.friction_force

    def is_free(self, flange: np.ndarray) -> bool:
        """Return whether the gripper is empty and still, and `flange` is at or above the travel height."""
        jaws, height = self._gripper.get_state(), flange[2] @ self._flange_from_tip[:, 3]
        return not self.is_physics_enabled or (
            not (jaws.moving or jaws.gripping) and height > TRAVEL_HEIGHT - 1e-6
        )

    def advance(self, flange: np.ndarray, physics: bool = True) -> None:
        """Move to the (4, 4) pose `flange` in one physics step, or instantly."""
        self._advance_joints(flange, self._solve_joints(flange[None], physics)[0], physics)

    def get_state(self, settling_time: float = 0.0) -> ArmState:
        for _ in range(math.ceil(settling_time / self._simulator.time_step)):
            self._advance_joints(self.flange, self._joints, physics=True)
        return ArmState(self.flange, self.force)

    def is_within_limits(self, flange: np.ndarray) -> bool:
        return True

    def zero_force(self) -> None:
        """Do nothing, as the simulated sensor has no bias."""

    def move_linear(
        self, flange: np.ndarray, speed: float, force_limit: float, watch: Callable[[ArmState], object]
    ) -> bool:
        physics, step = not (self.is_free(self.flange) and self.is_free(flange)), self._simulator.time_step
        limit = force_limit if self.force < force_limit else math.inf
        poses = interpolate_poses(self.flange, flange, speed * step if physics else SKIP_STEP)
        for index, (pose, joints) in enumerate(zip(poses, self._solve_joints(poses, physics), strict=True)):
            self._advance_joints(pose, joints, physics)
            if self.force > limit:
                break
            if index % math.ceil(WATCH_INTERVAL / step) == 0:
                watch(self.get_state())
        watch(self.get_state())
        return self.force <= limit

    def close(self) -> None:
        """Do nothing, as the arm moves only within `move_linear`."""

    def _solve_joints(self, flanges: np.ndarray, physics: bool) -> np.ndarray:
        """Return the joint angles along `flanges`. Without `physics`, a seventh joint loses its drift."""
        if not self.is_physics_enabled:
            return np.tile(self._joints, (len(flanges), 1))
        poses = flanges @ self._flange_from_tip
        yaws = np.arctan2(poses[:, 1, 0], poses[:, 0, 0])
        start = self._joints if physics else None
        return self._kinematics.solve_joints(poses[:, :3, 3], yaws, poses[:, :3, 2], start)

    def _advance_joints(self, flange: np.ndarray, joints: np.ndarray, physics: bool) -> None:
        self.flange, self._joints = flange, joints
        if not self.is_physics_enabled:
            return
        if not physics:
            self._simulator.place_arm(joints, self._gripper.get_state().gap)
            return
        self._simulator.step(joints)
        self._gripper.update_state(joints)
        self._step_count += 1
        if self._step_count % LOAD_SAMPLE_STEPS == 0 and self._gripper.get_state().gripping:
            self._gripper.load.update_state(flange @ self._flange_from_tip)
        if self._step_count % 60 == 0 and not self._gripper.is_squeezing:
            self._simulator.rest()


class SimulatedCamera:
    """Implements `CameraDriver`. `last_frame` is its latest noise-free frame, with object indices."""

    def __init__(
        self,
        simulator: Simulator,
        mount: MountedCamera,
        arm: SimulatedArm,
        noise: SensorModel | None,
        seed: int,
    ) -> None:
        self._simulator, self._mount, self._arm = simulator, mount, arm
        self._noise, self._rng = noise, np.random.default_rng(seed)
        self.render_overlay: Callable[[Frame], Frame] = lambda frame: frame
        """Renders into a frame what the simulator does not model, such as a calibration board."""

    def capture_image(self) -> RgbdImage:
        pose = self._simulator.cell.compute_camera_pose(self._mount, self._arm.flange)
        frame = self._simulator.capture(replace(self._mount.camera, world_from_camera=pose))
        self.last_frame = frame = self.render_overlay(frame)
        if self._noise is not None:
            frame = self._noise.corrupt(frame, self._rng)
        return RgbdImage(frame.color, frame.depth, Lens(frame.camera.intrinsics, shape=frame.camera.shape))

    def check_stream(self) -> None:
        """Do nothing, as frames are rendered on demand."""

    def close(self) -> None:
        """Do nothing, as the rig owns the simulator."""


class SimulatedRig(Rig):
    """A rig on a `simulator` whose scene is loaded and whose arm is parked. It owns the simulator."""

    arm: SimulatedArm
    gripper: SimulatedGripper
    cameras: list[SimulatedCamera]

    def __init__(self, simulator: Simulator, noise: SensorModel | None = None, seed: int = 0) -> None:
        gripper, cell, resources = SimulatedGripper(simulator), simulator.cell, ExitStack()
        arm = SimulatedArm(simulator, gripper)
        cameras = [
            SimulatedCamera(simulator, mount, arm, noise, seed + index)
            for index, mount in enumerate(cell.mounts)
        ]
        resources.enter_context(closing(simulator))
        # CoppeliaSim's stock gripper differs from the cell's.
        super().__init__(replace(cell, gripper=simulator.gripper), arm, gripper, cameras, resources)
        self._simulator = simulator

    def settle_objects(self) -> np.ndarray:
        """Simulate `SETTLING_TIME` with the arm still, and return the (N, 7) poses of the objects."""
        self.arm.get_state(SETTLING_TIME)
        return self._simulator.poses()
