"""The gradient updates of the MLPs that predict a grasp's success. They always run on the CPU."""

from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from pushgrasp.agents.affordance.model import AgentModel
from pushgrasp.agents.sampling.patches import get_mirror_permutations
from pushgrasp.training.affordance.config import ScheduleConfig
from pushgrasp.training.affordance.map_learner import AveragingLearner
from pushgrasp.training.affordance.replay import ReplayBuffer


class _LearnerConfig(NamedTuple):
    buffer_name: str
    batch_size: int
    noise_std: float
    """Added to the inputs, against memorizing a small buffer."""
    learning_rate_factor: float
    weight_decay_factor: float
    metric_name: str


_LEARNER_CONFIGS = {
    "grasp_scorer": _LearnerConfig("grasps", 256, 0.05, 1.0, 1.0, "loss/grip"),
    "grasp_refiner": _LearnerConfig("grasps", 512, 0.0, 0.5, 3.0, "loss/refiner"),
    "contact_model": _LearnerConfig("contacts", 256, 0.12, 0.5, 15.0, "loss/contacts"),
}
"""The keys are attributes of `AgentModel`. The factors apply to the values of `ScheduleConfig`."""
_RECENCY_EXPONENT = 1.3
"""The contact model's early labels are its worst."""


class GraspLearner(AveragingLearner):
    """Minimizes the cross-entropy between the logit of `network` and a grasp's label."""

    def __init__(self, name: str, network: nn.Module, schedule: ScheduleConfig) -> None:
        self._config = config = _LEARNER_CONFIGS[name]
        super().__init__(network, config.learning_rate_factor * schedule.grasp_scorer_learning_rate)
        weight_decay = config.weight_decay_factor * schedule.weight_decay
        optimizer = torch.optim.AdamW(self.network.parameters(), weight_decay=weight_decay, fused=True)
        self.optimizers = {f"{name}_optimizer": optimizer}
        input_size = next(network.parameters()).shape[1]
        orders = get_mirror_permutations() if name == "grasp_refiner" else [range(input_size)]
        self._column_orders = torch.from_numpy(np.array(orders))

    def update(
        self, buffers: dict[str, ReplayBuffer], learning_rate_scale: float, rng: np.random.Generator
    ) -> dict[str, float]:
        """Take one step on a batch from its buffer, unless that is empty, and return the loss."""
        config = self._config
        if not len(buffer := buffers[config.buffer_name]):
            return {}
        batch = buffer.sample(config.batch_size, rng, _RECENCY_EXPONENT)
        columns = self._column_orders[rng.integers(len(self._column_orders))]
        inputs = torch.from_numpy(batch["features"]).float().index_select(1, columns)
        if config.noise_std:
            inputs += torch.from_numpy(config.noise_std * rng.standard_normal(inputs.shape, np.float32))
        logits = self.network(inputs)[:, 0]
        loss = functional.binary_cross_entropy_with_logits(logits, torch.from_numpy(batch["values"]))
        self.apply_gradients(loss, learning_rate_scale)
        return {config.metric_name: float(loss.detach())}


def create_grasp_learners(model: AgentModel, schedule: ScheduleConfig) -> dict[str, GraspLearner]:
    """Return a learner for each grasp network that `model` has, by the name of its attribute."""
    networks = {name: getattr(model, name) for name in _LEARNER_CONFIGS}
    return {name: GraspLearner(name, network, schedule) for name, network in networks.items() if network}
