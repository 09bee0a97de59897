"""The simulated controller: it executes a primitive's waypoints, and skips physics in free space."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pushgrasp.control.primitives import plan_back_off, plan_retreat
from pushgrasp.control.waypoints import Waypoint
from pushgrasp.core.motion import Motion
from pushgrasp.scenes.scene import Scene
from pushgrasp.sim.arm import Arm
from pushgrasp.sim.free_space import CollisionMeshes, CollisionQuery, Obstacle
from pushgrasp.sim.lift import LiftResult, LiftTest

MIN_HOLDING_GAP = 0.0005
"""The gap between the pads below which they hold nothing, in meters."""
_PAUSE_FRAME_COUNT = 10
"""The number of frames for which a recording shows the load before it is deleted."""

Fault = Literal["blocked", "jammed", "collided", "unreachable", "exploded"]


@dataclass(frozen=True, eq=False)
class Execution:
    """The result of one action."""

    motion: Motion | None
    fault: Fault | None = None
    """`blocked`: the guard stopped the descent. `jammed`: the force limit stopped the push. `collided`: a
    link other than a finger touched a fixture. `unreachable`: a pose is out of the arm's reach.
    `exploded`: the solver failed."""
    taken: tuple[int, ...] = ()
    """The indices of the objects that were carried off the table."""
    clean_lift: bool = False
    """Whether a grasp lifted, carried and held exactly one object. It is always False for a removal."""
    taken_poses: np.ndarray | None = None
    """(N, 7) poses of all objects at the top of the lift, if any object was taken."""
    slip: float = 0.0
    """The largest displacement, relative to the gripper, of a vertex of an object taken alone, in meters."""
    hit_fixture: bool = False
    """Whether any part of the robot touched a fixture."""
    obstacle: Obstacle | None = None
    """What the robot hit, if `fault` is `blocked`, `jammed` or `collided`."""


class SimulatedController:
    """Executes one primitive in `scene`, whose objects are at rest at the (N, 7) `poses`.

    The travel between the park pose and the travel height is skipped. In place of putting a load down, the
    controller runs `LiftTest` and deletes the load.
    """

    def __init__(
        self, arm: Arm, scene: Scene, meshes: CollisionMeshes, poses: np.ndarray, quick: bool
    ) -> None:
        self._arm, self._scene, self._meshes, self._poses, self._quick = arm, scene, meshes, poses, quick
        self.has_moved = False
        """Whether the arm left its park pose."""

    def execute(self, waypoints: Sequence[Waypoint], keep: int | None, is_removal: bool) -> Execution:
        """Execute the `waypoints` of `plan_waypoints`. The object `keep` is taken only by a clean grasp."""
        arm, (entry, descent, contact, retreat) = self._arm, waypoints
        opening, positions = entry.opening or 0.0, np.array([waypoint.position for waypoint in waypoints])
        if not arm.can_reach(waypoints):
            return Execution(_create_stationary_motion(entry), "unreachable")
        if (fixture_index := arm.begin_primitive(entry)) is not None:
            obstacle: Obstacle | None = Obstacle("fixture", fixture_index)
            return Execution(_create_stationary_motion(entry), "blocked", hit_fixture=True, obstacle=obstacle)
        gripper, yaw = arm.simulator.gripper, descent.closing_yaw
        query = CollisionQuery(self._meshes, self._poses, gripper, descent.position, yaw, descent.approach)
        self._entry_height = entry.position[2] / -entry.approach[2]
        free_height = query.compute_free_height(opening, self._entry_height)
        if free_height > self._entry_height:
            tip = positions[0] - (free_height - self._entry_height) * np.array(entry.approach)
            obstacle = self._query_at(tip, self._poses).find_obstacle(opening, np.array(entry.approach))
            return Execution(_create_stationary_motion(entry), "blocked", obstacle=obstacle)
        self.has_moved = True
        arm.leave_park_pose(opening)
        if not arm.move_to(descent.position, descent.limits, self._entry_height - free_height):
            result = self._report_stop("blocked", np.array(descent.approach))
        elif contact.phase == "push":
            result = self._push(descent, contact, query)
        else:
            arm.skip_to(positions[1], query.compute_free_opening(opening))
            result = self._grasp(retreat, opening, keep, is_removal)
        self._retreat(retreat, is_retraced=contact.phase != "push" or result.fault == "blocked")
        return self._finish_primitive(result)

    def _push(self, descent: Waypoint, push: Waypoint, query: CollisionQuery) -> Execution:
        arm, stroke = self._arm, np.subtract(push.position, descent.position)
        if arm.move_to(push.position, push.limits, query.compute_free_stroke(stroke)):
            return Execution(None)
        result, back_off = self._report_stop("jammed", stroke), plan_back_off(descent, arm.tip)
        arm.move_to(back_off.position, back_off.limits, is_retraced=True)
        return result

    def _grasp(self, retreat: Waypoint, opening: float, keep: int | None, is_removal: bool) -> Execution:
        arm, simulator = self._arm, self._arm.simulator
        arm.close_fingers()
        if arm.opening < MIN_HOLDING_GAP:
            return Execution(None)
        test = LiftTest(arm, self._meshes, self._poses, self._quick)
        lift = test.run(retreat)
        is_clean, taken = lift.is_clean and not is_removal, lift.held + lift.supported
        if (taken or arm.violation) and arm.has_collided():
            test.lower_load()
            arm.open_fingers(opening)
            return Execution(None)
        must_return = keep in taken and not is_clean
        if must_return:
            test.lower_load()
            taken = tuple(index for index in lift.held if index != keep)
        if taken:
            if arm.recorded_snapshots is not None:
                arm.recorded_snapshots += arm.recorded_snapshots[-1:] * _PAUSE_FRAME_COUNT
            remaining = simulator.poses()
            remaining[list(taken)] = np.nan
            simulator.set_poses(remaining)
        if must_return or (not taken and simulator.contact_force() > 0):
            arm.open_fingers(opening)
        slip = self._compute_slip(lift) if lift.is_clean and taken else 0.0
        return Execution(None, None, tuple(sorted(taken)), is_clean, lift.poses if taken else None, slip)

    def _retreat(self, retreat: Waypoint, is_retraced: bool) -> None:
        """Return to the travel height, with physics for as long as the fingers are among the objects."""
        arm = self._arm
        if arm.tip[2] < retreat.position[2]:
            query = self._query_at(arm.tip, arm.simulator.poses())
            distance = query.compute_free_height(arm.opening, self._entry_height) - query.tip_height
            arm.move_to(
                plan_retreat(retreat, arm.tip).position,
                retreat.limits,
                physics_end=distance,
                is_retraced=is_retraced,
            )

    def _report_stop(self, fault: Fault, direction: np.ndarray) -> Execution:
        arm = self._arm
        if arm.violation is not None:
            return Execution(None)
        query = self._query_at(arm.tip, arm.simulator.poses())
        return Execution(None, fault, obstacle=query.find_obstacle(arm.opening, direction))

    def _finish_primitive(self, result: Execution) -> Execution:
        motion, fixture_index, hit_fixture = self._arm.finish_primitive()
        if (violation := self._arm.violation) is not None:
            if violation.fixture_index is None:
                return replace(result, motion=motion, hit_fixture=hit_fixture, fault="unreachable")
            fixture_index, hit_fixture = violation.fixture_index, True
        if fixture_index is not None and result.fault is None:
            result = replace(result, fault="collided", obstacle=Obstacle("fixture", fixture_index))
        return replace(result, motion=motion, hit_fixture=hit_fixture)

    def _query_at(self, tip: Sequence[float] | np.ndarray, poses: np.ndarray) -> CollisionQuery:
        arm = self._arm
        return CollisionQuery(self._meshes, poses, arm.simulator.gripper, tip, arm.yaw, arm.approach)

    def _compute_slip(self, lift: LiftResult) -> float:
        assert lift.poses is not None
        (index,) = lift.held
        body = self._scene.bodies[index]
        before, after = (replace(body, pose=poses[index]).vertices for poses in (self._poses, lift.poses))
        return float(np.linalg.norm(after - before - lift.displacement, axis=1).max())


def _create_stationary_motion(entry: Waypoint) -> Motion:
    """Return the `Motion` of an action that failed before its descent."""
    yaws, openings = np.full(2, entry.wrist_yaw), np.full(2, entry.opening)
    return Motion(np.array([entry.position] * 2), yaws, openings, np.array(entry.approach))
