"""The pixels and samples of a recorded decision that its specification forbids, whatever the decoding."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pushgrasp.agents.clearing import ClearingPolicy, segment_objects
from pushgrasp.agents.mapping import MappingPolicy
from pushgrasp.agents.policy import Affordances, Policy
from pushgrasp.core.observation import Observation
from pushgrasp.viz.captions import explain_decision
from pushgrasp.viz.recording import RecordedStep, Recording

if TYPE_CHECKING:
    from pushgrasp.safety.shield import Shield


def mark_forbidden_actions(recording: Recording, policy: Policy | None) -> Recording:
    """Return `recording` with the actions marked that hard decoding would have forbidden at each step."""
    if recording.spec is None:
        return recording
    from pushgrasp.safety.shield import Shield

    # Robust decoding records every action, and neither refuses nor replaces one.
    shield, steps = Shield(recording.spec, "robust", recording.cell.gripper, cell=recording.cell), []
    for step in recording.recorded_steps:
        steps.append(_mark_forbidden(step, shield, policy))
        if step.decision is not None:
            shield.record_action(step.decision.action, step.observation)
    return replace(recording, recorded_steps=tuple(steps))


def get_mapping_policy(policy: Policy | None) -> MappingPolicy | None:
    """Return the `MappingPolicy` that `policy` is or wraps, or None."""
    mapping_policy = policy.target_policy if isinstance(policy, ClearingPolicy) else policy
    return mapping_policy if isinstance(mapping_policy, MappingPolicy) else None


def get_sampler_inputs(
    step: RecordedStep, maps: Affordances, policy: Policy | None
) -> tuple[Observation, np.ndarray | None]:
    """Return the observation and the target estimate from which the grid of `maps` was sampled."""
    observation, belief = step.observation, step.decision.belief if step.decision else None
    if isinstance(policy, ClearingPolicy):
        segments = [
            replace(observation, target=mask) for mask in segment_objects(observation, policy.space.cell)
        ]
        observation = min(
            segments, key=lambda segment: float(np.linalg.norm(segment.target_centre - maps.centre))
        )
    if belief is None:
        return observation, None
    return observation, observation.workspace.to_world(np.unravel_index(belief.argmax(), belief.shape))


def _mark_forbidden(step: RecordedStep, shield: Shield, policy: Policy | None) -> RecordedStep:
    if (decision := step.decision) is None:
        return step
    if decision.samples is not None:
        forbidden = ~shield.compute_allowed_mask(decision.samples, step.observation)
        step = replace(step, forbidden_samples=forbidden, reason=explain_decision(decision, forbidden))
    maps, mapping_policy = decision.maps, get_mapping_policy(policy)
    if (
        maps is None
        or mapping_policy is None
        or (mapping_policy.shield is not None and mapping_policy.shield.decoding == "hard")
    ):
        return step
    grid = mapping_policy.space.grid(*get_sampler_inputs(step, maps, policy))
    if grid.feasible.shape != maps.feasible.shape:
        return step
    allowed, indices = maps.allowed.copy(), np.flatnonzero(maps.allowed & grid.feasible)
    allowed.flat[indices] = shield.compute_allowed_mask(grid.get_actions(indices), step.observation)
    return replace(step, decision=replace(decision, maps=replace(maps, allowed=allowed)))
