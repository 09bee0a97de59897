"""Reward functions: each converts an action's outcome to a map label and a reward for the selector."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.agents.affordance.config import RETURN_DISCOUNT, RewardType
from pushgrasp.core.action import GRASP, PUSH, REMOVE
from pushgrasp.core.errors import InputError
from pushgrasp.core.importing import import_callable

_CONTACT_CREEP = 0.004
"""The slip, in meters, that even an ideal grasp shows in an engine with soft contacts."""


@dataclass(frozen=True)
class ActionOutcome:
    """What one simulated action did. Values are fractions of the maps' `max_value`."""

    primitive: int
    lifted_target: bool
    changed_scene: bool
    """Whether the heightmap changed, and no fixture or guard stopped the action."""
    lost_target: bool
    """Whether the episode ended in failure."""
    next_best_values: np.ndarray
    """(P,) the best value of each primitive in the next state; zeros at the end of an episode."""
    next_state_value: float = 0.0
    """The critics' estimate of the return from the next state."""
    slip: float = 0.0
    """The target's displacement within the fingers, in meters."""
    toppled: bool = False
    jammed: bool = False
    removed_object: bool = False


@dataclass(frozen=True)
class RewardConfig:
    """The weights of the default rewards, relative to 1 for the target. The paper's rewards ignore them."""

    discount: float = RETURN_DISCOUNT
    """The discount factor of the selector's returns."""
    failed_grasp: float = 0.5
    """The selector's penalty for a failed grasp. With "return", its penalties scale with the next value."""
    slip_penalty: float = 0.2
    """The fraction of its label that a grasp loses at `max_slip`, which favors secure grasps."""
    max_slip: float = 0.03
    """Meters."""
    shallow_penalty: float = 0.6
    """The fraction that a grasp loses at zero depth, as only simulated pads hold by their edges."""
    secure_depth: float = 0.016
    """The depth, in meters, from which `shallow_penalty` is 0."""
    jam_penalty: float = 0.5
    """The fraction that a push loses for a protective stop. The selector's penalty is half of this."""
    topple_penalty: float = 0.4
    """The fraction that an action loses for toppling a tall object. The selector loses half of this."""
    removal_bonus: float = 0.12
    """For "return": the reward of a removal, times the value that the next state lacks. It starts the
    digging, without which the critics would never see a deep pile solved."""
    second_step_discount: float = 0.5
    """The discount on the next push or removal, where an action exposes no grasp."""
    custom_reward: str | None = None
    """The module:Name of `train --reward`, which replaces the built-in reward."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if name == "custom_reward":
                continue
            upper = 10 if name == "failed_grasp" else 1
            is_divisor = name in ("max_slip", "secure_depth")
            if not 0 <= value <= upper or (is_divisor and not value):
                raise InputError(
                    f"rewards.{name} must be in {'(' if is_divisor else '['}0, {upper}], got {value}"
                )

    def compute_depth_factor(self, depth: ArrayLike, floor_clearance: ArrayLike) -> np.ndarray:
        """Return the factor on the label of a grasp of `depth` that could be `floor_clearance` deeper."""
        shortfall = np.minimum(np.subtract(self.secure_depth, depth), floor_clearance) / self.secure_depth
        return 1 - self.shallow_penalty * shortfall.clip(0, 1)


class Reward(ABC):
    """Labels outcomes for the maps and for the selector."""

    discount: float
    """The selector's discount factor."""
    decisive_grasp_value: float = np.inf
    """If the next state's best grasp has this value, its pushes and removals need not be evaluated."""
    bootstraps_grasps = False
    """Whether the label of a failed grasp depends on the next state."""

    @abstractmethod
    def compute_map_label(self, outcome: ActionOutcome) -> float:
        """Return the label of the executed pixel, in [0, 1]."""

    @abstractmethod
    def compute_selector_reward(self, outcome: ActionOutcome) -> float:
        """Return the selector's immediate reward."""

    def estimate_grasp_probability(self, value: float) -> float:
        """Return the success probability of a grasp whose map value is `value`."""
        return value


class GraspabilityReward(Reward):
    """A grasp is labeled with its success, and a push or removal with the best grasp that follows it."""

    decisive_grasp_value = 0.45

    def __init__(self, config: RewardConfig) -> None:
        self.config, self.discount = config, config.discount

    def compute_map_label(self, outcome: ActionOutcome) -> float:
        config = self.config
        if outcome.primitive == GRASP:
            slip = float(np.clip((outcome.slip - _CONTACT_CREEP) / config.max_slip, 0, 1))
            return outcome.lifted_target * (1 - config.slip_penalty * slip)
        factor = (1 - config.topple_penalty * outcome.toppled) * (1 - config.jam_penalty * outcome.jammed)
        return self._get_next_value(outcome) * outcome.changed_scene * factor

    def compute_selector_reward(self, outcome: ActionOutcome) -> float:
        if outcome.lifted_target:
            return 1.0
        return -max(self._get_penalty(outcome), float(outcome.lost_target))

    def _get_penalty(self, outcome: ActionOutcome) -> float:
        return max(
            self.config.failed_grasp * (outcome.primitive == GRASP),
            self.config.topple_penalty / 2 * outcome.toppled,
            self.config.jam_penalty / 2 * outcome.jammed,
        )

    def _get_next_value(self, outcome: ActionOutcome) -> float:
        best = outcome.next_best_values
        return float(max(best[GRASP], self.config.second_step_discount * best.max()))


class ReturnReward(GraspabilityReward):
    """A removal is labeled with the critics' value of the next state, which spans many actions.

    A push keeps the label of `GraspabilityReward`. Most pushes in a pile leave its value unchanged, so with
    the critics' value, the noise among thousands of them would outbid the removals.
    """

    decisive_grasp_value = 0.8

    def compute_map_label(self, outcome: ActionOutcome) -> float:
        if outcome.primitive != REMOVE:
            return super().compute_map_label(outcome)
        value = _clip_next_value(outcome) + self._get_removal_bonus(outcome) / max(self.discount, 0.1)
        return min(value, 1.0) * outcome.changed_scene * (1 - self.config.topple_penalty * outcome.toppled)

    def compute_selector_reward(self, outcome: ActionOutcome) -> float:
        if outcome.lifted_target:
            return 1.0
        # Fixed penalties would make the values of deep piles negative, and all their labels 0.
        penalty = min(self._get_penalty(outcome), self.discount) * _clip_next_value(outcome)
        return self._get_removal_bonus(outcome) - penalty

    def _get_removal_bonus(self, outcome: ActionOutcome) -> float:
        is_progress = outcome.removed_object and not outcome.lost_target
        return self.config.removal_bonus * is_progress * (1 - _clip_next_value(outcome))


def _clip_next_value(outcome: ActionOutcome) -> float:
    return float(np.clip(outcome.next_state_value, 0, 1))


class PaperReward(Reward):
    """The published rewards, with Q-learning targets as map labels."""

    discount = 0.5
    bootstraps_grasps = True
    _PUSH_REWARD, _MAX_VALUE = 0.5, 2.0
    _NEW_SCENE_VALUE = _PUSH_REWARD / (1 - discount)
    """The value of pushing indefinitely. As in VPG, it also follows a lift, which then beats any push."""

    def compute_map_label(self, outcome: ActionOutcome) -> float:
        is_grasp = outcome.primitive == GRASP
        reward = float(outcome.lifted_target) if is_grasp else self._PUSH_REWARD * outcome.changed_scene
        next_value = self._MAX_VALUE * float(outcome.next_best_values.max())
        return (
            reward + self.discount * (self._NEW_SCENE_VALUE if outcome.lifted_target else next_value)
        ) / self._MAX_VALUE

    def compute_selector_reward(self, outcome: ActionOutcome) -> float:
        if outcome.lifted_target:
            return 1.0 + self.discount * self._NEW_SCENE_VALUE
        return self._PUSH_REWARD if outcome.primitive == PUSH and outcome.changed_scene else -1.0

    def estimate_grasp_probability(self, value: float) -> float:
        return self._MAX_VALUE * value - self.discount * self._NEW_SCENE_VALUE


class CustomReward(Reward):
    """Derives both labels from `function`, a user's immediate reward, whose import name is `name`."""

    def __init__(
        self, name: str, function: Callable[[ActionOutcome], float], discount: float, max_value: float
    ) -> None:
        self._name, self._function, self.discount, self._max_value = name, function, discount, max_value

    def compute_map_label(self, outcome: ActionOutcome) -> float:
        has_future = outcome.primitive != GRASP and outcome.changed_scene
        future = self.discount * outcome.next_best_values.max() if has_future else 0.0
        return float(np.clip(self.compute_selector_reward(outcome) / self._max_value + future, 0, 1))

    def compute_selector_reward(self, outcome: ActionOutcome) -> float:
        try:
            reward = float(self._function(outcome))
        except Exception as error:
            raise InputError(
                f"the reward {self._name} must return a number for an ActionOutcome: "
                f"{type(error).__name__}: {error}"
            ) from error
        if not math.isfinite(reward):
            raise InputError(f"the reward {self._name} must be finite, got {reward} for {outcome}")
        return reward


def _import_reward(name: str, discount: float, max_value: float) -> Reward:
    """Return the reward `name`: a function of an `ActionOutcome`, or a class whose instances are one."""
    function = import_callable(name, "reward")
    try:
        function = function() if isinstance(function, type) else function
    except Exception as error:
        raise InputError(f"cannot create the reward {name}(): {type(error).__name__}: {error}") from error
    return CustomReward(name, function, discount, max_value)


def create_reward(reward_type: RewardType, config: RewardConfig) -> Reward:
    """Return the user's reward if `config` names one, and otherwise the one that `reward_type` names."""
    if config.custom_reward is not None:
        return _import_reward(config.custom_reward, config.discount, 2.0 if reward_type == "paper" else 1.0)
    rewards = {
        "return": ReturnReward(config),
        "graspability": GraspabilityReward(config),
        "paper": PaperReward(),
    }
    return rewards[reward_type]
