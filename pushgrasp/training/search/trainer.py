"""Train the search's belief: a Poisson regression of hidden objects on the observed evidence."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from pushgrasp.agents.belief import BeliefNet
from pushgrasp.core.parallel.workers import JobBatch, Workers, get_available_core_count
from pushgrasp.networks.device import create_autocast
from pushgrasp.scenes.suites import SeedStream
from pushgrasp.storage.checkpoint import REPLAY_DIRECTORY
from pushgrasp.storage.weights import WEIGHTS_FILE, Tensors
from pushgrasp.training.affordance.config import TrainingConfig
from pushgrasp.training.affordance.experience import Row
from pushgrasp.training.affordance.map_learner import AveragingLearner, create_convolution_optimizers
from pushgrasp.training.affordance.replay import ReplayBuffer, Rows, stack_rows
from pushgrasp.training.affordance.scenes import check_inputs
from pushgrasp.training.loop import Scalars, flatten_state, split_step_budget, unflatten_state
from pushgrasp.training.search.collection import LABEL_SCALE, CollectionJob, collect_rows

_MAX_SHIFT = 8
"""The largest random translation of a crop, in pixels."""


class SearchTrainer:
    """Implements `Trainer`; a step is one simulated state. The network is too small to benefit from a GPU."""

    def __init__(
        self, config: TrainingConfig, output_directory: Path, worker_count: int | None, ray: str | None
    ) -> None:
        check_inputs(config)
        torch.manual_seed(config.seed)
        self._config, self._output_directory, self._belief = config, output_directory, BeliefNet()
        self._learner = AveragingLearner(self._belief, config.schedule.learning_rate)
        self._learner.optimizers = create_convolution_optimizers(self._learner.network, config.schedule)
        replay_directory = output_directory / REPLAY_DIRECTORY / "evidence"
        self._replay = ReplayBuffer(config.schedule.replay_capacity, replay_directory)
        self._workers = Workers(worker_count or max(get_available_core_count() - 1, 1), ray)
        torch.set_num_threads(1)
        self.steps = self._round_index = 0
        self._pending_round: tuple[JobBatch[list[Row]], int] | None = None

    def train_round(self, progress: float, remaining_steps: int | None) -> Scalars:
        batch, state_count = self._pending_round or self._start_round(remaining_steps)
        rows = [row for job_rows in batch.wait_for_results() for row in job_rows]
        self._round_index += 1
        self._pending_round = self._start_round(
            None if remaining_steps is None else remaining_steps - state_count
        )
        self.steps += state_count
        self._replay.add(stack_rows(rows))
        schedule, rng = (
            self._config.schedule,
            SeedStream.TRAINING.create_rng(self._config.seed, self._round_index),
        )
        update_count = max(round(state_count * schedule.replay_ratio / schedule.batch_size), 1)
        losses = [self._update_belief(1.02 - progress, rng) for _ in range(update_count)]
        return {"loss/belief": float(np.mean(losses))}

    def validate(self) -> tuple[Scalars, dict[str, np.ndarray]]:
        """Return no metrics: `evaluate --search` measures the run's weights."""
        return {}, {}

    def get_state(self) -> tuple[Tensors, dict[str, Any]]:
        counters = {"steps": self.steps, "rounds": self._round_index, "updates": self._learner.update_count}
        return flatten_state(**self._get_components()), {**counters, "evidence": self._replay.save()}

    def restore_state(self, tensors: Tensors, values: dict[str, Any]) -> None:
        unflatten_state(tensors, **self._get_components())
        self.steps, self._round_index = values["steps"], values["rounds"]
        self._learner.update_count = values["updates"]
        self._replay.restore(values["evidence"])

    def export_weights(self, provenance: dict[str, Any]) -> None:
        self._belief.save(self._output_directory / WEIGHTS_FILE, provenance)
        self._replay.prune()

    def close(self) -> None:
        self._workers.close()

    def _get_components(self) -> dict[str, Any]:
        return {"model": self._belief, "network": self._learner.network, **self._learner.optimizers}

    def _start_round(self, remaining_steps: int | None) -> tuple[JobBatch[list[Row]], int]:
        """Submit one round of jobs, and return them with their total number of states."""
        budgets = split_step_budget(
            remaining_steps, self._workers.count, self._config.schedule.actions_per_round
        )
        jobs = [
            CollectionJob(self._config, (self._round_index, index), self.steps, state_count)
            for index, state_count in enumerate(budgets)
        ]
        return self._workers.submit_jobs(collect_rows, jobs), sum(budgets)

    def _update_belief(self, learning_rate_scale: float, rng: np.random.Generator) -> float:
        batch_size = self._config.schedule.batch_size
        evidence, density = _create_mosaic(self._replay.sample(batch_size, rng), rng)
        with create_autocast(torch.device("cpu")):
            log_density = self._learner.network(evidence)
        loss = functional.poisson_nll_loss(log_density, density / LABEL_SCALE, reduction="sum") / batch_size
        self._learner.apply_gradients(loss, learning_rate_scale)
        return loss.item()


def _create_mosaic(batch: Rows, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    """Tile the crops, and their labels, into one randomly rotated and mirrored image.

    The prediction for a stack of objects then cannot depend on what lies beside it.
    """
    shifts = rng.integers(-_MAX_SHIFT, _MAX_SHIFT + 1, (len(batch["density"]), 2))
    quarter_turns, flipped_axes = int(rng.integers(4)), (1,) * int(rng.integers(2))
    column_count = min(len(shifts), 4)

    def tile_crops(crops: np.ndarray) -> torch.Tensor:
        tiles = [
            crop[_MAX_SHIFT + y : y - _MAX_SHIFT or None, _MAX_SHIFT + x : x - _MAX_SHIFT or None]
            for crop, (y, x) in zip(crops, shifts, strict=True)
        ]
        starts = range(0, len(tiles) - column_count + 1, column_count)
        mosaic = np.vstack([np.hstack(tiles[start : start + column_count]) for start in starts])
        return torch.from_numpy(mosaic)[None].rot90(quarter_turns, (1, 2)).flip(flipped_axes).contiguous()

    return tile_crops(batch["evidence"]), tile_crops(batch["density"])
