"""The rules of an episode: lift the target, or clear the table in a scene without one."""

from dataclasses import replace

import numpy as np

from pushgrasp.core.action import Action
from pushgrasp.core.errors import InputError
from pushgrasp.core.observation import Observation
from pushgrasp.envs.sensing import ObservationBuilder, SensorConfig
from pushgrasp.envs.settling import apply_poses, find_eligible_targets, settle_pile, settle_scene
from pushgrasp.envs.world import Outcome, Step
from pushgrasp.scenes.colors import assign_colors
from pushgrasp.scenes.scene import Scene, TargetRule
from pushgrasp.scenes.suites import MAX_DRAW_COUNT, Limits
from pushgrasp.sim.robot import Execution, Robot
from pushgrasp.sim.simulator import Simulator

MAX_UNPRODUCTIVE_ACTIONS = 10
"""The number of consecutive actions that lift nothing, beyond which clearing fails."""
_MAX_LOAD_DISPLACEMENT = 0.0005


class NoTargetError(InputError):
    """The scene settled without an eligible target."""


class Task:
    """Runs one episode at a time on one simulator. After `reset` it implements `World`.

    Args:
        simulator: The physics engine, whose cell is the task's.
        sensing: How observations are made.
        quick: Use training's shortened grasp test.
        same_colour: Give all objects but the target one color.
    """

    def __init__(
        self, simulator: Simulator, sensing: SensorConfig, quick: bool = False, same_colour: bool = False
    ) -> None:
        self.robot, self.sensing, self.cell = Robot(simulator, quick), sensing, simulator.cell
        self.workspace, self.same_colour = self.cell.workspace, same_colour
        self.target: int | None = None
        self.draw_count = 0
        """The number of scenes that the last `reset` tried, the accepted one included."""

    def reset(self, scene: Scene, limits: Limits, rng: np.random.Generator) -> Observation:
        """Load `scene` and return the first observation. `scene.redraw` replaces a scene that is invalid."""
        self.draw_count = 1
        while (reason := self._load_scene(scene, rng)) is not None:
            if scene.redraw is None or self.draw_count == MAX_DRAW_COUNT:
                suffix = f", in each of {self.draw_count} draws" if self.draw_count > 1 else ""
                raise NoTargetError(f"scene {scene.name}: {reason}{suffix}")
            scene = scene.redraw(rng)
            self.draw_count += 1
        self.limits, self.action_count, self._exploring_count, self._unproductive_count = limits, 0, 0, 0
        self.observation_builder = ObservationBuilder(self.sensing, self.cell, rng)
        return self.observe()

    def _load_scene(self, scene: Scene, rng: np.random.Generator) -> str | None:
        """Settle and load `scene`, and sample its target. Return why it is invalid, or None."""
        rule, is_poured = scene.target if isinstance(scene.target, str) else None, scene.pour is not None
        if rule:
            pile = settle_pile(self.robot, scene, self.cell)
            if not len(pile.targets):
                return f"no object in the workspace satisfies the target rule {rule!r}"
            scene = pile.select_target(rng.choice(pile.targets))
        elif is_poured:
            scene = settle_scene(self.robot, scene)
        self.robot.load(assign_colors(replace(scene, redraw=None), rng, self.same_colour))
        self.target = scene.target if isinstance(scene.target, int) else None
        positions = self.robot.poses[:, :2]
        self._is_goal_object = self.workspace.contains(positions)
        if self.target is not None:
            self._is_goal_object &= np.arange(len(positions)) == self.target
            if not self._is_goal_object.any():
                return "the target comes to rest outside the workspace"
            if rule and is_poured and not self._is_target_still_eligible(rule):
                return f"the target no longer satisfies the target rule {rule!r} once the scene is loaded"
        return None

    def _is_target_still_eligible(self, rule: TargetRule) -> bool:
        """Check `rule` again if loading moved the objects, as it does when an isolated target falls."""
        scene, poses = self.robot.scene, self.robot.poses
        if np.abs(poses - scene.poses)[:, :3].max() < _MAX_LOAD_DISPLACEMENT:
            return True
        scene = apply_poses(scene, poses)
        return scene.target in find_eligible_targets(scene, self.cell, rule)

    def observe(self) -> Observation:
        """Return the current observation, which is also stored as `last_observation`."""
        self.last_observation = self.observation_builder.observe(self.robot, self.target)
        return self.last_observation

    def execute(self, action: Action, settle: bool = True) -> Step:
        """Execute `action` and return its result. Call `observe` for the next observation.

        Without `settle`, the objects are left in motion, and the caller must restore earlier poses.
        """
        poses_before = self.robot.poses
        execution = self.robot.execute(action, self.target, settle)
        poses_after = self.robot.poses if execution.taken_poses is None else execution.taken_poses
        self.action_count += 1
        self._exploring_count += not self.last_observation.target.any()
        self._unproductive_count = 0 if execution.taken else self._unproductive_count + 1
        grasped = execution.clean_lift and self.target in (None, *execution.taken)
        return Step(
            action=action,
            outcome=self._determine_outcome(execution, poses_before),
            grasped=grasped,
            fault=execution.fault,
            taken=execution.taken,
            taken_names=self._get_object_names(execution.taken),
            hit_names=self._get_hit_names(execution),
            motion=execution.motion,
            target_before=self._get_target_position(poses_before),
            target_after=self._get_target_position(poses_after),
            slip=execution.slip if grasped else 0.0,
            hit_fixture=execution.hit_fixture,
        )

    def _get_target_position(self, poses: np.ndarray) -> np.ndarray:
        return np.full(3, np.nan) if self.target is None else poses[self.target, :3]

    def _get_object_names(self, indices: tuple[int, ...]) -> tuple[str, ...]:
        return tuple(self.robot.scene.bodies[index].display_name for index in indices)

    def _get_hit_names(self, execution: Execution) -> tuple[str, ...]:
        obstacle = execution.obstacle
        if obstacle is None:
            return ()
        if obstacle.number is None:
            return ("the table",)
        if obstacle.kind == "fixture":
            return (f"fixture[{obstacle.number + 1}]",)
        return self._get_object_names((obstacle.number,))

    def _determine_outcome(self, execution: Execution, poses_before: np.ndarray) -> Outcome | None:
        """Return how the episode ended, or None if it continues."""
        if execution.fault == "exploded":
            return "exploded"
        remaining = self._is_goal_object & np.isfinite(poses_before[:, 0])
        remaining[list(execution.taken)] = False
        if not remaining.any():
            return "success"
        if not self.workspace.contains(self.robot.poses[remaining, :2]).all():
            return "pushed out"
        limits = self.limits
        limit_reached = self.action_count - min(self._exploring_count, limits.exploring) >= limits.actions
        search_failed = self._exploring_count > limits.exploring > 0
        clearing_stalled = self.target is None and self._unproductive_count > MAX_UNPRODUCTIVE_ACTIONS
        return "out of actions" if limit_reached or search_failed or clearing_stalled else None
