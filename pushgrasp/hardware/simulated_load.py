"""The object in a simulated rig's gripper: its force on the wrist, and its deletion once it is discarded."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.sim.lift import MIN_LOAD_DISPLACEMENT
from pushgrasp.sim.simulator import Simulator

DISCARD_RADIUS = 0.2
"""The distance from the discard position within which objects are deleted before each grasp, in meters."""
MIN_DESCENT = 1e-4
"""The descent of the gripper between two samples below which sliding is not measured, in meters."""
MIN_SLIDING_FRACTION = 0.7
"""The fraction of the gripper's descent by which a sliding load lags behind the pads."""
_DISCARD_TOLERANCE = 0.005
_PINCH_HEIGHT = 0.005
"""The distance from the fingertips to the point at which the load's motion is sampled, in meters."""


class SimulatedLoad:
    """Identifies the held object as the one that has risen most since the fingers began to close."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, self._initial_heights = simulator, simulator.poses()[:, 2]
        self._index: int | None = None
        self._previous_sample: tuple[np.ndarray, np.ndarray] | None = None
        self._retained_indices: set[int] = set()
        self.friction_force = 0.0
        """The vertical force of the load on the pads, in newtons.

        `Simulator.contact_force` has only normal forces, so it misses a load that is pressed on the table.
        Such a load slides between the pads, and the force is then at least that of the grip.
        """

    def begin_grasp(self) -> None:
        """Empty the discard position, as an operator would. An object that was put elsewhere stays."""
        cell, poses = self._simulator.cell, self._simulator.poses()
        self._initial_heights = poses[:, 2]
        if cell.discard:
            is_near = np.linalg.norm(poses[:, :2] - cell.discard, axis=1) < DISCARD_RADIUS
            is_near[list(self._retained_indices)] = False
            if (is_discarded := is_near & ~cell.workspace.contains(poses[:, :2])).any():
                self._simulator.set_poses(np.where(is_discarded[:, None], np.nan, poses))

    def end_grasp(self) -> None:
        """Record whether the load is released at the discard position."""
        discard = self._simulator.cell.discard
        if discard and self._index is not None and self._previous_sample is not None:
            if math.dist(self._previous_sample[0][:2], discard) < _DISCARD_TOLERANCE + _PINCH_HEIGHT:
                self._retained_indices.discard(self._index)
            else:
                self._retained_indices.add(self._index)
        self._index, self._previous_sample, self.friction_force = None, None, 0.0

    def update_state(self, tip_pose: np.ndarray) -> None:
        """Sample the load while the fingers grip, with the fingertips at the (4, 4) `tip_pose`."""
        poses = self._simulator.poses()
        if self._index is None:
            rises = np.nan_to_num(poses[:, 2] - self._initial_heights)
            if rises.max(initial=0.0) < MIN_LOAD_DISPLACEMENT:
                return
            self._index = int(rises.argmax())
        point, pose = tip_pose[:3, 3] - _PINCH_HEIGHT * tip_pose[:3, 2], poses[self._index]
        previous_point, previous_pose = self._previous_sample or (point, pose)
        self._previous_sample, self.friction_force = (point, pose), 0.0
        descent = previous_point[2] - point[2]
        if descent > max(MIN_DESCENT, math.dist(previous_point[:2], point[:2]) / 2):
            rotation = Rotation.from_quat(pose[3:]) * Rotation.from_quat(previous_pose[3:]).inv()
            load_point = rotation.apply(previous_point - previous_pose[:3]) + pose[:3]
            is_sliding = load_point[2] - point[2] > MIN_SLIDING_FRACTION * descent
            # A load that has fallen also lags behind the pads, but no longer touches them.
            if is_sliding and self._simulator.contact_force() > 0:
                self.friction_force = self._simulator.gripper.force
