"""An order on a rig: several targets in one scene, each of which is put down at its own position."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from pushgrasp.control.primitives import get_opening, plan_delivery, plan_placement, plan_return
from pushgrasp.core.action import Action
from pushgrasp.core.camera import Frame
from pushgrasp.core.cell import RealRobot
from pushgrasp.core.observation import Observation
from pushgrasp.envs.grasp_evidence import (
    HEIGHT_TOLERANCE,
    compute_surface_height,
    has_surface_sunk,
    has_target_left,
    is_target_between_fingers,
)
from pushgrasp.envs.real import RealTask, TargetFinder, locate_target
from pushgrasp.envs.regrasp import estimate_center, find_staging_offset, get_floor_height, needs_regrasp
from pushgrasp.envs.world import Step
from pushgrasp.hardware.controller import Placement
from pushgrasp.hardware.rig import Rig
from pushgrasp.perception.heightmap import fuse_frames
from pushgrasp.scenes.suites import Limits

SIMULATED_ROBOT = RealRobot(address="", speed=0.25, guarded_speed=0.05)
"""The speeds in a cell that has no `[robot]` table."""
OCCUPANCY_RADIUS = 0.03
"""The distance from a position in the workspace within which an object occupies it, in meters."""
MIN_OCCUPIED_PIXELS = 10
OUTSIDE_MARGIN = 0.2
"""The distance beyond the workspace within which an item is located, in meters."""
OUTSIDE_REASON = "it lies outside the workspace"

ItemOutcome = Literal[
    "placed",
    "dropped",
    "displaced",
    "position occupied",
    "not picked",
    "lost",
    "not found",
    "interrupted",
    "not attempted",
]


@dataclass(eq=False)
class ItemResult:
    """What became of one item of an order."""

    name: str
    position: tuple[float, float]
    """The requested world (x, y) of the object's center, in meters."""
    outcome: ItemOutcome = "not attempted"
    reason: str | None = None
    """The cause of a failure, or the item in whose turn this one was placed."""
    action_indices: list[int] = field(default_factory=list)
    """The actions of the order that were executed in this item's turn."""


class OrderTask(RealTask):
    """A `RealTask` that follows every item of an order, and whose target is one item at a time.

    While a load is held, the cameras look at what has left the scene, and that decides where the load goes.
    An item that was lifted as an obstacle goes to its own position too, or is staged for a regrasp.
    """

    def __init__(self, rig: Rig, results: Sequence[ItemResult]) -> None:
        super().__init__(rig)
        self.controller.arm.settings = rig.cell.robot or SIMULATED_ROBOT
        self.results = results
        """One for each item, which `execute` and `end_turn` update in place."""
        self.frames = []
        self._index = 0
        self._observations: dict[int, Observation] = {}
        """The current observation of each item that has not been delivered, by its index."""
        self._deliveries: dict[int, Observation] = {}
        """For each item that was placed in the workspace, the observation in which it is the target."""
        self._seen_indices: set[int] = set()

    def begin_order(
        self, frames: list[Frame], finders: Sequence[TargetFinder], stageable_indices: Iterable[int]
    ) -> None:
        """Begin with the `frames` of `capture_frames`, and one finder for each item.

        `stageable_indices` are the items whose finder finds them anywhere, so that they can be regrasped.
        """
        self._finders, self._stageable_indices = dict(enumerate(finders)), set(stageable_indices)
        self._update_observation(frames)

    def begin_turn(self, index: int, limits: Limits) -> Observation | None:
        """Make item `index` the target, and return its observation; None if it needs or allows no action."""
        if index not in self._finders:
            return None
        self._index, result = index, self.results[index]
        observation = self.reset(self.frames, self._finders[index], limits)
        if self._is_occupied(result.position):
            result.outcome, result.reason = "position occupied", "another object lies at its position"
            return None
        if self._is_target_outside():
            result.outcome, result.reason = "lost", OUTSIDE_REASON
            return None
        result.outcome = "interrupted"
        return observation

    def end_turn(self, reason: str) -> None:
        """Record that the target's turn has ended for `reason`, unless the target has been delivered."""
        result = self.results[self._index]
        if self._index in self._finders:
            invisible_outcome: ItemOutcome = "lost" if self._index in self._seen_indices else "not found"
            result.outcome = "not picked" if self._observation.target.any() else invisible_outcome
            result.reason = OUTSIDE_REASON if self._is_target_outside() else reason

    def get_item_centers(self) -> list[np.ndarray]:
        """Return the world (x, y) of each visible item that has not been delivered."""
        centers = (observation.target_centre for observation in self._observations.values())
        return [center for center in centers if center is not None]

    def _observe_surroundings(self, index: int) -> Observation:
        """Return the observation of item `index` that includes any part of it outside the workspace."""
        workspace = self.cell.workspace
        x, y = ((low - OUTSIDE_MARGIN, high + OUTSIDE_MARGIN) for low, high in (workspace.x, workspace.y))
        return fuse_frames(self.frames, self._masks[index], replace(workspace, x=x, y=y))

    def _is_target_outside(self) -> bool:
        """Return whether the cameras see the target, but only where the robot may not act."""
        if self._observation.target.any():
            return False
        center = self._observe_surroundings(self._index).target_centre
        return center is not None and not self.cell.workspace.contains(center)

    def _check_action(self, action: Action) -> str | None:
        return super()._check_action(action) or self.controller.find_violation(
            action, list(self._plan_deliveries(action).values())
        )

    def _plan_deliveries(self, action: Action) -> dict[int, Placement]:
        """Return the placement of each item that `action` may grasp, by the item's index."""
        deliveries: dict[int, Placement] = {}
        cell, grasp_xy = self.cell, action.position[:2]
        opening = get_opening(action, cell.gripper)
        for index, observation in self._observations.items():
            if action.end is None and is_target_between_fingers(observation, action, opening):
                position = self.results[index].position
                center = estimate_center(self._observe_surroundings(index), get_floor_height(cell, grasp_xy))
                offset = position - center
                deliveries[index] = plan_delivery(
                    action, cell, grasp_xy + offset, get_floor_height(cell, position)
                )
        return deliveries

    def _plan_staging(self, index: int, before: Observation, action: Action) -> Placement | None:
        """Return where item `index`, which is held, is put down to be grasped again; None to deliver it."""
        has_action_left = index > self._index or (
            index == self._index and self._action_count < self._max_actions
        )
        if index not in self._stageable_indices or not has_action_left:
            return None
        floor_height = get_floor_height(self.cell, action.position[:2])
        if not needs_regrasp(before, self._observation, action, floor_height):
            return None
        if (offset := find_staging_offset(before, self._observation, floor_height)) is None:
            return None
        placement = plan_delivery(action, self.cell, action.position[:2] + offset, floor_height)
        if self.controller.find_violation(action, [placement]):
            return None
        self._stageable_indices.remove(index)
        return placement

    def _execute_motion(self, action: Action, before: Observation) -> Step:
        previous, deliveries = self._observations, self._plan_deliveries(action)
        carried_index, destination = None, "origin"

        def select_placement() -> Placement:
            nonlocal carried_index, destination
            self._update_observation(self._capture_frames(load_depth=action.position[2]))
            lifted, is_holding = self._find_lifted_items(previous, deliveries), self.controller.is_holding()
            if len(lifted) == 1 and (index := lifted[0]) in deliveries:
                carried_index, self.results[index].outcome = index, "interrupted"
                if is_holding:
                    staging = self._plan_staging(index, previous[index], action)
                    destination = "staging" if staging else "position"
                    return staging or deliveries[index]
            if is_holding and not lifted and self.cell.discard:
                destination = "discard"
                return plan_placement(action, self.cell)
            # A load that may contain an item is put back, and never discarded.
            return plan_return(action, self.cell)

        surface_height = compute_surface_height(before, action, self.cell.gripper)
        motion, fault, _, is_held = self.controller.execute(action, surface_height, select_placement)
        is_taken = is_held and destination in ("position", "discard")
        delivered = [carried_index] if is_taken and carried_index is not None else []
        if delivered:
            self._record_delivery(*delivered)
        else:
            self._update_observation(self.capture_frames())
            if carried_index is not None:
                self._record_release(carried_index, is_staged=is_held and destination == "staging")
        self._record_displacements()
        is_success = self._index in delivered
        is_pending = self._index in self._finders and not self._is_target_outside()
        return Step(
            action=action,
            outcome=None if is_pending else "success" if is_success else "pushed out",
            grasped=is_success,
            fault=fault,
            taken=(-1,) * is_taken,
            taken_names=tuple(self.results[index].name for index in delivered),
            motion=motion,
            target_before=locate_target(before),
            target_after=locate_target(before if is_success else self._observation),
        )

    def _find_lifted_items(self, previous: dict[int, Observation], graspable: Container[int]) -> list[int]:
        """Return the items that have left since the `previous` observations, including delivered ones.

        An item that was not between the fingers may merely be occluded now, so its surface must also be gone.
        """
        lifted = [
            index for index, old in self._deliveries.items() if has_surface_sunk(old, self._observation)
        ]
        for index, old in previous.items():
            new = self._observations[index]
            if (index in graspable or has_surface_sunk(old, new)) and has_target_left(old, new):
                lifted.append(index)
        return lifted

    def _record_delivery(self, index: int) -> None:
        """Record that item `index` is at its position, and observe the scene."""
        result, previous_height = self.results[index], self._observation.height
        result.outcome = "placed"
        result.reason = None if index == self._index else f"lifted in the turn of item {self._index + 1}"
        del self._finders[index]
        frames = self.capture_frames()
        if self.cell.workspace.contains(result.position):
            scene = self._fuse_without_target(frames)
            self._deliveries[index] = replace(scene, target=scene.height - previous_height > HEIGHT_TOLERANCE)
        self._update_observation(frames)

    def _record_release(self, index: int, is_staged: bool) -> None:
        """Record that item `index` was staged or has fallen. In the workspace, it is picked again."""
        result = self.results[index]
        if not (is_staged or self._observations[index].target.any()):
            result.outcome, result.reason = "dropped", "it left the gripper on the way to its position"
            del self._finders[index]
        elif index != self._index:
            result.outcome = "not picked" if index < self._index else "not attempted"

    def _record_displacements(self) -> None:
        for index, delivery in list(self._deliveries.items()):
            if has_surface_sunk(delivery, self._observation):
                result = self.results[index]
                result.outcome, result.reason = "displaced", f"moved in the turn of item {self._index + 1}"
                del self._deliveries[index]

    def _is_occupied(self, position: tuple[float, float]) -> bool:
        """Return whether the cameras show an object at `position`, other than the item that belongs there."""
        height, workspace = self._observation.height, self.cell.workspace
        is_object = height > get_floor_height(self.cell, position) + 2 * HEIGHT_TOLERANCE
        points = workspace.to_world(np.argwhere(is_object & ~self._observation.target))
        return (np.linalg.norm(points - position, axis=1) < OCCUPANCY_RADIUS).sum() >= MIN_OCCUPIED_PIXELS

    def _update_observation(self, frames: list[Frame]) -> None:
        if frames is not self.frames:
            self._masks = {index: find_masks(frames) for index, find_masks in self._finders.items()}
        self.frames, self._violations, self._observations = frames, {}, {}
        is_assigned = np.zeros(self.cell.workspace.shape, bool)
        for delivery in self._deliveries.values():
            is_assigned |= delivery.target
        # Two items may match one object, which then belongs to the target.
        for index in sorted(self._finders, key=lambda index: index != self._index):
            observation = fuse_frames(frames, self._masks[index], self.cell.workspace)
            target = observation.target & ~is_assigned
            target &= 2 * target.sum() > observation.target.sum()
            self._observations[index] = replace(observation, target=target)
            is_assigned |= target
            if target.any():
                self._seen_indices.add(index)
        self._observation = self._observations.get(self._index) or self._fuse_without_target(frames)
        self.masks, self.has_observation = self._masks.get(self._index, []), True
