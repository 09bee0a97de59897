"""The simulated cell behind the stand-ins."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.envs.sensing import SensorConfig
from pushgrasp.envs.task import Task
from pushgrasp.hardware.handeye.board import Board
from pushgrasp.hardware.handeye.simulation import place_board
from pushgrasp.hardware.simulated import SimulatedRig
from pushgrasp.scenes.suites import build_suite_cases
from pushgrasp.sim.simulator import open_simulator
from robot_standin.grippers import Rg2, Robotiq

FAULT_HEIGHT = 0.23
"""A fault is injected when the descending fingertips pass this height."""


class World:
    """The physical cell. Its tool length, mounting angle and depth error do not come from the cell file."""

    def __init__(
        self,
        cell,
        suite="loose",
        seed=0,
        scene=None,
        has_board=False,
        mounting_angle=0.0,
        depth_error=0.0,
        gripper_options=None,
    ):
        """`scene` replaces the suite's. `depth_error` is in meters at 1 m, and quadratic in the depth."""
        self.cell, self.depth_error = replace(cell, robot=None), depth_error
        self.simulator = open_simulator("mujoco", self.cell)
        self.task, case = (
            Task(self.simulator, SensorConfig("exact")),
            build_suite_cases("lone" if scene else suite, self.cell)[0],
        )
        sampled_scene, rng = case.draw(seed)
        self.task.reset(scene or sampled_scene, case.limits, rng)
        self.rig, self.time_step = SimulatedRig(self.simulator), self.simulator.time_step
        if has_board:
            place_board(self.rig, 1, Board())
        gripper_class = {"rg2": Rg2, "2f85": Robotiq}[cell.robot.gripper]
        self.gripper = gripper_class(self.rig.gripper, **gripper_options or {})
        # The simulator's flange is the mounting face of the gripper, with x along the closing axis.
        self.flange_from_mount = np.eye(4)
        self.flange_from_mount[:3, :3] = Rotation.from_euler("z", mounting_angle, degrees=True).as_matrix()
        self.flange_from_mount[2, 3] = self.gripper.TOOL_LENGTH - cell.gripper.length
        self.flange = self.rig.arm.flange @ np.linalg.inv(self.flange_from_mount)
        self.force, self.has_changed = 0.0, True
        self.closing_heights = []
        """The fingertips' height at each step in which they were closing on the table."""

    @property
    def tip_pose(self):
        """The (4, 4) true pose of the fingertips."""
        return self.cell.compute_tip_pose(self.rig.arm.flange)

    def is_free(self, goal):
        """Return whether a move to the flange pose `goal` needs no physics."""
        return all(self.rig.arm.is_free(flange @ self.flange_from_mount) for flange in (self.flange, goal))

    def step(self, flange):
        """Advance one step with the arm at `flange`, or at rest for None."""
        is_free, state = self.is_free(self.flange if flange is None else flange), self.rig.gripper.get_state()
        if flange is None and is_free:
            return
        self.flange, self.has_changed = self.flange if flange is None else flange, True
        # The simulator's fingers are prismatic, so the whole gripper moves by the real fingers' retraction.
        mount = self.flange @ self.flange_from_mount
        mount[:3, 3] -= (
            mount[:3, 2] * self.gripper.compute_retraction(state.gap) * self.rig.arm.is_physics_enabled
        )
        self.rig.arm.advance(mount, physics=not is_free)
        self.force = self.rig.arm.force
        if state.moving and self.rig.gripper.is_squeezing and (height := self.tip_pose[2, 3]) < FAULT_HEIGHT:
            self.closing_heights.append(height)

    def capture_images(self):
        """Return the first camera's color image, depth image and mask of the target."""
        camera = self.rig.cameras[0]
        color, depth, _ = camera.capture_image()
        return color, depth + self.depth_error * depth**2, camera.last_frame.objects == self.task.target
