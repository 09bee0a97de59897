"""The learner of the paper preset. One process alternates between acting and updating, as published."""

import math
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pushgrasp.agents.affordance.agent import LearnedPolicy
from pushgrasp.agents.affordance.model import AgentModel
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.evaluation.metrics import summarise
from pushgrasp.networks.device import find_device
from pushgrasp.scenes.suites import SeedStream
from pushgrasp.storage.checkpoint import REPLAY_DIRECTORY, STATE_FILE
from pushgrasp.storage.curve import CurveRow, read_curve, write_curve
from pushgrasp.storage.weights import WEIGHTS_FILE, Tensors
from pushgrasp.training.affordance.config import TrainingConfig
from pushgrasp.training.affordance.experience import Experience, create_curve_row
from pushgrasp.training.affordance.fine_tuning import load_initial_weights
from pushgrasp.training.affordance.map_learner import MapLearner
from pushgrasp.training.affordance.paper_rollout import PaperCollector
from pushgrasp.training.affordance.replay import ReplayBuffer, stack_rows
from pushgrasp.training.affordance.rewards import create_reward
from pushgrasp.training.affordance.scenes import check_inputs
from pushgrasp.training.affordance.selector_learner import ClassifierLearner, DqacLearner
from pushgrasp.training.affordance.worker import RolloutWorker, WorkerJob
from pushgrasp.training.loop import Scalars, flatten_state, unflatten_state

SELECTOR_BATCH_SIZE = 256
MAX_FIRST_STAGE_FRACTION = 0.4
"""The selector starts after this fraction of the budget at the latest, so that a short run trains it too."""
_NEGLIGIBLE_LOG_PENALTY = -20.0


class PaperTrainer:
    """Implements `Trainer`. A step is one simulated action."""

    def __init__(self, config: TrainingConfig, output_directory: Path, device: str) -> None:
        assert config.paper is not None
        self._config, self._selector_start = config, config.paper.selector_start
        self._output_directory, self._device = output_directory, find_device(device)
        check_inputs(config)
        torch.manual_seed(config.seed)
        self.model = model = AgentModel(config.agent)
        if config.init and not (output_directory / STATE_FILE).exists():
            load_initial_weights(model, Path(config.init))
        # The published system has no penalty for repeating an action.
        model.repetition_parameters[:, 0] = _NEGLIGIBLE_LOG_PENALTY

        schedule, reward = config.schedule, create_reward(config.agent.reward_type, config.rewards)
        self._collector = PaperCollector(config, reward)
        self._map_learner = MapLearner(model, schedule, self._device)
        self._selector_learner: DqacLearner | ClassifierLearner | None = None
        if model.dqac is not None:
            self._selector_learner = DqacLearner(model.dqac, reward.discount, schedule.selector_learning_rate)
        elif model.classifier is not None:
            self._selector_learner = ClassifierLearner(model.classifier, schedule.selector_learning_rate)
        self._buffers = {
            name: ReplayBuffer(schedule.replay_capacity, output_directory / REPLAY_DIRECTORY / name)
            for name in ("simulated", "transitions")
        }
        self._validator = RolloutWorker(config, self._device.type)
        self._curve: list[CurveRow] = []
        self.steps = 0

    def train_round(self, progress: float, remaining_steps: int | None) -> Scalars:
        config, rng = self._config, SeedStream.TRAINING.create_rng(self._config.seed, self.steps)
        action_count = min(config.schedule.actions_per_round, remaining_steps or math.inf)
        steps = range(self.steps, self.steps + int(action_count))
        uses_selector = (
            self.steps >= self._selector_start
            or progress >= MAX_FIRST_STAGE_FRACTION
            or len(self._buffers["transitions"]) > 0
        )
        space = ActionSpace(config.cell.gripper, cell=config.cell)
        policy = LearnedPolicy(self.model, space, self._device, search="tallest")
        experience = self._collector.collect(policy, steps, uses_selector, rng)
        self.steps = steps.stop
        self._curve.append(create_curve_row(self.steps, [experience]))
        for name, buffer in self._buffers.items():
            buffer.add(stack_rows(getattr(experience, name)))

        metrics: dict[str, list[float]] = defaultdict(list, experience.metrics)
        for update_metrics in self._update_networks(experience, 1.02 - progress, rng):
            for name, value in update_metrics.items():
                metrics[name].append(value)
        return {name: float(np.mean(values)) for name, values in metrics.items()}

    def validate(self) -> tuple[Scalars, dict[str, np.ndarray]]:
        weights = {name: tensor.cpu().numpy() for name, tensor in self.model.state_dict().items()}
        job = WorkerJob(weights, tuple(range(self._config.schedule.validation_episodes)))
        records, image = self._validator.validate(job)
        summary, names = summarise(records), ("success_rate", "mean_actions", "grasp_success_rate")
        images = {} if image is None else {"maps": image}
        return {f"validation/{name}": summary[name] for name in names}, images

    def get_state(self) -> tuple[Tensors, dict[str, Any]]:
        chunks = {name: buffer.save() for name, buffer in self._buffers.items()}
        write_curve(self._output_directory, self._curve)
        counters = {"steps": self.steps, "updates": self._map_learner.update_count}
        return flatten_state(**self._get_stateful_parts()), counters | chunks

    def restore_state(self, tensors: Tensors, values: dict[str, Any]) -> None:
        unflatten_state(tensors, **self._get_stateful_parts())
        self.steps, self._map_learner.update_count = values["steps"], values["updates"]
        self._curve = [row for row in read_curve(self._output_directory) if row.steps <= self.steps]
        for name, buffer in self._buffers.items():
            buffer.restore(values[name])

    def export_weights(self, provenance: dict[str, Any]) -> None:
        description = {**provenance, "cell": asdict(self._config.cell)}
        self.model.save(self._output_directory / WEIGHTS_FILE, description)
        for buffer in self._buffers.values():
            buffer.prune()

    def close(self) -> None:
        """There are no workers to terminate."""

    def _update_networks(
        self, experience: Experience, learning_rate_scale: float, rng: np.random.Generator
    ) -> list[dict[str, float]]:
        """Update the maps on the new crops together with replayed ones, and then the selector."""
        schedule, metrics = self._config.schedule, []
        crops, transitions = self._buffers["simulated"], self._buffers["transitions"]
        update_count = max(round(experience.action_count * schedule.replay_ratio / schedule.batch_size), 1)
        for index in range(update_count if schedule.learning_rate else 0):
            new_rows = experience.simulated[index::update_count][: schedule.batch_size - 1]
            batch = crops.sample(schedule.batch_size - len(new_rows), rng)
            for name, values in stack_rows(new_rows).items():
                batch[name] = np.concatenate([batch[name], values])
            metrics.append(self._map_learner.update(batch, learning_rate_scale, rng))
        if self._selector_learner is not None and len(transitions):
            for _ in range(math.ceil(experience.action_count * schedule.head_updates_per_action)):
                batch = transitions.sample(SELECTOR_BATCH_SIZE, rng)
                metrics.append(self._selector_learner.update(batch, learning_rate_scale))
        return metrics

    def _get_stateful_parts(self) -> dict[str, Any]:
        parts = {"model": self.model, "network": self._map_learner.network, **self._map_learner.optimizers}
        if (learner := self._selector_learner) is not None:
            parts |= {"selector": learner, "selector_optimizer": learner.optimizer}
        return parts
