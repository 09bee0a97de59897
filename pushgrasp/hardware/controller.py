"""The hardware controller: it executes a primitive's waypoints on a real or simulated rig."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pushgrasp.control.primitives import (
    HOLD_TIME,
    plan_back_off,
    plan_placement,
    plan_retreat,
    plan_return,
    plan_waypoints,
)
from pushgrasp.control.solids import compute_overhang
from pushgrasp.control.waypoints import Waypoint
from pushgrasp.core.action import TRAVEL_HEIGHT, Action
from pushgrasp.core.errors import InputError
from pushgrasp.core.motion import Motion
from pushgrasp.core.pose import compute_gripper_pose, project_to_height
from pushgrasp.hardware.guarded_arm import COLLISION_FORCE, GuardedArm
from pushgrasp.hardware.rig import Rig

SLOWDOWN_HEIGHT = 0.03
"""The height above the first possible contact at which a descent slows to `guarded_speed`, in meters."""
CLOSING_STEP = 0.003
"""The distance by which closing fingertips may advance before the arm compensates, in meters."""

Placement = Sequence[Waypoint]
"""The result of `plan_placement`, `plan_return` or `plan_delivery`."""


class HardwareExecution(NamedTuple):
    """The result of one action."""

    motion: Motion
    fault: str | None
    """`blocked` if the guard stopped the descent, or `jammed` if the force limit stopped the push."""
    held: bool
    """Whether an object was lifted, and was still held when its placement began."""
    released: bool
    """Whether it was also still held when the fingers opened."""


class HardwareController:
    """Executes waypoints within the speed and force limits of the cell's `[robot]` table.

    The fingers open only at the end of a guarded descent, even if the gripper reports no object, so that an
    undetected load is never dropped.
    """

    def __init__(self, rig: Rig) -> None:
        self._rig, self._cell, self.arm = rig, rig.cell, GuardedArm(rig)

    def is_holding(self) -> bool:
        """Return whether the gripper reports an object between its fingers."""
        return self._rig.gripper.get_state().gripping

    def find_violation(self, action: Action, placements: Sequence[Placement] = ()) -> str | None:
        """Return why `action`, a route to or from it, or one of its other `placements` is unsafe, or None."""
        ends = np.array([action.position, action.end or action.position])
        if not self._cell.workspace.contains(ends[:, :2], margin=-1e-6).all():
            return "it lies outside the workspace"
        try:
            return self._check_waypoints(action, placements)
        except InputError as error:
            return str(error)

    def execute(
        self, action: Action, surface_height: float, select_placement: Callable[[], Placement] | None = None
    ) -> HardwareExecution:
        """Execute an action for which `find_violation` is None, and put down what it lifts.

        Args:
            action: A push, grasp or removal.
            surface_height: An upper bound on the height of the objects under the descent, in meters.
            select_placement: Called while a load is held, and may move the arm. It returns a placement that
                `find_violation` has checked. The default is that of `plan_placement`.
        """
        entry, descent, contact, retreat = plan_waypoints(action, self._cell)
        self.arm.move_fingers(entry.opening or 0.0)
        self.arm.travel_to(_compute_pose(entry))
        self.arm.trace.clear()
        fault, is_held, is_released = None, False, False
        with self.arm.stop_on_error():
            if not self._descend(descent, surface_height):
                fault = "blocked"
            elif contact.phase == "push":
                fault = self._push(descent, contact)
            elif not (is_held := self._close_fingers(contact)):
                self.arm.move_fingers(entry.opening or 0.0)
            self._retreat(retreat)
            motion = self.get_motion(action)
            if is_held:
                is_held, is_released = self._place_load(action, select_placement)
        # A grasp's motion ends with its lift, as in simulation. A removal's includes the placement.
        return HardwareExecution(
            self.get_motion(action) if action.primitive == "remove" else motion, fault, is_held, is_released
        )

    def get_motion(self, action: Action) -> Motion:
        """Return the motion measured since the descent of `action` began."""
        trace = np.reshape(self.arm.trace, (-1, 5))
        return Motion(trace[:, :3], trace[:, 3], trace[:, 4], np.array(action.approach))

    def _check_waypoints(self, action: Action, placements: Sequence[Placement]) -> str | None:
        waypoints = plan_waypoints(action, self._cell)
        gap, arm = waypoints[0].opening or 0.0, self.arm
        placements = [] if action.end else [plan_placement(action, self._cell), *placements]
        start, load_depth, retraction = arm.get_pose(), 0.0, self._rig.gripper.compute_retraction(gap)
        for sequence in (waypoints, *placements):
            poses = [
                _compute_pose(step, retraction * (step.position[2] < TRAVEL_HEIGHT)) for step in sequence
            ]
            if violation := arm.find_violation(poses, gap):
                return violation
            arm.plan_route(start, poses[0], (0.0, gap), load_depth)
            if sequence is waypoints and placements:
                start, load_depth = poses[-1], action.position[2]
            else:
                arm.plan_route(poses[-1], arm.park_pose, (0.0, gap))
        return None

    def _descend(self, descent: Waypoint, surface_height: float) -> bool:
        """Move to `descent`, slowly wherever contact is possible. Return False if the guard stopped it."""
        arm, gap, limits = self.arm, self._rig.gripper.get_state().gap, descent.limits
        self._rig.arm.zero_force()
        arm.sample_devices(self._rig.arm.get_state())
        height = max(surface_height, descent.position[2]) + SLOWDOWN_HEIGHT
        height += compute_overhang(self._cell.gripper, gap, descent.pose[2, :3])
        if height < TRAVEL_HEIGHT:
            pose = _compute_pose(descent)
            pose[:3, 3] = project_to_height(descent.position, descent.approach, height)
            if not arm.move_until_contact(pose, limits.speed, limits.force_limit):
                return False
        goal = _compute_pose(descent, self._rig.gripper.compute_retraction(gap))
        return arm.move_until_contact(goal, min(limits.speed, arm.settings.guarded_speed), limits.force_limit)

    def _push(self, descent: Waypoint, push: Waypoint) -> str | None:
        arm, speed = self.arm, min(push.limits.speed, self.arm.settings.guarded_speed)
        if arm.move_until_contact(
            _compute_pose(push), speed, min(push.limits.force_limit, arm.settings.push_force)
        ):
            return None
        back_off = plan_back_off(descent, arm.get_pose()[:3, 3])
        arm.move_until_contact(_compute_pose(back_off), min(back_off.limits.speed, speed), COLLISION_FORCE)
        return "jammed"

    def _close_fingers(self, close: Waypoint) -> bool:
        """Close at `close`, and return whether an object is gripped.

        Fingertips on parallel links advance as they close, so the arm withdraws by as much, in steps.
        """
        arm, gripper = self.arm, self._rig.gripper
        gaps = np.linspace(gripper.get_state().gap, 0.0, 111)
        retractions = np.array([gripper.compute_retraction(gap) for gap in gaps])
        step_count = math.ceil(retractions[0] / CLOSING_STEP)
        for retraction in np.linspace(retractions[0], 0.0, step_count + 1)[1:]:
            goal = _compute_pose(close, retraction)
            if not arm.move_until_contact(goal, arm.settings.guarded_speed, COLLISION_FORCE):
                return self.is_holding()
            if retraction == 0 or arm.move_fingers(gaps[np.argmax(retractions <= retraction)]).gripping:
                break
        return arm.move_fingers(0.0).gripping

    def _retreat(self, retreat: Waypoint) -> None:
        goal = plan_retreat(retreat, self.arm.get_pose()[:3, 3])
        self.arm.move_freely(_compute_pose(goal), goal.limits.speed)

    def _place_load(
        self, action: Action, select_placement: Callable[[], Placement] | None
    ) -> tuple[bool, bool]:
        """Put the load down. Return whether the gripper reported it before the descent, and after it."""
        self._rig.arm.get_state(settling_time=HOLD_TIME * self.is_holding())
        placement: Placement
        if not self.is_holding():
            # A load that is no longer reported may still be caged, so it is released where it was grasped.
            placement = plan_return(action, self._cell)
        else:
            placement = select_placement() if select_placement else plan_placement(action, self._cell)
        entry, descent, release, *retreats = placement
        self.arm.travel_to(_compute_pose(entry), load_depth=action.position[2])
        is_held = self.is_holding()
        self._descend(descent, TRAVEL_HEIGHT)
        is_released = self.is_holding()
        self.arm.move_fingers(release.opening or 0.0)
        self._withdraw(descent, retreats)
        return is_held, is_released

    def _withdraw(self, descent: Waypoint, retreats: Sequence[Waypoint]) -> None:
        """Follow `retreats`, offset by the distance at which the guard stopped the descent short."""
        *intermediates, last = retreats
        offset = max(self.arm.get_pose()[2, 3] - descent.position[2], 0.0)
        for retreat in intermediates:
            pose = _compute_pose(retreat)
            pose[2, 3] = min(pose[2, 3] + offset, TRAVEL_HEIGHT)
            self.arm.move_freely(pose, retreat.limits.speed)
        self.arm.move_freely(_compute_pose(last), last.limits.speed)


def _compute_pose(waypoint: Waypoint, retraction: float = 0.0) -> np.ndarray:
    """Return the pose of the closed fingertips at which the retracted fingertips are at `waypoint`."""
    position = np.add(waypoint.position, np.multiply(retraction, waypoint.approach))
    return compute_gripper_pose(position, waypoint.wrist_yaw, waypoint.approach)
