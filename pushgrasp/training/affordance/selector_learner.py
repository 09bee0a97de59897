"""The gradient updates of the selectors: discrete soft actor-critic, and GIT's classifier."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pushgrasp.core.action import GRASP
from pushgrasp.networks.dqac import Dqac
from pushgrasp.training.affordance.replay import Rows

TARGET_ENTROPY = 0.3 * math.log(2)
"""The mean entropy over the states with more than one available primitive, for an actor without a prior."""
TARGET_DIVERGENCE = 0.15
"""The mean divergence from the prior, in nats. Beyond it, critic errors cause futile actions."""
TARGET_UPDATE_RATE = 0.02


def _get_tensors(batch: Rows, *names: str) -> list[Tensor]:
    return [torch.from_numpy(batch[name]) for name in names]


class DqacLearner(nn.Module):
    """Trains `dqac` on the CPU, as its networks are too small to benefit from a GPU."""

    def __init__(self, dqac: Dqac, discount: float, learning_rate: float, weight_decay: float = 0.05) -> None:
        super().__init__()
        self.dqac, self._discount, self._learning_rate = dqac, discount, learning_rate
        self.target = copy.deepcopy(dqac).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(0.1)))
        groups: list[dict[str, Any]] = [
            {"params": dqac.parameters(), "weight_decay": weight_decay},
            {"params": [self.log_temperature], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, learning_rate, fused=True)

    def update(self, batch: Rows, learning_rate_scale: float = 1.0) -> dict[str, float]:
        """Take one step on the critics, the actor and the temperature, and return their metrics."""
        state, available, primitive, reward = _get_tensors(batch, "state", "available", "primitive", "reward")
        next_state, next_available, done = _get_tensors(batch, "next_state", "next_available", "done")
        temperature = self.log_temperature.exp().detach()

        with torch.no_grad():
            next_log_probs = self.dqac.compute_log_policy(next_state, next_available)
            next_q = self.target.compute_q_values(next_state).amin(dim=0)
            next_log_ratio = next_log_probs - self.dqac.compute_log_prior(next_state, next_available)
            next_value = (next_log_probs.exp() * (next_q - temperature * next_log_ratio)).sum(dim=1)
            td_target = reward + self._discount * ~done * next_value
        q = self.dqac.compute_q_values(state)
        critic_loss = (q[:, torch.arange(len(primitive)), primitive] - td_target).square().mean()

        log_probs = self.dqac.compute_log_policy(state, available)
        log_ratio = log_probs - self.dqac.compute_log_prior(state, available)
        actor_loss = (log_probs.exp() * (temperature * log_ratio - q.detach().amin(dim=0))).sum(dim=1).mean()

        has_choice = available.sum(dim=1) > 1
        entropy = -(log_probs.exp() * log_ratio).detach().sum(dim=1)[
            has_choice
        ].sum() / has_choice.sum().clamp(min=1)
        target_entropy = TARGET_ENTROPY if self.dqac.prior is None else -TARGET_DIVERGENCE
        temperature_loss = self.log_temperature * (entropy - target_entropy) * has_choice.any()

        for group in self.optimizer.param_groups:
            group["lr"] = self._learning_rate * learning_rate_scale
        self.optimizer.zero_grad()
        (critic_loss + actor_loss + temperature_loss).backward()
        self.optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_(
                list(self.target.critics.parameters()),
                list(self.dqac.critics.parameters()),
                TARGET_UPDATE_RATE,
            )
        metrics = {
            "critic loss": critic_loss,
            "actor loss": actor_loss,
            "entropy": entropy,
            "temperature": temperature,
        }
        return {f"dqac/{name}": float(value.detach()) for name, value in metrics.items()}


class ClassifierLearner(nn.Module):
    """Trains `classifier` to predict whether the best grasp succeeds."""

    def __init__(self, classifier: nn.Module, learning_rate: float) -> None:
        super().__init__()
        self.classifier, self._learning_rate = classifier, learning_rate
        self.optimizer = torch.optim.Adam(classifier.parameters(), learning_rate, fused=True)

    def update(self, batch: Rows, learning_rate_scale: float = 1.0) -> dict[str, float]:
        """Take one step on the grasps of `batch`, and return the loss."""
        state, primitive, reward = _get_tensors(batch, "state", "primitive", "reward")
        is_grasp = primitive == GRASP
        if not is_grasp.any():
            return {}
        logits = self.classifier(state[is_grasp])[:, 0]
        loss = functional.binary_cross_entropy_with_logits(logits, (reward[is_grasp] > 0).float())
        self.optimizer.param_groups[0]["lr"] = self._learning_rate * learning_rate_scale
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"loss/classifier": float(loss.detach())}
