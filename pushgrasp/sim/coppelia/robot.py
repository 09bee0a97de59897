"""Assembly and calibration of the stock UR5 and RG2."""

import numpy as np

from pushgrasp.core.arms import ARMS
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import BackendError
from pushgrasp.core.kinematics import MAX_JOINT_SPEED, MAX_TORQUES, Kinematics, UrKinematics
from pushgrasp.sim.coppelia.connection import RemoteSim
from pushgrasp.sim.coppelia.kinematics import StockKinematics, compute_wrist_shifts
from pushgrasp.sim.coppelia.models import configure_servo, find_part, find_parts, load_model
from pushgrasp.sim.coppelia.objects import convert_matrix_to_pose, read_frame
from pushgrasp.sim.coppelia.rg2 import StockGripper

TIP_TOLERANCE = 0.002
"""The permitted fingertip error in the start-up trials, in meters."""
_TRIALS = (((0.35, -0.2, 0.03), -1.0, 0.0), ((0.7, 0.2, 0.15), 0.7, 1.0))
"""Fingertip position, closing yaw and fraction of the opening."""


class StockRobot:
    """Joint angles follow `Kinematics`. Construct it while stopped, then `calibrate` while running."""

    def __init__(self, sim: RemoteSim, cell: Cell) -> None:
        nominal = Kinematics.from_cell(cell)
        assert isinstance(nominal, UrKinematics)
        self._sim, self.gripper, self.nominal = sim, cell.gripper, nominal
        self._model = load_model(sim, "robots/non-mobile/UR5.ttm")
        self._joints = find_parts(sim, self._model, sim.sceneobject_joint)
        if len(self._joints) != 6:
            raise BackendError(f"CoppeliaSim's UR5.ttm has {len(self._joints)} joints, not 6")
        self._adjust_link_lengths()
        stock_gripper, flange = (
            load_model(sim, "components/grippers/RG2.ttm"),
            find_part(sim, self._model, "connection"),
        )
        sim.setObjectParent(stock_gripper, flange, True)
        sim.setObjectPose(stock_gripper, [0, 0, 0, 0, 0, 0, 1], flange)
        self.stock_gripper = StockGripper(sim, stock_gripper)
        frames = np.array([read_frame(sim, joint) for joint in self._joints])
        angles = self._read_angles()
        self._kinematics = StockKinematics(
            frames, angles, self.stock_gripper.find_tool(frames[5]), self.nominal
        )
        for joint, torque, angle in zip(self._joints, MAX_TORQUES, angles, strict=True):
            sim.setBoolProperty(joint, "cyclic", True)
            configure_servo(sim, joint, MAX_JOINT_SPEED, torque)
            sim.setJointTargetPosition(joint, angle)

    def calibrate(self) -> None:
        """Measure the gripper, then verify the fingertip positions in two trial poses."""
        self._set_joint_positions(
            self._kinematics.convert_to_stock(self.nominal.park_joints, self.gripper.length)
        )
        self.gripper = self.stock_gripper.measure(self.gripper)
        self.stock_gripper.configure(self.gripper.force)
        for tip, yaw, fraction in _TRIALS:
            opening = fraction * self.gripper.opening
            self.set_state(self.nominal.solve_joints(tip, yaw), opening)
            for _ in range(20):
                self._sim.step()
            half_gap = opening / 2 * np.array([np.cos(yaw), np.sin(yaw), 0])
            error = np.linalg.norm(
                self.stock_gripper.find_fingertips(yaw) - (tip + half_gap, tip - half_gap), axis=1
            ).max()
            if not error < TIP_TOLERANCE:
                raise BackendError(
                    f"CoppeliaSim's RG2 was sent to {tip}, but a fingertip is {1000 * error:.1f} mm from "
                    f"its goal; at most {1000 * TIP_TOLERANCE:.0f} mm is safe among objects"
                )

    def set_state(self, joints: np.ndarray, opening: float) -> None:
        self.stock_gripper.set_state(opening)
        self._set_joint_positions(
            self._kinematics.convert_to_stock(joints, self.stock_gripper.get_reach(opening))
        )

    def set_target(self, joints: np.ndarray) -> None:
        """Set the motors' targets. The wrist withdraws as closing fingers extend, to fix their tips."""
        angles = self._kinematics.convert_to_stock(
            joints, self.stock_gripper.get_reach(self.stock_gripper.read_opening())
        )
        for joint, angle in zip(self._joints, angles, strict=True):
            self._sim.setJointTargetPosition(joint, angle)

    def get_state(self) -> tuple[float, ...]:
        opening = self.stock_gripper.read_opening()
        joints = self._kinematics.convert_from_stock(
            self._read_angles(), self.stock_gripper.get_reach(opening)
        )
        return (*joints.tolist(), max(opening, 0.0))

    def _read_angles(self) -> np.ndarray:
        return np.array([self._sim.getJointPosition(joint) for joint in self._joints])

    def _set_joint_positions(self, angles: np.ndarray) -> None:
        for joint, angle in zip(self._joints, angles, strict=True):
            self._sim.setJointPosition(joint, angle)
            self._sim.setJointTargetPosition(joint, angle)
        # The engine keeps its own copy of the bodies, and would restore their poses.
        self._sim.resetDynamicObject(self._model | self._sim.handleflag_model)

    def _adjust_link_lengths(self) -> None:
        """Align the first axis with the world's z, and match the shoulder and wrist to the maker's table.

        CoppeliaSim ships no UR5e, which differs from the UR5 in just these lengths.
        """
        sim, lengths = self._sim, self.nominal.model.d
        frames = np.array([read_frame(sim, joint) for joint in self._joints])
        wrist = compute_wrist_shifts(frames, np.subtract(lengths, ARMS["ur5"].d)[3:5])
        base = -frames[0, 0, 3], -frames[0, 1, 3], lengths[0] - frames[1, 2, 3]
        for handle, shift in zip((*self._joints[4:], self._model), (*wrist, base), strict=True):
            frame = read_frame(sim, handle)
            frame[:3, 3] += shift
            sim.setObjectPose(handle, convert_matrix_to_pose(frame), sim.handle_world)
