"""Collection as published: one ε-greedy action in each state, labeled by Q-learning."""

import contextlib
from dataclasses import dataclass, replace

import numpy as np

from pushgrasp.agents.affordance.agent import LearnedPolicy
from pushgrasp.agents.history import EpisodeHistory
from pushgrasp.agents.mapping import EvaluatedState
from pushgrasp.agents.sampling.rotations import YAWS
from pushgrasp.core.action import GRASP, Action
from pushgrasp.core.errors import InputError, NoActionError
from pushgrasp.core.observation import Observation
from pushgrasp.envs.task import NoTargetError, Task
from pushgrasp.scenes.placement import SceneTooLargeError
from pushgrasp.scenes.suites import Limits
from pushgrasp.sim.rendering import TriangleScene, render_overhead
from pushgrasp.training.affordance.config import TrainingConfig
from pushgrasp.training.affordance.experience import GRASP_SUCCESS_METRIC, Experience, Row, create_crop_rows
from pushgrasp.training.affordance.rewards import ActionOutcome, Reward
from pushgrasp.training.affordance.rollout import MIN_CHANGED_AREA
from pushgrasp.training.affordance.scenes import sample_task
from pushgrasp.training.affordance.worker import MAX_SETUP_ATTEMPTS

_UNLIMITED = Limits(10**6)


@dataclass(frozen=True, eq=False)
class _Episode:
    task: Task
    state: EvaluatedState


class PaperCollector:
    """Simulates and labels actions. It keeps its episode from one call to the next."""

    def __init__(self, config: TrainingConfig, reward: Reward) -> None:
        assert config.paper is not None
        self._config, self._paper, self._reward = config, config.paper, reward
        self._episode: _Episode | None = None

    def collect(
        self, policy: LearnedPolicy, steps: range, uses_selector: bool, rng: np.random.Generator
    ) -> Experience:
        """Simulate one action for each of `steps`. Selector transitions need `uses_selector`."""
        experience = Experience(action_count=len(steps))
        for step in steps:
            episode = self._episode or self._start_episode(policy, step, rng)
            index, is_greedy = select_candidate(
                policy, episode.state, self._paper.compute_epsilon(step), uses_selector, rng
            )
            outcome, next_state = self._execute_action(policy, episode, index, experience)
            if is_greedy and outcome.primitive == GRASP:
                experience.metrics[GRASP_SUCCESS_METRIC].append(outcome.lifted_target)
            # The selector's choice is always followed by the best pixel, so a random one would mislead it.
            if is_greedy and uses_selector:
                experience.transitions.append(self._create_transition(episode.state, outcome, next_state))
            action_count, limit = episode.task.action_count, self._config.schedule.episode_length
            if next_state is None or action_count >= limit:
                experience.add_episode(
                    outcome.lifted_target, action_count if outcome.lifted_target else limit
                )
                self._episode = None
            else:
                self._episode = replace(episode, state=next_state)
        return experience

    def _start_episode(self, policy: LearnedPolicy, step: int, rng: np.random.Generator) -> _Episode:
        for _ in range(MAX_SETUP_ATTEMPTS):
            with contextlib.suppress(SceneTooLargeError, NoTargetError):
                task, scene = sample_task(self._config, rng, step)
                observation = task.reset(scene, _UNLIMITED, rng)
                if (state := _evaluate_state(policy, observation, EpisodeHistory())) is not None:
                    return _Episode(task, state)
        raise InputError(
            f"no training scene in {MAX_SETUP_ATTEMPTS} attempts had a target and a feasible action"
        )

    def _execute_action(
        self, policy: LearnedPolicy, episode: _Episode, index: int, experience: Experience
    ) -> tuple[ActionOutcome, EvaluatedState | None]:
        """Execute candidate `index`, add its map labels, and return its outcome and the next state."""
        task, state, candidates = episode.task, episode.state, episode.state.candidates
        action, poses = candidates.actions[index], task.robot.poses
        step = task.execute(action)
        changed_scene, next_state = step.fault in (None, "jammed"), None
        if step.outcome is None:
            observation = task.observe()
            changed_scene &= observation.compute_changed_area(state.observation) > MIN_CHANGED_AREA
            policy.advance_history(state.observation, action, state.history, state.target_estimate)
            next_state = _evaluate_state(policy, observation, policy.history)
        has_future = changed_scene and next_state is not None
        outcome = ActionOutcome(
            int(candidates.actions.primitive[index]),
            lifted_target=step.grasped,
            changed_scene=changed_scene,
            lost_target=step.outcome not in (None, "success"),
            next_best_values=next_state.situation.best if next_state and has_future else np.zeros(2),
            slip=step.slip,
            jammed=step.fault == "jammed",
        )
        pixels, label = candidates.pixel_indices[[index]], self._reward.compute_map_label(outcome)
        experience.simulated += create_crop_rows(
            self._config.agent, candidates.grids[0], pixels, np.array([label])
        )
        if len(step.taken) == 1 and step.taken[0] != task.target:
            scene = TriangleScene.from_scene(task.robot.scene.without_overhead_fixtures(), poses)
            hindsight_observation, _ = render_overhead(scene, task.workspace, step.taken[0])
            experience.simulated += self.label_hindsight_grasp(policy, hindsight_observation, action)
        return outcome, next_state

    def label_hindsight_grasp(
        self, policy: LearnedPolicy, observation: Observation, grasp: Action
    ) -> list[Row]:
        """Return `grasp` as a success, for an `observation` whose target is the object that it lifted."""
        grid = policy.space.grid(observation)
        rotation = int(np.cos(YAWS - grasp.yaw).argmax())
        x, y = (np.array(grasp.position[:2]) - grid.local.center) / grid.config.resolution
        cos, sin = np.cos(YAWS[rotation]), np.sin(YAWS[rotation])
        pixel = np.rint(np.array([y * cos - x * sin, x * cos + y * sin]) + (grid.config.size - 1) / 2)
        if grid.is_target_occluded or pixel.min() < 0 or pixel.max() >= grid.config.size:
            return []
        index = np.ravel_multi_index((GRASP, rotation, *pixel.astype(int)), grid.shape)
        label = self._reward.compute_map_label(ActionOutcome(GRASP, True, True, False, np.zeros(2)))
        return create_crop_rows(self._config.agent, grid, np.array([index]), np.array([label]))

    def _create_transition(
        self, state: EvaluatedState, outcome: ActionOutcome, next_state: EvaluatedState | None
    ) -> Row:
        features, available = state.situation.encode(2, False)
        next_features, next_available = (next_state or state).situation.encode(2, False)
        return {
            "state": features,
            "available": available,
            "primitive": outcome.primitive,
            "reward": np.float32(self._reward.compute_selector_reward(outcome)),
            "next_state": next_features,
            "next_available": next_available,
            "done": next_state is None,
        }


def select_candidate(
    policy: LearnedPolicy,
    state: EvaluatedState,
    epsilon: float,
    uses_selector: bool,
    rng: np.random.Generator,
) -> tuple[int, bool]:
    """Return the index of an ε-greedy candidate of `state`, and whether it is the best of its primitive.

    The primitive and the pixel are each random with probability `epsilon`. Otherwise the primitive is a
    sample of the selector or, without `uses_selector`, the one with the larger Q-value.
    """
    situation = state.situation
    if rng.random() < epsilon:
        primitive = int(rng.choice(np.flatnonzero(situation.available)))
    elif uses_selector:
        primitive = int((policy.weigh(situation)[0] + rng.gumbel(size=len(situation.best))).argmax())
    else:
        primitive = int(np.where(situation.available, situation.best, -np.inf).argmax())
    indices = np.flatnonzero(state.candidates.actions.primitive == primitive)
    if rng.random() < epsilon:
        return int(rng.choice(indices)), False
    return int(indices[state.candidates.logits[indices].argmax()]), True


def _evaluate_state(
    policy: LearnedPolicy, observation: Observation, history: EpisodeHistory
) -> EvaluatedState | None:
    """Return the policy's candidates, or None if it has no action."""
    with contextlib.suppress(NoActionError):
        return policy.evaluate_state(observation, history)
    return None
