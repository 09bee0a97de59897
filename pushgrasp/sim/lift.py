"""The success test of a grasp: lift the load, carry it sideways, and hold it."""

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.control.primitives import DESCENT_LIMITS, HOLD_TIME, TRAVEL_LIMITS
from pushgrasp.control.waypoints import MotionLimits, Waypoint
from pushgrasp.core.pose import VERTICAL_APPROACH, compute_gripper_pose
from pushgrasp.sim.arm import Arm
from pushgrasp.sim.clipping import HIGH, LOW, UNBOUNDED
from pushgrasp.sim.free_space import CONTACT_TOLERANCE, CollisionMeshes, CollisionQuery

MIN_LIFT_HEIGHT = 0.10
"""The rise at which an object counts as lifted, in meters."""
CARRY_DISTANCE = 0.105
"""The horizontal travel of the gripper: the protocol's 0.10 m, plus a margin for the load's swing."""
MIN_LOAD_DISPLACEMENT = 0.05
"""The displacement with the gripper, in meters, beyond which an object is part of the load."""
CLEARANCE = 0.015
"""The height added to `MIN_LIFT_HEIGHT` and to every obstacle under the carry, in meters."""
MAX_STABLE_SLIP = 0.001
"""The displacement of a stable object in the fingers between two checks 50 ms apart, in meters."""
MAX_GRIP_FORCE_RATIO = 3
"""An upper bound on a grip's part in `Simulator.contact_force`, as a multiple of one pad's force."""
PAD_EDGE_WIDTH = 0.003
"""The width of the border of a pad in which a grasp may still fail, in meters."""


@dataclass(frozen=True, eq=False)
class LiftResult:
    """The gripper's load at the end of the test."""

    held: tuple[int, ...] = ()
    """The indices of the objects that the fingers pinch."""
    supported: tuple[int, ...] = ()
    """The indices of the objects that were carried on or in the held ones."""
    is_clean: bool = False
    """Whether exactly one object was lifted, carried and held."""
    poses: np.ndarray | None = None
    """(N, 7) poses of all objects at the top of the lift."""
    displacement: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """(3,) from the grasp position to the fingertips at the top of the lift."""


class LiftTest:
    """One test, which starts with the fingers closed on objects whose (N, 7) `initial_poses` are given.

    A `quick` test ends once one object is stable, well within both pads and clear of every obstacle.
    """

    def __init__(self, arm: Arm, meshes: CollisionMeshes, initial_poses: np.ndarray, quick: bool) -> None:
        self._arm, self._meshes, self._initial_heights, self._quick = arm, meshes, initial_poses[:, 2], quick
        self._grasp_position = arm.tip
        self._return_path: list[np.ndarray] = []
        self._previous_state: tuple[np.ndarray, np.ndarray] | None = None
        self._early_result = LiftResult()

    def run(self, retreat: Waypoint) -> LiftResult:
        """Lift to `retreat`, where the primitive's `Motion` ends, then carry and hold. The load stays up."""
        arm, simulator = self._arm, self._arm.simulator
        if not arm.move_to(retreat.position, retreat.limits, should_stop=self._is_decided, is_retraced=True):
            return self._early_result
        if not self._find_pinched_objects(simulator.poses()).any():
            return LiftResult()
        arm.is_tracing = False
        goal = self._plan_carry()
        max_height = max(self._compute_max_height(arm.tip[:2]), arm.tip[2])
        self._move_load(np.append(arm.tip[:2], min(goal[2], max_height)), retreat.limits)
        top_poses, displacement = simulator.poses(), arm.tip - self._grasp_position
        rises = top_poses[:, 2] - self._initial_heights
        is_raised = rises > MIN_LOAD_DISPLACEMENT
        if arm.violation or not (self._find_pinched_objects(top_poses) & is_raised).any():
            return LiftResult()
        start_time = arm.simulated_time
        self._move_load(goal, TRAVEL_LIMITS)
        arm.hold(HOLD_TIME - (arm.simulated_time - start_time))
        final_poses = simulator.poses()
        is_held, shifts = self._find_pinched_objects(final_poses), final_poses[:, :3] - top_poses[:, :3]
        is_carried = is_raised & (np.hypot(*shifts[:, :2].T) > MIN_LOAD_DISPLACEMENT)
        is_supported = is_carried & (shifts[:, 2] > -MIN_LOAD_DISPLACEMENT) & ~is_held & is_held.any()
        is_alone = (is_held | is_supported | (rises >= MIN_LIFT_HEIGHT)).sum() == 1
        is_lifted = (is_held & (final_poses[:, 2] - self._initial_heights >= MIN_LIFT_HEIGHT)).any()
        held, supported = (tuple(np.flatnonzero(mask).tolist()) for mask in (is_held, is_supported))
        return LiftResult(held, supported, bool(is_alone and is_lifted), top_poses, displacement)

    def lower_load(self) -> None:
        """Return the load to the grasp position, or as near as the force limit permits."""
        arm = self._arm
        for tip in reversed(self._return_path):
            arm.move_to(tip, TRAVEL_LIMITS, is_retraced=True)
        arm.is_tracing = True
        force_limit = MAX_GRIP_FORCE_RATIO * arm.simulator.gripper.force + DESCENT_LIMITS.force_limit
        arm.move_to(self._grasp_position, TRAVEL_LIMITS._replace(force_limit=force_limit), is_retraced=True)

    def _move_load(self, tip: np.ndarray, limits: MotionLimits) -> None:
        self._return_path.append(self._arm.tip)
        self._arm.move_to(tip, limits)

    def _compute_max_height(self, xy: np.ndarray) -> float:
        return self._arm.kinematics.compute_max_height(xy, self._arm.approach, self._arm.yaw) - 1e-9

    def _query_gripper_frame(self, poses: np.ndarray) -> CollisionQuery:
        arm = self._arm
        return CollisionQuery(self._meshes, poses, arm.simulator.gripper, arm.tip, arm.yaw, arm.approach)

    def _query_upright_frame(self, poses: np.ndarray, yaw: float) -> CollisionQuery:
        return CollisionQuery(self._meshes, poses, self._arm.simulator.gripper, self._arm.tip, yaw)

    def _find_pinched_objects(self, poses: np.ndarray) -> np.ndarray:
        is_pressing = self._arm.simulator.contact_force() > 0
        return self._query_gripper_frame(poses).find_pinched_objects(self._arm.opening) & is_pressing

    def _plan_carry(self) -> np.ndarray:
        """Return the end of the carry, high enough for the load to clear every obstacle on the way.

        The carry takes the wrist toward the center of the workspace, where the arm has the most reach.
        """
        arm, simulator = self._arm, self._arm.simulator
        wrist_center = arm.kinematics.compute_wrist_center(arm.tip, arm.approach)
        x, y = simulator.cell.workspace.centre - wrist_center[:2]
        heading, poses = np.arctan2(y, x), simulator.poses()
        query, is_pinched = self._query_upright_frame(poses, heading), self._find_pinched_objects(poses)
        rises = poses[:, 2] - self._initial_heights
        load = np.flatnonzero(is_pinched | (rises > MIN_LOAD_DISPLACEMENT))
        bounds = np.concatenate([query.compute_bounds()[load], self._compute_gripper_bounds(heading)])
        low, high = bounds[:, LOW].min(axis=0), bounds[:, HIGH].max(axis=0)
        obstacles = query.compute_bounds(
            (low[0], low[1], 0.0), (high[0] + CARRY_DISTANCE, high[1], UNBOUNDED)
        )
        is_below = obstacles[:, LOW, 2] < high[2]
        is_below[load] = False
        obstacle_height = obstacles[is_below, HIGH, 2].max(initial=0.0)
        rise = max(obstacle_height - low[2], MIN_LIFT_HEIGHT - rises[is_pinched].max()) + CLEARANCE
        xy = arm.tip[:2] + CARRY_DISTANCE * np.array([np.cos(heading), np.sin(heading)])
        return np.append(xy, min(arm.tip[2] + max(rise, 0.0), self._compute_max_height(xy)))

    def _compute_gripper_bounds(self, heading: float) -> np.ndarray:
        """Return (K, 2, 3) boxes that contain the gripper, in the upright frame with x along `heading`."""
        arm, gripper = self._arm, self._arm.simulator.gripper
        boxes = np.array(gripper.compute_boxes(arm.opening))
        x, half_x, half_y, bottom, top = boxes.T
        if arm.approach == VERTICAL_APPROACH:
            radius = np.hypot(np.abs(x) + half_x, half_y).max()
            return np.array([[(-radius, -radius, arm.tip[2]), (radius, radius, arm.tip[2] + gripper.length)]])
        rotation = Rotation.from_euler("z", -heading).as_matrix()
        rotation = rotation @ compute_gripper_pose(arm.tip, arm.yaw, arm.approach)[:3, :3]
        centers = np.column_stack([x, 0 * x, -(bottom + top) / 2]) @ rotation.T + (0, 0, arm.tip[2])
        extents = np.column_stack([half_x, half_y, (top - bottom) / 2]) @ np.abs(rotation).T
        return np.stack([centers - extents, centers + extents], axis=1)

    def _is_decided(self) -> bool:
        """Return whether the outcome is already certain during the lift."""
        arm = self._arm
        if arm.simulator.contact_force() == 0:
            query = self._query_gripper_frame(arm.simulator.poses())
            return not np.isfinite(query.compute_spans_between_fingers(arm.opening)).any()
        if not self._quick:
            return False
        poses, previous_state = arm.simulator.poses(), self._previous_state
        self._previous_state = (arm.tip, poses)
        load = np.flatnonzero(poses[:, 2] - self._initial_heights > CLEARANCE)
        if previous_state is None or len(load) != 1 or not self._is_stable(load[0], poses, *previous_state):
            return False
        query = self._query_upright_frame(poses, arm.yaw)
        low, high = query.compute_bounds()[load[0]]
        top = max(high[2], arm.tip[2] + arm.simulator.gripper.length)
        if np.isfinite(query.compute_bounds(tuple(low), (high[0], high[1], top))[:, HIGH, 2]).sum() > 1:
            return False
        spans = self._query_gripper_frame(poses).compute_spans_between_fingers(arm.opening, PAD_EDGE_WIDTH)
        if spans[HIGH, load[0]] - spans[LOW, load[0]] < arm.opening - CONTACT_TOLERANCE / 4:
            return False
        self._early_result = LiftResult((int(load[0]),), (), True, poses, arm.tip - self._grasp_position)
        return True

    def _is_stable(
        self, index: int, poses: np.ndarray, previous_tip: np.ndarray, previous_poses: np.ndarray
    ) -> bool:
        pose, previous_pose = poses[index], previous_poses[index]
        angle = 2 * np.arccos(min(abs(pose[3:] @ previous_pose[3:]), 1.0))
        shift = np.linalg.norm(pose[:3] - previous_pose[:3] - (self._arm.tip - previous_tip))
        return bool(shift + angle * self._meshes.radii[index] < MAX_STABLE_SLIP)
