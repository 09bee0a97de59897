"""Checked and force-guarded moves of a rig's arm and gripper. Poses are those of the closed fingertips."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import numpy as np

from pushgrasp.core.action import TRAVEL_HEIGHT
from pushgrasp.core.cell import RealRobot
from pushgrasp.core.errors import BackendError, InputError, PushGraspError
from pushgrasp.core.kinematics import Kinematics
from pushgrasp.core.pose import compute_gripper_pose, compute_tilt
from pushgrasp.hardware.drivers import ArmState, GripperState
from pushgrasp.hardware.limits import compute_tool_boxes, find_path_violation
from pushgrasp.hardware.rig import Rig
from pushgrasp.hardware.routes import POSE_TOLERANCE, generate_routes, plan_escape

COLLISION_FORCE = 50.0
"""The force that stops a move which should touch nothing but its load, in newtons."""
MAX_INITIAL_TILT = 30.0
"""The largest tilt from which the arm starts a route, in degrees, unless the cell's `max_tilt` is larger."""
GRIPPER_TIMEOUT, _POLL_INTERVAL = 10.0, 0.05


class GuardedArm:
    """Moves the rig. Any error during a move, including Ctrl-C, stops the arm permanently."""

    def __init__(self, rig: Rig) -> None:
        self._rig, self._cell = rig, rig.cell
        self.settings = rig.cell.robot or RealRobot(address="")
        kinematics = Kinematics.from_cell(rig.cell)
        x, y, z = self.settings.park or kinematics.compute_tip(kinematics.park_joints)[0]
        self.park_pose = compute_gripper_pose((x, y, max(z, TRAVEL_HEIGHT)), 0.0)
        self.trace: list[tuple[float, ...]] = []
        """The measured (x, y, z, closing yaw, gap) of the fingertips. Its reader clears it."""

    def get_pose(self) -> np.ndarray:
        """Return the measured (4, 4) pose of the closed fingertips."""
        return self._cell.compute_tip_pose(self._rig.arm.get_state().flange)

    def find_violation(self, poses: Sequence[np.ndarray], *gaps: float) -> str | None:
        """Return why the straight moves through `poses` are unsafe at any of `gaps`, or None."""
        boxes = [
            compute_tool_boxes(self._cell, gap, self._rig.gripper.compute_retraction(gap)) for gap in gaps
        ]
        if violation := find_path_violation(self._cell, poses, np.concatenate(boxes)):
            return violation
        is_accepted = all(
            self._rig.arm.is_within_limits(self._cell.compute_flange_pose(pose)) for pose in poses
        )
        return None if is_accepted else "a pose is outside the controller's own safety limits"

    def plan_route(
        self, start: np.ndarray, goal: np.ndarray, gaps: Sequence[float], load_depth: float = 0.0
    ) -> list[np.ndarray]:
        """Return the poses of the first safe route of `generate_routes`. Raises `InputError` if none is."""
        # The escape is not checked, so that the arm can leave a pose that would itself be refused.
        escape, violation = plan_escape(start), None
        for route in generate_routes(self._cell, escape, goal, max(gaps), load_depth):
            if (violation := self.find_violation([escape, *route], *gaps)) is None:
                return route if escape is start else [escape, *route]
        raise InputError(f"the arm has no route to {goal[:3, 3].round(3).tolist()}: {violation}")

    def travel_to(self, goal: np.ndarray, load_depth: float = 0.0) -> None:
        """Take a checked route to the (4, 4) `goal`, with a load `load_depth` meters below the fingertips."""
        start = self.get_pose()
        if np.allclose(start, goal, atol=POSE_TOLERANCE):
            return
        max_tilt = max(MAX_INITIAL_TILT, self._cell.max_tilt + 1)
        if (tilt := compute_tilt(start[:3, 2])) > max_tilt:
            raise InputError(
                f"the gripper does not point down: its tilt is {tilt:.0f}°; "
                f"move it by hand to within {max_tilt:.0f}° of vertical"
            )
        route = self.plan_route(start, goal, [self._rig.gripper.get_state().gap], load_depth)
        self._rig.arm.zero_force()
        for pose in route:
            self.move_freely(pose)

    def move_freely(self, pose: np.ndarray, speed: float = math.inf) -> None:
        """Make one straight move, already checked, on which any contact is a `BackendError`."""
        with self.stop_on_error():
            if not self.move_until_contact(pose, speed, COLLISION_FORCE):
                raise BackendError(
                    f"the arm met more than {COLLISION_FORCE:g} N where it should be free, and stopped"
                )

    def move_until_contact(self, pose: np.ndarray, speed: float, force_limit: float) -> bool:
        """Move straight to `pose`, within the cell's `speed`. Return False if `force_limit` stopped it."""
        flange = self._cell.compute_flange_pose(pose)
        return self._rig.arm.move_linear(
            flange, min(speed, self.settings.speed), force_limit, self.sample_devices
        )

    def move_fingers(self, gap: float) -> GripperState:
        """Move the pads toward `gap` meters apart, and return the gripper's state once they have stopped."""
        arm = self._rig.arm
        with self.stop_on_error():
            initial_force = arm.get_state().force
            self._rig.gripper.start_motion(gap)
            for _ in range(round(GRIPPER_TIMEOUT / _POLL_INTERVAL)):
                state = arm.get_state(settling_time=_POLL_INTERVAL)
                if not (jaws := self.sample_devices(state)).moving:
                    return jaws
                if state.force > initial_force + COLLISION_FORCE:
                    raise BackendError(
                        f"the fingers pressed on the table or an object with over {COLLISION_FORCE:g} N "
                        "as they moved, and stopped"
                    )
            raise BackendError(f"the gripper did not finish moving within {GRIPPER_TIMEOUT:g} s")

    def sample_devices(self, state: ArmState) -> GripperState:
        """Check that the cameras are alive, read the gripper, and append a sample to `trace`."""
        for camera in self._rig.cameras:
            camera.check_stream()
        jaws, pose = self._rig.gripper.get_state(), self._cell.compute_tip_pose(state.flange)
        tip = pose[:3, 3] - self._rig.gripper.compute_retraction(jaws.gap) * pose[:3, 2]
        self.trace.append((*tip, math.atan2(pose[1, 0], pose[0, 0]), jaws.gap))
        return jaws

    @contextlib.contextmanager
    def stop_on_error(self) -> Iterator[None]:
        """Stop the arm permanently, and the fingers, if the body of the `with` statement raises."""
        try:
            yield
        except BaseException:
            self._rig.arm.close()
            with contextlib.suppress(PushGraspError):
                self._rig.gripper.stop()
            raise
