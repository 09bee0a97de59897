"""The learner of the affordance agents. Workers collect and label a round while it updates on the last."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pushgrasp.agents import repetition
from pushgrasp.agents.affordance.model import AgentModel
from pushgrasp.core.parallel.workers import JobBatch, StatefulWorkers, get_available_core_count
from pushgrasp.evaluation.metrics import summarise
from pushgrasp.networks.device import find_device
from pushgrasp.scenes.suites import SeedStream
from pushgrasp.storage.checkpoint import REPLAY_DIRECTORY, STATE_FILE
from pushgrasp.storage.curve import CurveRow, read_curve, write_curve
from pushgrasp.storage.weights import WEIGHTS_FILE, Tensors
from pushgrasp.training.affordance.config import TrainingConfig
from pushgrasp.training.affordance.experience import Experience, create_curve_row
from pushgrasp.training.affordance.fine_tuning import load_initial_weights
from pushgrasp.training.affordance.grasp_learners import create_grasp_learners
from pushgrasp.training.affordance.map_learner import MapLearner
from pushgrasp.training.affordance.replay import ReplayBuffer, stack_rows
from pushgrasp.training.affordance.rewards import create_reward
from pushgrasp.training.affordance.scenes import check_inputs
from pushgrasp.training.affordance.selector_learner import ClassifierLearner, DqacLearner
from pushgrasp.training.affordance.worker import RolloutWorker, WorkerJob
from pushgrasp.training.loop import Scalars, flatten_state, split_step_budget, unflatten_state

SELECTOR_BATCH_SIZE = 256
MAX_HEAD_UPDATES_PER_ROUND = 250
"""These updates run on one core, so more of them would make many workers wait."""
REPLAY_CAPACITIES = {"grasps": 1_200_000, "contacts": 200_000, "transitions": 20_000, "repetitions": 8000}
"""The selector's buffer is small, as the maps from which its states derive keep changing."""
ACTIONS_PER_REPETITION_FIT = 1000
RECENCY_EXPONENT = 1.5
STATE_NOISE_STD = 0.08
MAX_CPU_INPUT_SIZE = 128
"""Up to this input size, workers run the network on their CPU, and leave the GPU to the learner."""
MAX_UPDATE_FACTOR = 1.6
"""While it waits for the workers, the learner makes up to this multiple of the scheduled updates."""

Metrics = list[Mapping[str, float | list[float]]]


class AffordanceTrainer:
    """Implements `Trainer`. A step is one simulated action.

    If `is_deterministic`, the number of updates is fixed, so that a seed reproduces the weights. Otherwise
    the learner adapts it to the time that the workers take.
    """

    def __init__(
        self,
        config: TrainingConfig,
        output_directory: Path,
        worker_count: int | None,
        device: str,
        is_deterministic: bool,
        ray: str | None = None,
    ) -> None:
        self._config, self._output_directory, self._is_deterministic = (
            config,
            output_directory,
            is_deterministic,
        )
        torch_device, schedule = find_device(device), config.schedule
        check_inputs(config)
        torch.manual_seed(config.seed)
        self.model = AgentModel(config.agent)
        if config.init and not (output_directory / STATE_FILE).exists():
            load_initial_weights(self.model, Path(config.init))

        core_count, is_cpu = get_available_core_count(), torch_device.type == "cpu"
        worker_count = worker_count or max(core_count // 2 if is_cpu else core_count - 1, 1)
        is_large_input = config.agent.crop.size * config.agent.network.upsampling_factor > MAX_CPU_INPUT_SIZE
        worker_device = torch_device.type if is_large_input else "cpu"
        self._workers = StatefulWorkers(partial(RolloutWorker, config, worker_device), worker_count, ray)
        torch.set_num_threads(max(core_count - worker_count * (ray is None), 1) if is_cpu else 1)

        model = self.model
        self._map_learner = MapLearner(model, schedule, torch_device)
        self._grasp_learners = create_grasp_learners(model, schedule)
        self._selector_learner: DqacLearner | ClassifierLearner | None = None
        if model.dqac is not None:
            discount = create_reward(config.agent.reward_type, config.rewards).discount
            self._selector_learner = DqacLearner(
                model.dqac, discount, schedule.selector_learning_rate, schedule.selector_weight_decay
            )
        elif model.classifier is not None:
            self._selector_learner = ClassifierLearner(model.classifier, schedule.selector_learning_rate)
        capacities = dict.fromkeys(("simulated", "surrogate"), schedule.replay_capacity) | REPLAY_CAPACITIES
        self._buffers = {
            name: ReplayBuffer(capacity, output_directory / REPLAY_DIRECTORY / name)
            for name, capacity in capacities.items()
        }
        self.steps = self._round_count = 0
        self._curve: list[CurveRow] = []
        self._pending_round: JobBatch[Experience] | None = None

    def train_round(self, progress: float, remaining_steps: int | None) -> Scalars:
        # Collect and label. The workers start on the next round immediately.
        experiences = (self._pending_round or self._start_round(progress, remaining_steps)).wait_for_results()
        action_count = sum(experience.action_count for experience in experiences)
        self._round_count, self.steps = self._round_count + 1, self.steps + action_count
        self._curve.append(create_curve_row(self.steps, experiences))
        for name, buffer in self._buffers.items():
            buffer.add(stack_rows([row for experience in experiences for row in getattr(experience, name)]))
        remaining_steps = remaining_steps and remaining_steps - action_count
        self._pending_round = None if remaining_steps == 0 else self._start_round(progress, remaining_steps)

        # Update, at a learning rate that falls linearly after the warm-up.
        rng, warmup_actions = (
            SeedStream.TRAINING.create_rng(self._config.seed, self._round_count),
            self._config.schedule.warmup_actions,
        )
        scale = min(self.steps / max(warmup_actions, 1), 1.0) * (1.02 - progress)
        update_metrics = self._update_heads(action_count, scale, rng) + self._update_maps(
            action_count, scale, rng
        )
        if len(self._buffers["repetitions"]) and self.steps % ACTIONS_PER_REPETITION_FIT < action_count:
            parameters = self.model.repetition_parameters.numpy()
            parameters[:], retry_penalty = repetition.fit_parameters(
                parameters, **self._buffers["repetitions"].get_all_rows()
            )
            self.model.retry_penalty.fill_(retry_penalty)

        metrics: dict[str, list[float]] = defaultdict(
            list, {"time/updates": [self._map_learner.update_count]}
        )
        for source in update_metrics + Metrics(experience.metrics for experience in experiences):
            for name, values in source.items():
                metrics[name].extend(np.atleast_1d(values))
        return {name: float(np.mean(values)) for name, values in metrics.items()}

    def validate(self) -> tuple[Scalars, dict[str, np.ndarray]]:
        worker_count, episode_count = self._workers.count, self._config.schedule.validation_episodes
        weights = self._copy_weights()
        jobs = [
            WorkerJob(weights, tuple(range(index, episode_count, worker_count)))
            for index in range(worker_count)
        ]
        results = self._workers.submit_jobs(RolloutWorker.validate, jobs[:episode_count]).wait_for_results()
        summary = summarise([record for records, _ in results for record in records])
        names, (_, image) = ("success_rate", "mean_actions", "grasp_success_rate"), results[0]
        return {f"validation/{name}": summary[name] for name in names}, {} if image is None else {
            "maps": image
        }

    def get_state(self) -> tuple[Tensors, dict[str, Any]]:
        counters = {
            "steps": self.steps,
            "rounds": self._round_count,
            "updates": self._map_learner.update_count,
        }
        counters |= {
            f"{name}_updates": learner.update_count for name, learner in self._grasp_learners.items()
        }
        chunks = {name: buffer.save() for name, buffer in self._buffers.items()}
        # The curve is written before the state, so after a kill it can have surplus rows but no gap.
        write_curve(self._output_directory, self._curve)
        return flatten_state(**self._get_stateful_parts()), counters | chunks

    def restore_state(self, tensors: Tensors, values: dict[str, Any]) -> None:
        unflatten_state(tensors, **self._get_stateful_parts())
        self.steps, self._round_count = values["steps"], values["rounds"]
        self._curve = [row for row in read_curve(self._output_directory) if row.steps <= self.steps]
        self._map_learner.update_count = values["updates"]
        for name, learner in self._grasp_learners.items():
            learner.update_count = values[f"{name}_updates"]
        for name, buffer in self._buffers.items():
            buffer.restore(values.get(name, []))

    def export_weights(self, provenance: dict[str, Any]) -> None:
        self.model.save(
            self._output_directory / WEIGHTS_FILE, {**provenance, "cell": asdict(self._config.cell)}
        )
        for buffer in self._buffers.values():
            buffer.prune()

    def close(self) -> None:
        self._workers.close()

    def _start_round(self, progress: float, remaining_steps: int | None) -> JobBatch[Experience]:
        budgets = split_step_budget(
            remaining_steps, self._workers.count, self._config.schedule.actions_per_round
        )
        weights = self._copy_weights()
        jobs = [
            WorkerJob(weights, (self._round_count, index), action_count, progress, self.steps)
            for index, action_count in enumerate(budgets)
        ]
        return self._workers.submit_jobs(RolloutWorker.collect, jobs)

    def _update_heads(
        self, action_count: int, learning_rate_scale: float, rng: np.random.Generator
    ) -> Metrics:
        """Update the selector and the grasp networks."""
        schedule, metrics = self._config.schedule, Metrics()
        transitions = self._buffers["transitions"]
        for _ in range(
            min(math.ceil(action_count * schedule.head_updates_per_action), MAX_HEAD_UPDATES_PER_ROUND)
        ):
            if self._selector_learner is not None and len(transitions):
                batch = transitions.sample(SELECTOR_BATCH_SIZE, rng)
                # Each transition is replayed hundreds of times, and the critics would otherwise memorize it.
                batch["state"] += STATE_NOISE_STD * rng.standard_normal(batch["state"].shape, np.float32)
                metrics.append(self._selector_learner.update(batch, learning_rate_scale))
            for learner in self._grasp_learners.values() if schedule.grasp_scorer_learning_rate else ():
                metrics.append(learner.update(self._buffers, learning_rate_scale, rng))
        return metrics

    def _update_maps(
        self, action_count: int, learning_rate_scale: float, rng: np.random.Generator
    ) -> Metrics:
        """Update RGSA-Net on batches that mix simulated and surrogate crops."""
        schedule, metrics = self._config.schedule, Metrics()
        simulated, surrogate = self._buffers["simulated"], self._buffers["surrogate"]
        if not (schedule.learning_rate and len(simulated)):
            return []
        surrogate_count = (
            round(schedule.batch_size * schedule.surrogate_batch_fraction) if len(surrogate) else 0
        )
        simulated_count = schedule.batch_size - surrogate_count
        scheduled_count = max(round(action_count * schedule.replay_ratio / simulated_count), 1)
        for index in range(
            scheduled_count if self._is_deterministic else round(MAX_UPDATE_FACTOR * scheduled_count)
        ):
            are_workers_idle = self._pending_round is None or self._pending_round.done()
            if not self._is_deterministic and index >= scheduled_count / 2 and are_workers_idle:
                break
            batch = simulated.sample(simulated_count, rng, RECENCY_EXPONENT)
            for name, values in surrogate.sample(surrogate_count, rng).items():
                batch[name] = np.concatenate([batch[name], values])
            metrics.append(self._map_learner.update(batch, learning_rate_scale, rng))
        return metrics

    def _get_stateful_parts(self) -> dict[str, Any]:
        parts = {"model": self.model, "network": self._map_learner.network, **self._map_learner.optimizers}
        if self._selector_learner is not None:
            parts |= {
                "selector": self._selector_learner,
                "selector_optimizer": self._selector_learner.optimizer,
            }
        for name, learner in self._grasp_learners.items():
            parts |= {name: learner.network, **learner.optimizers}
        return parts

    def _copy_weights(self) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.model.state_dict().items()}
