"""The settings of the published training procedure, which the `[paper]` table of a config file changes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PaperConfig:
    """The two stages and the exploration schedule."""

    selector_start: int = 1000
    """The number of actions for which the larger Q-value selects the primitive, before the selector does."""
    initial_epsilon: float = 0.5
    """The part of the exploration probability that decays."""
    epsilon_decay: float = 0.998
    """The factor on that part after each action."""
    min_epsilon: float = 0.05
    """The part that remains."""

    def compute_epsilon(self, steps: int) -> float:
        """Return the exploration probability after `steps` actions."""
        return self.initial_epsilon * self.epsilon_decay**steps + self.min_epsilon
