"""The small networks that select a primitive."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

UNAVAILABLE_LOGIT = -1e4
"""The logit of an unavailable primitive. It is finite, so that 0 · log 0 evaluates to 0."""


def build_mlp(input_size: int, output_size: int, hidden_size: int = 64) -> nn.Sequential:
    """Return an MLP with two hidden ReLU layers."""
    return nn.Sequential(
        nn.Linear(input_size, hidden_size),
        nn.ReLU(),
        nn.Linear(hidden_size, hidden_size),
        nn.ReLU(),
        nn.Linear(hidden_size, output_size),
    )


class Dqac(nn.Module):
    """A softmax actor and twin critics over P primitives.

    `prior` maps (B, F) states to (B, P) logits, to which the actor's are added.
    """

    def __init__(
        self, feature_count: int, primitive_count: int = 2, prior: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        super().__init__()
        self.prior = prior
        self.actor = build_mlp(feature_count, primitive_count)
        self.critics = nn.ModuleList(build_mlp(feature_count, primitive_count) for _ in range(2))

    def compute_log_policy(self, states: Tensor, available: Tensor) -> Tensor:
        """Return the actor's (B, P) log-probabilities for (B, F) `states` and the (B, P) mask `available`."""
        logits = self.actor(states) + self.compute_log_prior(states, available)
        return logits.masked_fill(~available, UNAVAILABLE_LOGIT).log_softmax(dim=-1)

    def compute_log_prior(self, states: Tensor, available: Tensor) -> Tensor:
        """Return the prior's (B, P) log-probabilities, or zeros if there is no prior."""
        if self.prior is None:
            return torch.zeros(available.shape)
        return self.prior(states).masked_fill(~available, UNAVAILABLE_LOGIT).log_softmax(dim=-1)

    def compute_q_values(self, states: Tensor) -> Tensor:
        """Return the Q-values of both critics for (B, F) `states`, shape (2, B, P)."""
        return torch.stack([critic(states) for critic in self.critics])
