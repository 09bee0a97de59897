"""The construction of a user's own agent from a class or a function."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pushgrasp.agents.policy import Decision, Policy, RankedAction
from pushgrasp.core.action import Action
from pushgrasp.core.errors import InputError
from pushgrasp.core.observation import Observation

if TYPE_CHECKING:
    from pushgrasp.safety.shield import Shield


class ShieldedPolicy(Policy):
    """Applies `shield` to each action of a `policy` that does not expose its candidates."""

    def __init__(self, policy: Policy, shield: Shield) -> None:
        if shield.decoding == "robust":
            raise InputError(
                f'decoding="robust" rescores an agent\'s candidates, but {type(policy).__name__} '
                "has no `shield` parameter: use hard or filter"
            )
        self.policy, self.shield = policy, shield

    def reset(self, seed: int = 0) -> None:
        self.policy.reset(seed)
        self.shield.reset()

    def decide(self, view: Observation) -> Decision:
        decision = self._filter_decision(self.policy.decide(view), view)
        self.shield.record_action(decision.action, view)
        return decision

    def propose(self, observation: Observation) -> Decision:
        return self._filter_decision(self.policy.propose(observation), observation)

    def rank_actions(self, observation: Observation, count: int = 5) -> list[RankedAction]:
        from pushgrasp.agents.ranking import take_allowed_actions

        ranked = self.policy.rank_actions(observation, count)
        return take_allowed_actions(ranked, count, self.shield, observation)

    def record_action(self, observation: Observation, action: Action) -> None:
        self.policy.record_action(observation, action)
        self.shield.record_action(action, observation)

    def _filter_decision(self, decision: Decision, observation: Observation) -> Decision:
        return replace(decision, action=self.shield.filter_action(decision.action, observation))


def create_custom_policy(factory: Callable[..., Any], available: Mapping[str, Any]) -> Policy:
    """Call `factory` with the `available` arguments that its parameters name."""
    name = getattr(factory, "__name__", repr(factory))
    # Its annotations may name types that are imported only for a type checker.
    parameters = inspect.signature(factory, annotation_format=Format.FORWARDREF).parameters
    if available["checkpoint"] is not None and "checkpoint" not in parameters:
        raise InputError(f"the agent {name} has no parameter `checkpoint`, so it cannot accept one")
    # An option that the user left unset does not override the parameter's default.
    arguments = {
        key: value
        for key, value in available.items()
        if key in parameters and (value is not None or parameters[key].default is inspect.Parameter.empty)
    }
    try:
        policy = factory(**arguments)
    except TypeError as error:
        raise InputError(
            f"cannot create the agent {name}: {error}. It may take {', '.join(available)}"
        ) from error
    if not isinstance(policy, Policy):
        raise InputError(f"the agent {name} must return a pushgrasp.Policy, got {type(policy).__name__}")
    shield = available["shield"]
    return policy if shield is None or "shield" in parameters else ShieldedPolicy(policy, shield)
