"""The first step of a round: from each state of an episode, several actions are simulated in turn."""

import contextlib
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit

from pushgrasp.agents.affordance.agent import LearnedPolicy
from pushgrasp.agents.affordance.selector import estimate_state_value
from pushgrasp.agents.history import EpisodeHistory
from pushgrasp.agents.mapping import EvaluatedState
from pushgrasp.core.action import GRASP, PRIMITIVES, PUSH, REMOVE, Action
from pushgrasp.core.errors import NoActionError
from pushgrasp.core.observation import Observation
from pushgrasp.envs.task import Task
from pushgrasp.sim.planar.scene_footprints import compute_scene_footprints
from pushgrasp.training.affordance.config import TrainingConfig
from pushgrasp.training.affordance.exploration import Explorer, Trial, add_action_noise
from pushgrasp.training.affordance.rewards import ActionOutcome, Reward

MIN_CHANGED_AREA = 30 * 0.002**2
"""The square meters, 30 pixels, that an action must change to count as having an effect."""
MIN_TOPPLE_HEIGHT = 0.11
"""The height, in meters, from which an object that falls over counts as toppled."""
_SHORTCUT_CROP_COUNTS = {GRASP: 2}


@dataclass(frozen=True, eq=False)
class TrialResult:
    """One simulated trial."""

    trial: Trial
    action: Action
    """As selected, before the execution noise."""
    executed_action: Action
    outcome: ActionOutcome
    next_observation: Observation | None
    next_state: EvaluatedState | None
    """None at the end of the episode, and where the label does not need it."""


@dataclass(eq=False)
class TrainingEpisode:
    """An episode in progress. A worker keeps it from one round to the next."""

    config: TrainingConfig
    reward: Reward
    task: Task
    rng: np.random.Generator
    remaining_state_count: int
    state: EvaluatedState | None = None
    """None once the episode has ended."""

    def start(self, policy: LearnedPolicy, observation: Observation) -> None:
        """Evaluate the first `observation` of the task."""
        self.state = self._evaluate_state(policy, observation, EpisodeHistory())

    def step(self, policy: LearnedPolicy, explorer: Explorer, max_trial_count: int) -> list[TrialResult]:
        """Simulate up to `max_trial_count` trials from the current state, and continue from the last."""
        state, robot = self.state, self.task.robot
        assert state is not None, "the episode has ended"
        log_probs, _ = policy.weigh(state.situation)
        trials = explorer.select_trials(state, log_probs, self._has_surrogate(), self.rng)[-max_trial_count:]
        poses, results = robot.poses, []
        for trial in trials:
            if robot.poses is not poses:
                robot.restore(poses)
            results.append(self._execute_trial(policy, state, trial, explorer.keeps_action_records))
        self.remaining_state_count -= 1
        self.state = results[-1].next_state if self.remaining_state_count else None
        return results

    def _execute_trial(
        self, policy: LearnedPolicy, state: EvaluatedState, trial: Trial, keeps_action_records: bool
    ) -> TrialResult:
        task, poses_before = self.task, self.task.robot.poses
        action = state.candidates.actions[trial.index]
        primitive = PRIMITIVES.index(action.primitive)
        floor_clearance = float(self.config.agent.geometry.get_floor_clearance(action.position))
        executed = add_action_noise(action, self.config.exploration, floor_clearance, self.rng)
        needs_state = trial.is_greedy or trial.is_followed
        may_need_value = self.reward.bootstraps_grasps or (primitive != GRASP and trial.labels_value)
        # In a pile, settling takes longer than the action.
        step = task.execute(executed, settle=needs_state or may_need_value)
        removed_object = primitive == REMOVE and bool(step.taken)
        hit_wall = step.hit_fixture or (
            step.fault == "jammed"
            and not self.config.agent.geometry.pile_compliance
            and bool(task.cell.fixtures)
        )
        changed_scene = step.fault in (None, "jammed") and not hit_wall
        needs_value = (removed_object and trial.labels_value) or (primitive == PUSH and changed_scene)
        needs_value |= self.reward.bootstraps_grasps
        observation, next_state, best_values, state_value = None, None, np.zeros(len(PRIMITIVES)), 0.0
        if step.outcome is None and (needs_state or needs_value):
            observation = task.observe()
            changed_area = observation.compute_changed_area(state.observation)
            changed_scene = removed_object or (changed_scene and changed_area > MIN_CHANGED_AREA)
            grasp_value = 0.0 if needs_state else self._estimate_grasp_value(policy, observation)
            if grasp_value >= self.reward.decisive_grasp_value:
                best_values[GRASP] = state_value = grasp_value
            else:
                history = state.history.add_action(state.observation, action)
                history = history if keeps_action_records else replace(history, records=())
                next_state = self._evaluate_state(policy, observation, history)
            if next_state is not None:
                best_values = next_state.situation.best
                state_value = estimate_state_value(policy.model, next_state.situation, self.reward.discount)
        outcome = ActionOutcome(
            primitive,
            lifted_target=step.grasped,
            changed_scene=changed_scene,
            lost_target=step.outcome not in (None, "success"),
            next_best_values=best_values,
            next_state_value=state_value,
            slip=step.slip,
            toppled=self._has_toppled_object(poses_before),
            jammed=step.fault == "jammed",
            removed_object=removed_object,
        )
        return TrialResult(trial, action, executed, outcome, observation, next_state)

    def _evaluate_state(
        self, policy: LearnedPolicy, observation: Observation, history: EpisodeHistory
    ) -> EvaluatedState | None:
        """Run the policy's own pipeline. Return None if it has no action."""
        estimate = None
        if not observation.target.any():
            # The true position, with noise, replaces the search, which is trained separately.
            noise = self.rng.normal(0, self.config.exploration.target_position_noise_std, 2)
            estimate = self.task.robot.poses[self.task.target, :2] + noise
        with contextlib.suppress(NoActionError):
            return policy.evaluate_state(observation, history, estimate)
        return None

    def _estimate_grasp_value(self, policy: LearnedPolicy, observation: Observation) -> float:
        """Return the value of the best vertical grasp, from only the crops with the best geometry."""
        if not observation.target.any() or np.isinf(self.reward.decisive_grasp_value):
            return 0.0
        grid = policy.rank_grasps(replace(policy.space, pushes=False, removals=False).grid(observation))
        batches = policy.predictor.score_best_rotations([grid], _SHORTCUT_CROP_COUNTS)
        return float(expit(max((batch.logits.max() for batch in batches), default=-np.inf)))

    def _has_surrogate(self) -> bool:
        """Return whether the scene is blocks that lie on a bare table, as the planar model's scenes are."""
        scene, poses = self.task.robot.scene, self.task.robot.poses
        if not self.config.schedule.surrogate_samples_per_action or scene.fixtures or scene.bodies[0].name:
            return False
        return compute_scene_footprints(scene, poses) is not None

    def _has_toppled_object(self, poses_before: np.ndarray) -> bool:
        robot = self.task.robot
        for index in np.flatnonzero(poses_before[:, 2] - robot.poses[:, 2] > 0.015):
            rotation = (
                Rotation.from_quat(robot.poses[index, 3:]) * Rotation.from_quat(poses_before[index, 3:]).inv()
            )
            heights = replace(robot.scene.bodies[index], pose=poses_before[index]).vertices[:, 2]
            if (
                rotation.as_matrix()[2, 2] < 0.7
                and heights.min() < 0.005
                and heights.max() > MIN_TOPPLE_HEIGHT
            ):
                return True
        return False
