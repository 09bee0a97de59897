"""Straight-line motion of the simulated arm, with or without physics, and its recording."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.control.collisions import build_collision_model, find_fixture_contacts, stack_fixtures
from pushgrasp.control.primitives import TRAVEL_LIMITS
from pushgrasp.control.waypoints import MotionLimits, Waypoint
from pushgrasp.core.action import Point
from pushgrasp.core.cell import Fixture
from pushgrasp.core.kinematics import MAX_JOINT_SPEED, Kinematics, UrKinematics
from pushgrasp.core.motion import Motion
from pushgrasp.core.pose import VERTICAL_APPROACH
from pushgrasp.sim.simulator import FINGER_SPEED, Simulator

SAMPLE_INTERVAL = 1 / 60
"""The time between joint readings, in seconds."""
SNAPSHOT_INTERVAL = 1 / 30
"""The time between recorded snapshots, in seconds."""
PATH_RESOLUTION = 0.005
"""The distance between the poses at which the arm's links are checked against the fixtures, in meters."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One frame of a recording."""

    joints: np.ndarray
    """(J,) radians."""
    opening: float
    poses: np.ndarray
    """(N, 7), as from `Simulator.poses`."""


class PathViolation(NamedTuple):
    """Why a move was cut short before physics could stop it."""

    fixture_index: int | None
    """The fixture that a link of the arm would touch, or None for a pose that is out of reach."""


class Arm:
    """Moves the gripper at constant orientation. Recording shows skipped moves, and changes no outcome.

    The engines collide only the gripper. The other links are checked against `fixtures` before each move, so
    that the check also covers skipped moves and every back end.
    """

    def __init__(self, simulator: Simulator, fixtures: Sequence[Fixture] = ()) -> None:
        self.simulator = simulator
        self.recorded_snapshots: list[Snapshot] | None = None
        """Set it to a list to have snapshots appended."""
        self.peak_object_speed = 0.0
        """The highest object speed sampled since `begin_primitive`, in m/s."""
        self.violation: PathViolation | None = None
        """The first one since `begin_primitive`."""
        self.tip, self.yaw, self.opening = np.zeros(3), 0.0, simulator.gripper.opening
        self.approach: Point = VERTICAL_APPROACH
        self.is_tracing = True
        """Whether joint readings are added to the primitive's `Motion`."""
        self.kinematics = replace(Kinematics.from_cell(simulator.cell), tool_length=simulator.gripper.length)
        self.simulated_time = 0.0
        self._park_joints = self._joints = self.kinematics.park_joints
        self._workspace_bearing = self.kinematics.bearing
        self._fixtures = stack_fixtures(fixtures)
        self._solids = build_collision_model(self.kinematics.model, simulator.gripper)
        self._trace: list[tuple[float, ...]] = []
        self._time_since_snapshot = 0.0
        self._steps_per_sample = max(round(SAMPLE_INTERVAL / simulator.time_step), 1)

    def can_reach(self, waypoints: Sequence[Waypoint]) -> bool:
        """Return whether the arm reaches each of the `waypoints` of one primitive."""
        entry, tips = waypoints[0], [waypoint.position for waypoint in waypoints]
        return not self._is_reach_checked(entry.approach) or bool(
            self.kinematics.solve_reachable_joints(tips, entry.wrist_yaw, entry.approach)[1].all()
        )

    def begin_primitive(self, entry: Waypoint) -> int | None:
        """Adopt the orientation of `entry`. Return the index of a fixture that the robot touches there."""
        self.tip, self.yaw, self.approach = np.array(entry.position), entry.wrist_yaw, entry.approach
        self.peak_object_speed, self.is_tracing, self.violation = 0.0, True, None
        offset = math.remainder(math.atan2(self.tip[1], self.tip[0]) - self._workspace_bearing, 2 * math.pi)
        self.kinematics = replace(self.kinematics, bearing=self._workspace_bearing + offset)
        self._entry_joints = self.kinematics.solve_joints(self.tip, self.yaw, self.approach)
        if len(self._fixtures):
            frames = self.kinematics.compute_link_frames(self._entry_joints[None])
            for solids in self._solids:
                if (
                    index := find_fixture_contacts(solids, frames, self._fixtures, entry.opening or 0)[0]
                ) >= 0:
                    return int(index)
        return None

    def leave_park_pose(self, opening: float) -> None:
        """Skip from the park pose to the waypoint of `begin_primitive`, and start the trace."""
        self._set_joints(self._entry_joints, opening)
        self._trace = [self.simulator.arm_state()]

    def finish_primitive(self) -> tuple[Motion, int | None, bool]:
        """Park the arm.

        Returns:
            The measured motion, the index of a fixture that the gripper's body touched, and whether the
            gripper's body or fingers touched any.
        """
        states = np.array(self._trace)
        self._set_joints(self._park_joints, self.opening)
        frames = self.kinematics.compute_link_frames(states[:, :-1])
        motion = Motion(
            *self.kinematics.compute_tip_from_flange(frames[:, -1]), states[:, -1], np.array(self.approach)
        )
        if not len(self._fixtures):
            return motion, None, False
        body_contact = self._find_body_contact(frames)
        finger_contacts = find_fixture_contacts(self._solids.fingers, frames, self._fixtures, states[:, -1])
        return motion, body_contact, body_contact is not None or bool(finger_contacts.max() >= 0)

    def has_collided(self) -> bool:
        """Return whether a move was cut short, or the gripper's body touched a fixture, in this primitive."""
        if self.violation is not None or not len(self._fixtures):
            return self.violation is not None
        return (
            self._find_body_contact(self.kinematics.compute_link_frames(np.array(self._trace)[:, :-1]))
            is not None
        )

    def skip_to(self, tip: np.ndarray, opening: float | None = None) -> None:
        """Cross space that is known to be free, without physics."""
        self._skip_to_joints(tip, self._solve_joints(tip), self.opening if opening is None else opening)

    def move_to(
        self,
        tip: ArrayLike,
        limits: MotionLimits,
        physics_start: float = 0.0,
        physics_end: float = math.inf,
        should_stop: Callable[[], bool] | None = None,
        is_retraced: bool = False,
    ) -> bool:
        """Move in a straight line, with physics from `physics_start` to `physics_end` meters along it.

        Returns False if the move was stopped: by the force limit, by a `violation`, or by `should_stop`,
        which is called at 20 Hz. A move that `is_retraced` reverses an earlier one, and is not checked again.
        """
        goal, start = np.asarray(tip, float), self.tip
        if (length := float(np.linalg.norm(goal - start))) < 1e-6:
            return True
        needs_check = not is_retraced and (len(self._fixtures) > 0 or self.approach != VERTICAL_APPROACH)
        # A numerical solution depends on its start, so even a retraced move may leave the joints' range.
        needs_check |= not isinstance(self.kinematics, UrKinematics)
        if not needs_check and (physics_start >= length or physics_end <= 0):
            self.skip_to(goal)
            return True
        distances = _compute_trapezoid_profile(length, limits, self.simulator.time_step)
        tips = start + distances[:, None] / length * (goal - start)
        path, violation = self._solve_path(tips, limits) if needs_check else (self._solve_joints(tips), None)
        if violation is not None:
            goal, length = tips[len(path) - 1], float(distances[len(path) - 1])
        if physics_start < length and physics_end > 0:
            first = int(distances.searchsorted(max(physics_start, 0.0), side="right")) - 1
            last = min(int(distances.searchsorted(physics_end)) + 1, len(path))
            if first:
                self._skip_to_joints(tips[first], path[first], self.opening)
                velocities = (path[first + 1] - path[first]) / self.simulator.time_step
                self.simulator.place_arm(path[first], self.opening, velocities)
            if not self._follow_path(tips[first:last], path[first:last], limits.force_limit, should_stop):
                return False
        if physics_start >= length or physics_end < length:
            self._skip_to_joints(goal, self._solve_joints(goal, path[-1]), self.opening)
        self.violation = self.violation or violation
        return violation is None

    def hold(self, seconds: float) -> None:
        """Simulate `seconds` with the arm at its last goal."""
        for _ in range(max(round(seconds / self.simulator.time_step), 1)):
            self._step(self._joints)
        self._read_joints()

    def close_fingers(self) -> None:
        """Close until the fingers stall, for at most twice the duration of a free stroke."""
        self._move_fingers(closed=True, max_opening=math.inf)

    def open_fingers(self, opening: float) -> None:
        """Open until the fingers stall or are `opening` meters apart, and keep them there."""
        self._move_fingers(closed=False, max_opening=opening)
        self.simulator.place_arm(self._joints, self.opening)

    def _solve_path(self, tips: np.ndarray, limits: MotionLimits) -> tuple[np.ndarray, PathViolation | None]:
        """Return the joint angles for the valid prefix of the (T, 3) `tips`, and the violation after it."""
        violation = None
        if not self._is_reach_checked(self.approach):
            path = self._solve_joints(tips)
        else:
            path, is_valid = self.kinematics.solve_reachable_joints(
                tips, self.yaw, self.approach, self._joints
            )
            if not is_valid[1:].all():
                path, violation = path[: is_valid[1:].argmin() + 1], PathViolation(None)
        if len(self._fixtures) and len(path) > 1:
            stride = max(int(PATH_RESOLUTION / (limits.speed * self.simulator.time_step)), 1)
            steps = np.arange(len(path) - 1, 0, -stride)[::-1]
            frames = self.kinematics.compute_link_frames(path[steps])
            contacts = find_fixture_contacts(self._solids.arm, frames, self._fixtures)
            if contacts[index := int((contacts >= 0).argmax())] >= 0:
                path, violation = (
                    path[: max(steps[index] - stride, 0) + 1],
                    PathViolation(int(contacts[index])),
                )
        return path, violation

    def _follow_path(
        self, tips: np.ndarray, path: np.ndarray, force_limit: float, should_stop: Callable[[], bool] | None
    ) -> bool:
        """Simulate one step for each row of `path` after the first. Return False if the move was stopped."""
        simulator, is_guarded, is_stopped = self.simulator, force_limit < math.inf, False
        for step in range(1, len(path)):
            self.tip = tips[step]
            self._step(path[step])
            if is_stopped := is_guarded and simulator.contact_force() > force_limit:
                break
            if step % self._steps_per_sample == 0:
                self._read_joints()
            if step % (3 * self._steps_per_sample) == 0:
                self.peak_object_speed = max(self.peak_object_speed, simulator.fastest_object())
                simulator.rest()
                if is_stopped := should_stop is not None and should_stop():
                    break
        self._read_joints()
        return not is_stopped

    def _find_body_contact(self, frames: np.ndarray) -> int | None:
        index = int(find_fixture_contacts(self._solids.body, frames, self._fixtures).max())
        return index if index >= 0 else None

    def _move_fingers(self, closed: bool, max_opening: float) -> None:
        self.simulator.grip(closed)
        interval = self._steps_per_sample * self.simulator.time_step
        for _ in range(int(self.simulator.gripper.opening / FINGER_SPEED / interval)):
            previous = self.opening
            self.hold(interval)
            if abs(self.opening - previous) < 0.1 * FINGER_SPEED * interval or self.opening >= max_opening:
                return

    @property
    def _is_displayed(self) -> bool:
        return self.recorded_snapshots is not None or self.simulator.watched

    def _is_reach_checked(self, approach: Point) -> bool:
        """Return False for a vertical UR arm, for which the validation of the cell suffices."""
        return approach != VERTICAL_APPROACH or not isinstance(self.kinematics, UrKinematics)

    def _solve_joints(self, tip: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        """Return the angles that continue from `start`, or else from the last commanded ones."""
        return self.kinematics.solve_joints(
            tip, self.yaw, self.approach, self._joints if start is None else start
        )

    def _step(self, joints: np.ndarray) -> None:
        self.simulator.step(joints)
        self._joints = joints
        self.simulated_time += self.simulator.time_step
        if self.recorded_snapshots is not None:
            self._record_snapshot()

    def _read_joints(self) -> None:
        state = self.simulator.arm_state()
        self.opening = state[-1]
        if self.is_tracing:
            self._trace.append(state)

    def _skip_to_joints(self, tip: np.ndarray, joints: np.ndarray, opening: float) -> None:
        if self._is_displayed:
            step_count = int(np.linalg.norm(tip - self.tip) / TRAVEL_LIMITS.speed / self.simulator.time_step)
            tips = np.linspace(self.tip, tip, step_count)
            path, _ = self.kinematics.solve_reachable_joints(tips, self.yaw, self.approach, self._joints)
            for intermediate in path[np.isfinite(path).all(axis=1)]:
                self._set_joints(intermediate, self.opening)
        self.tip = tip
        self._set_joints(joints, opening)
        self._read_joints()

    def _set_joints(self, joints: np.ndarray, opening: float) -> None:
        if self._is_displayed:
            start, end = np.append(self._joints, self.opening), np.append(joints, opening)
            seconds = (np.abs(end - start) / (*[MAX_JOINT_SPEED] * len(joints), 2 * FINGER_SPEED)).max()
            for state in np.linspace(start, end, int(seconds / self.simulator.time_step), endpoint=False)[1:]:
                self.simulator.place_arm(state[:-1], float(state[-1]))
                self._record_snapshot()
        self._joints, self.opening = joints, opening
        self.simulator.place_arm(joints, opening)
        self._record_snapshot()

    def _record_snapshot(self) -> None:
        if self.recorded_snapshots is None:
            return
        self._time_since_snapshot += self.simulator.time_step
        if self._time_since_snapshot >= SNAPSHOT_INTERVAL:
            self._time_since_snapshot %= SNAPSHOT_INTERVAL
            *joints, opening = self.simulator.arm_state()
            self.recorded_snapshots.append(Snapshot(np.array(joints), opening, self.simulator.poses()))


def _compute_trapezoid_profile(length: float, limits: MotionLimits, time_step: float) -> np.ndarray:
    """Return the distance covered at each step, from 0 to `length`, under a trapezoidal speed profile."""
    speed = min(limits.speed, math.sqrt(length * limits.acceleration))
    duration = length / speed + speed / limits.acceleration
    step_count = math.ceil(duration / time_step)
    times = (np.arange(step_count) + 0.5) * duration / step_count
    distances = np.cumsum(np.minimum(speed, limits.acceleration * np.minimum(times, duration - times)))
    return np.append(0.0, distances * length / distances[-1])
