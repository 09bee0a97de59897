"""A training worker. It keeps its networks, its pile and its episode from one round to the next."""

import contextlib
import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from pushgrasp.agents.affordance.agent import LearnedPolicy
from pushgrasp.agents.affordance.model import AgentModel
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.core.errors import InputError
from pushgrasp.envs.sensing import SensorConfig
from pushgrasp.envs.settling import apply_poses, find_eligible_targets, settle_pile
from pushgrasp.envs.task import NoTargetError, Task
from pushgrasp.evaluation.rollout import run_episode
from pushgrasp.scenes.everyday import generate_objects
from pushgrasp.scenes.placement import SceneTooLargeError
from pushgrasp.scenes.scene import Scene, TargetRule
from pushgrasp.scenes.suites import Limits, SeedStream
from pushgrasp.sim.grasp_contacts import GraspContacts
from pushgrasp.sim.simulator import open_simulator
from pushgrasp.training.affordance.config import TrainingConfig
from pushgrasp.training.affordance.contact_labels import ContactLabeler
from pushgrasp.training.affordance.experience import Experience
from pushgrasp.training.affordance.exploration import (
    EpsilonGreedyExplorer,
    Explorer,
    MultiTrialExplorer,
    subsample_tilts,
)
from pushgrasp.training.affordance.labeling import Labeler
from pushgrasp.training.affordance.rewards import create_reward
from pushgrasp.training.affordance.rollout import TrainingEpisode
from pushgrasp.training.affordance.scenes import load_user_objects, sample_task
from pushgrasp.training.affordance.surrogate import SurrogateCollector
from pushgrasp.training.curriculum import create_validation_case
from pushgrasp.viz.maps import draw_maps

EPISODES_PER_OBJECT = 0.2
"""A pile is reused for this many episodes for each of its objects, as pouring it costs many actions."""
MAX_SETUP_ATTEMPTS = 500
_UNLIMITED = Limits(10**6)


@dataclass(frozen=True, eq=False)
class WorkerJob:
    """One request to a worker."""

    weights: dict[str, np.ndarray]
    seed_keys: tuple[int, ...]
    """The round and the worker's index, or the seed of each validation episode."""
    action_count: int = 0
    progress: float = 0.0
    """The fraction of the run that is complete."""
    steps: int = 0


class RolloutWorker:
    """Collects and labels experience with the weights of each job, on `device`."""

    def __init__(self, config: TrainingConfig, device: str = "cpu") -> None:
        self._config, self._device = config, torch.device(device)
        self._reward = create_reward(config.agent.reward_type, config.rewards)
        self._model = AgentModel(config.agent)
        self._episode: TrainingEpisode | None = None
        self._space = ActionSpace(config.cell.gripper, cell=config.cell, max_tilt=config.cell.max_tilt)
        self._task_space = config.agent.configure_space(self._space)
        self._pile: Scene | None = None
        """The settled scene of the last episode."""
        self._remaining_pile_episodes = 0
        self._surrogate_deficit = 0.0
        self._validation_task: Task | None = None

    def collect(self, job: WorkerJob) -> Experience:
        """Simulate exactly `job.action_count` actions, and return their labels and those of the surrogate."""
        config, experience = self._config, Experience()
        rng, policy = SeedStream.TRAINING.create_rng(config.seed, *job.seed_keys), self._load_policy(job)
        explorer, labeler = (
            self._create_explorer(job.progress),
            Labeler(config, self._reward, experience, rng),
        )
        while experience.action_count < job.action_count:
            if self._episode is None or self._episode.state is None:
                self._episode = self._start_episode(policy, rng, job.steps)
            state = self._episode.state
            assert state is not None
            contact_labeler = self._create_contact_labeler(self._episode.task, rng)
            results = self._episode.step(
                self._bind_to_task(policy), explorer, job.action_count - experience.action_count
            )
            labeler.add_results(state, results, contact_labeler)
            if self._episode.state is None:
                is_success = results[-1].outcome.lifted_target
                unused_actions = self._episode.remaining_state_count if is_success else 0
                experience.add_episode(is_success, config.schedule.episode_length - unused_actions)

        surrogate = SurrogateCollector(config, policy, experience, rng)
        self._surrogate_deficit += config.schedule.surrogate_samples_per_action * job.action_count
        for _ in range(MAX_SETUP_ATTEMPTS + int(self._surrogate_deficit)):
            if len(experience.surrogate) >= self._surrogate_deficit:
                break
            with contextlib.suppress(SceneTooLargeError):
                surrogate.collect_episode()
        self._surrogate_deficit = min(self._surrogate_deficit - len(experience.surrogate), 0.0)
        return experience

    def validate(self, job: WorkerJob) -> tuple[list[dict[str, Any]], np.ndarray | None]:
        """Return the records of the validation episodes, and an image of the first decision's maps."""
        config, policy = self._config, self._load_policy(job, foresight=True)
        if self._validation_task is None:
            self._validation_task = Task(
                open_simulator(config.backends[0], config.cell), SensorConfig("truth")
            )
        objects = load_user_objects(config.objects, config.object_unit) or generate_objects(
            SeedStream.VALIDATION.create_rng(0), 60
        )
        records, image = [], None
        for seed in job.seed_keys:
            case = create_validation_case(seed, config.cell, config.scenes, objects)
            episode = run_episode(self._validation_task, policy, case, seed, SeedStream.VALIDATION)
            records.append(episode.to_json())
            if (
                image is None
                and episode.step_records
                and (observation := episode.step_records[0].observation)
            ):
                image = draw_maps(observation, episode.step_records[0].decision, config.cell.gripper)
        return records, image

    def _load_policy(self, job: WorkerJob, foresight: bool = False) -> LearnedPolicy:
        self._model.load_state_dict({name: torch.tensor(values) for name, values in job.weights.items()})
        return LearnedPolicy(self._model, self._space, self._device, search="tallest", foresight=foresight)

    def _bind_to_task(self, policy: LearnedPolicy) -> LearnedPolicy:
        """Return `policy` with the sampler of the current task's cell."""
        bound = copy.copy(policy)
        bound.space = self._task_space
        return bound

    def _create_contact_labeler(self, task: Task, rng: np.random.Generator) -> ContactLabeler | None:
        if self._model.contact_model is None:
            return None
        scene, config = task.robot.scene, self._config
        surface_error = config.exploration.surface_error if scene.bodies[0].name else 0.0
        contacts = GraspContacts(scene, task.robot.poses, task.target)
        return ContactLabeler(config, self._model.contact_model, contacts, surface_error, rng)

    def _create_explorer(self, progress: float) -> Explorer:
        if (epsilon := self._config.schedule.epsilon) is None:
            return MultiTrialExplorer(self._config.exploration, self._reward)
        return EpsilonGreedyExplorer(float(np.interp(progress, (0, 1), epsilon)))

    def _start_episode(self, policy: LearnedPolicy, rng: np.random.Generator, steps: int) -> TrainingEpisode:
        """Return an episode with an action: in the last pile if it has episodes left, or in a new scene."""
        task = self._episode.task if self._episode else None
        for _ in range(MAX_SETUP_ATTEMPTS):
            # A scene that does not fit its cell, or whose target rolls away, is skipped.
            with contextlib.suppress(SceneTooLargeError, NoTargetError):
                if task is not None and self._remaining_pile_episodes > 0:
                    scene = self._select_next_target(task, rng)
                else:
                    task, scene = sample_task(self._config, rng, steps)
                    scene = self._prepare_scene(task, scene, rng)
                episode = TrainingEpisode(
                    self._config, self._reward, task, rng, self._config.schedule.episode_length
                )
                episode.start(self._bind_to_task(policy), task.reset(scene, _UNLIMITED, rng))
                if episode.state is not None:
                    return episode
        raise InputError(
            f"no training scene in {MAX_SETUP_ATTEMPTS} attempts had a target and a feasible action"
        )

    def _prepare_scene(self, task: Task, scene: Scene, rng: np.random.Generator) -> Scene:
        """Set the sampler for a new `task`, and return `scene` with a target. A pile is settled and kept."""
        cell = task.cell
        # Half of the bare tables are presented without a cell, as `predict` may present them.
        has_cell = cell.fixtures or cell.discard or rng.random() < 0.5
        space = ActionSpace(cell.gripper, cell=cell if has_cell else None, max_tilt=cell.max_tilt)
        self._task_space = subsample_tilts(self._config.agent.configure_space(space), rng)
        if not isinstance(scene.target, str):
            return scene
        self._pile = settle_pile(task.robot, scene, cell).scene
        self._remaining_pile_episodes = max(round(EPISODES_PER_OBJECT * len(scene.bodies)), 2)
        return self._select_next_target(task, rng, is_new_pile=True)

    def _select_next_target(self, task: Task, rng: np.random.Generator, is_new_pile: bool = False) -> Scene:
        """Return the pile with a random target: as it was poured, or as the last episode left it."""
        assert self._pile is not None
        self._remaining_pile_episodes -= 1
        scene = self._pile
        if not is_new_pile and rng.random() < 0.5 and len(task.robot.poses):
            scene = apply_poses(replace(task.robot.scene, target=None), task.robot.poses)
        rules: tuple[TargetRule, ...] = (
            ("buried", "visible") if self._pile.target == "buried" else ("visible",)
        )
        for rule in rules:
            if scene.bodies and len(targets := find_eligible_targets(scene, task.cell, rule)):
                return replace(scene, target=int(rng.choice(targets)))
        raise NoTargetError("the pile has no visible object")
