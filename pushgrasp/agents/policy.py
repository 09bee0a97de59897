"""The interface of every agent, and the record of one decision."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from pushgrasp.core.action import Action, ActionBatch
from pushgrasp.core.errors import InputError
from pushgrasp.core.observation import Observation


@dataclass(frozen=True, eq=False)
class Affordances:
    """The maps of the vertical actions, indexed [primitive, rotation, row, column].

    Rotation k acts at yaw k · 22.5°, which is the direction of ascending columns in its crop. There are
    P = 2 primitives, push and grasp, or P = 3 with removals.
    """

    centre: np.ndarray
    """(2,) the world (x, y) center of the crops."""
    cell: float
    """The side of a pixel, in meters."""
    values: np.ndarray
    """(P, 16, S, S) float32."""
    feasible: np.ndarray
    """(P, 16, S, S) bool: the pixels with a candidate."""
    allowed: np.ndarray
    """(P, 16, S, S) bool: the feasible pixels that the shield, if any, permits."""
    best: tuple[int, int, int, int] | None = None
    """The index of the selected action; None if that is tilted, or a wait."""


@dataclass(frozen=True, eq=False)
class Choice:
    """The outputs of DQAC for the P primitives."""

    probabilities: np.ndarray
    """(P,) the actor's distribution."""
    critics: np.ndarray
    """(2, P) action values, indexed [critic, primitive]."""


@dataclass(frozen=True, eq=False)
class Decision:
    """An action, with the intermediate results that the agent exposes."""

    action: Action
    maps: Affordances | None = None
    choice: Choice | None = None
    samples: ActionBatch | None = None
    """The actions that a diffusion agent sampled before it selected `action`."""
    belief: np.ndarray | None = None
    """(H, W) the search's relative likelihood of the target's position, while the target is hidden."""
    value: float | None = None
    """The agent's score of `action` in [0, 1], as in `RankedAction`; None if it has none, or waits."""


@dataclass(frozen=True)
class RankedAction:
    """One result of `Policy.rank_actions`."""

    action: Action
    value: float
    """The agent's score in [0, 1]. It is 1 if the agent has no scores, and 0 for a wait."""


def validate_action_count(count: int, name: str = "count") -> None:
    """Raise `InputError` unless `count`, which the message calls `name`, is a positive integer."""
    if not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"{name} must be a positive integer, got {count!r}")


class Policy(ABC):
    """Call `reset` at the start of an episode, then `act` or `decide` on each observation.

    Both assume that the action will be executed. A program that may not execute it calls `propose` or
    `rank_actions`, and reports what it did execute with `record_action`.
    """

    @abstractmethod
    def reset(self, seed: int = 0) -> None:
        """Clear the episode history, and seed the policy's random generators with `seed`."""

    @abstractmethod
    def decide(self, view: Observation) -> Decision:
        """Like `act`, but also return the intermediate results."""

    def act(self, view: Observation) -> Action:
        """Return the next action for the observation `view`. Raise `NoActionError` if there is none."""
        return self.decide(view).action

    def propose(self, observation: Observation) -> Decision:
        """Return what `decide` would, without changing the episode history.

        The default calls `decide`, so a policy that has a history overrides this and `record_action`.
        """
        return self.decide(observation)

    def rank_actions(self, observation: Observation, count: int = 5) -> list[RankedAction]:
        """Return up to `count` distinct actions, best first, without changing the episode history.

        The first is the action of `propose`, and the default returns only that one. Raise `NoActionError`
        if there is none.
        """
        validate_action_count(count)
        action = self.propose(observation).action
        return [RankedAction(action, float(action.primitive != "wait"))]

    def record_action(self, observation: Observation, action: Action) -> None:  # noqa: B027
        """Add `action`, which was executed after `observation`, to the episode history."""
