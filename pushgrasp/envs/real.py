"""A `World` whose only information comes from a rig's cameras and gripper."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pushgrasp.control.primitives import get_opening, plan_placement
from pushgrasp.core.action import TRAVEL_HEIGHT, Action
from pushgrasp.core.camera import Frame
from pushgrasp.core.errors import InputError, NoActionError
from pushgrasp.core.observation import Observation
from pushgrasp.core.pose import compute_gripper_pose
from pushgrasp.envs.grasp_evidence import compute_surface_height, has_target_left, is_target_between_fingers
from pushgrasp.envs.world import Outcome, Step
from pushgrasp.hardware.controller import HardwareController, Placement
from pushgrasp.hardware.rig import Rig
from pushgrasp.hardware.table_height import check_table_height
from pushgrasp.perception.capture import create_undistorted_frame
from pushgrasp.perception.flying_points import drop_flying_points
from pushgrasp.perception.gaps import fill_depth_pinholes
from pushgrasp.perception.heightmap import fuse_frames
from pushgrasp.scenes.suites import Limits

if TYPE_CHECKING:
    from pushgrasp.safety.shield import Shield

MAX_CHANGED_AREA = 6e-4
"""The area whose height may change between a decision and its execution, in square meters."""
MIN_OBSERVED_FRACTION = 0.25
"""The fraction of the workspace that must have depth."""
FIXTURE_TOLERANCE = 0.01
"""The distance from a fixture within which an observed point belongs to it, in meters."""

TargetFinder = Callable[[Sequence[Frame]], Sequence[np.ndarray]]
"""Maps one frame per camera to the target's (H, W) Boolean mask in each. It is called for each capture."""


class RealTask:
    """One episode at a time on a real or simulated `rig`. After `reset`, it is a `World`.

    Every action must pass the `shield`, whether or not the policy has one. `confirm_success` may overrule the
    gripper and the cameras when they indicate that the target was lifted.
    """

    def __init__(
        self, rig: Rig, shield: Shield | None = None, confirm_success: Callable[[], bool] | None = None
    ) -> None:
        self._rig, self._shield, self._confirm_success = rig, shield, confirm_success
        self.cell, self.controller = rig.cell, HardwareController(rig)
        self.interrupted_step: Step | None = None
        """The record of an action whose execution had begun when `execute` raised."""
        self.has_observation = False
        self._violations: dict[Action, str | None] = {}

    def capture_frames(self) -> list[Frame]:
        """Return one frame per camera, with the arm parked or at a wrist camera's capture pose."""
        if self.controller.is_holding():
            raise InputError("the gripper holds an object: support it, open the gripper, and remove it")
        return self._capture_frames(load_depth=0.0)

    def reset(self, frames: list[Frame], find_target: TargetFinder, limits: Limits) -> Observation:
        """Begin an episode with the `frames` of `capture_frames` in which the target was selected."""
        self._find_target, self._max_actions, self._action_count = find_target, limits.total, 0
        self.interrupted_step = None
        if self._shield is not None:
            self._shield.reset()
        for number, frame in enumerate(frames if self.cell.robot else [], 1):
            check_table_height(self.cell, number, frame, may_be_covered=True)
        self._update_observation(frames)
        if (fraction := np.isfinite(self._observation.height).mean()) < MIN_OBSERVED_FRACTION:
            raise InputError(
                f"the cameras have depth for only {fraction:.0%} of the workspace: check their poses"
            )
        return self._observation

    def observe(self) -> Observation:
        """Return the observation after the last action."""
        return self._observation

    def find_violation(self, action: Action) -> str | None:
        """Return why `execute` will refuse `action`, or None. The result is cached until the next capture."""
        if action not in self._violations:
            self._violations[action] = None if action.primitive == "wait" else self._check_action(action)
        return self._violations[action]

    def execute(self, action: Action) -> Step:
        """Execute `action`. One that is unsafe, or based on a stale observation, counts but is skipped."""
        before = self._observation
        self._action_count += 1
        outcome: Outcome | None = "out of actions" if self._action_count >= self._max_actions else None
        if violation := self.find_violation(action):
            return Step(action=action, outcome=outcome, fault=f"not executed, as {violation}")
        frames = self.capture_frames()
        is_stale = self._fuse_without_target(frames).compute_changed_area(before) > MAX_CHANGED_AREA
        if is_stale or action.primitive == "wait":
            self._update_observation(frames)
            fault = "not executed, as the objects had moved since the frame was taken" if is_stale else None
            return Step(action=action, outcome=outcome, fault=fault)
        try:
            if self._shield is not None:
                self._shield.filter_action(action, before)
                self._shield.record_action(action, before)
        except NoActionError as error:
            return Step(action=action, outcome="refused", fault=f"not executed, as {error}")
        self.controller.arm.trace.clear()
        try:
            step = self._execute_motion(action, before)
        except BaseException as error:
            motion = self.controller.get_motion(action)
            self.interrupted_step = Step(
                action=action,
                outcome="refused",
                fault=f"interrupted: {str(error) or type(error).__name__}",
                motion=motion if len(motion.tip) > 1 else None,
                target_before=locate_target(before),
            )
            raise
        return replace(step, outcome=step.outcome or outcome)

    def _execute_motion(self, action: Action, before: Observation) -> Step:
        gripper = self.cell.gripper
        opening = get_opening(action, gripper)
        may_be_target = action.primitive == "grasp" and is_target_between_fingers(before, action, opening)

        def observe_without_load() -> Placement:
            self._update_observation(self._capture_frames(load_depth=action.position[2]))
            return plan_placement(action, self.cell)

        motion, fault, is_held, _ = self.controller.execute(
            action,
            compute_surface_height(before, action, gripper),
            observe_without_load if may_be_target and not self.cell.discard else None,
        )
        # A load that is put back hides the evidence, so the cameras have already looked while it was held.
        during = self._observation
        self._update_observation(self.capture_frames())
        after = self._observation if self.cell.discard else during
        is_success = is_held and may_be_target and has_target_left(before, after)
        is_success = is_success and (self._confirm_success is None or self._confirm_success())
        return Step(
            action=action,
            outcome="success" if is_success else None,
            grasped=is_success,
            fault=fault,
            # A real object has no index.
            taken=(-1,) * (is_held and (is_success or self.cell.discard is not None)),
            motion=motion,
            target_before=locate_target(before),
            target_after=locate_target(before if is_success else self._observation),
        )

    def _capture_frames(self, load_depth: float) -> list[Frame]:
        frames, arm = [], self.controller.arm
        for mount, camera in zip(self.cell.mounts, self._rig.cameras, strict=True):
            arm.travel_to(
                compute_gripper_pose(mount.held_at, 0.0) if mount.held_at else arm.park_pose, load_depth
            )
            color, depth, lens = camera.capture_image()
            pose = self.cell.compute_camera_pose(mount, self._rig.arm.get_state().flange)
            frames.append(
                drop_flying_points(create_undistorted_frame(color, fill_depth_pinholes(depth), lens, pose))
            )
        return frames

    def _check_action(self, action: Action) -> str | None:
        workspace, height = self.cell.workspace, self._observation.height
        is_tall = height > TRAVEL_HEIGHT
        positions, heights = workspace.to_world(np.argwhere(is_tall)), height[is_tall]
        is_object = np.ones(len(heights), bool)
        for fixture in self.cell.fixtures:
            is_level = (heights >= fixture.min[2] - FIXTURE_TOLERANCE) & (
                heights <= fixture.max[2] + FIXTURE_TOLERANCE
            )
            is_object &= ~(fixture.footprint_contains(positions, margin=FIXTURE_TOLERANCE) & is_level)
        if is_object.sum() * workspace.resolution**2 > MAX_CHANGED_AREA / 2:
            return f"an object is taller than the travel height, {TRAVEL_HEIGHT} m"
        return self.controller.find_violation(action)

    def _fuse_without_target(self, frames: list[Frame]) -> Observation:
        empty_masks = [np.zeros(frame.depth.shape, bool) for frame in frames]
        return fuse_frames(frames, empty_masks, self.cell.workspace)

    def _update_observation(self, frames: list[Frame]) -> None:
        self.frames, self.masks, self._violations = frames, self._find_target(frames), {}
        self._observation, self.has_observation = fuse_frames(frames, self.masks, self.cell.workspace), True


def locate_target(observation: Observation) -> np.ndarray:
    """Return the estimated (3,) center of the target, or NaN while it is occluded."""
    if (center := observation.target_centre) is None:
        return np.full(3, np.nan)
    return np.append(center, np.nanmax(observation.height[observation.target]) / 2)
