"""An agent's maps, extended to the edges of the workspace for display."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from pushgrasp.agents.mapping import MappingPolicy
from pushgrasp.agents.policy import Policy
from pushgrasp.agents.sampling.rotations import crop_to_world
from pushgrasp.evaluation.forbidden import get_mapping_policy, get_sampler_inputs
from pushgrasp.viz.recording import RecordedStep, Recording

_STRIDE = 16
"""Crops grow by multiples of this many pixels on each side, which keeps the network's strides aligned."""


def extend_maps_to_workspace(recording: Recording, policy: Policy) -> Recording:
    """Return `recording` with the maps of larger crops, whose centers keep the original values."""
    if (mapping_policy := get_mapping_policy(policy)) is None:
        return recording
    steps = tuple(_extend_maps(step, mapping_policy, policy) for step in recording.recorded_steps)
    return replace(recording, recorded_steps=steps, whole_workspace=True)


def _extend_maps(step: RecordedStep, mapping_policy: MappingPolicy, policy: Policy) -> RecordedStep:
    observation, decision = step.observation, step.decision
    if decision is None or (maps := decision.maps) is None:
        return step
    workspace, size = observation.workspace, maps.values.shape[-1]
    farthest = np.linalg.norm(np.maximum(workspace.high - maps.centre, maps.centre - workspace.low))
    margin = _STRIDE * int(np.ceil((farthest / maps.cell - size / 2) / _STRIDE))
    if margin <= 0:
        return step
    config = replace(mapping_policy.space.config, size=size + 2 * margin)
    grid = replace(mapping_policy.space, config=config, geometric_masks=False).grid(
        *get_sampler_inputs(step, maps, policy)
    )
    # Outside the workspace the values mean nothing, and zeros keep the page small.
    pixels = np.ix_(*map(np.arange, grid.feasible.shape[1:]))
    inside = workspace.contains(crop_to_world(maps.centre, maps.cell, config.size, pixels), margin=-maps.cell)
    scored = mapping_policy.max_value * expit(mapping_policy.score(grid)) * inside
    # Removals exist only where the fingers fit, so their maps are not extended.
    values = np.pad(scored, [(0, len(maps.values) - len(scored))] + [(0, 0)] * 3)
    values[..., margin:-margin, margin:-margin] = maps.values
    feasible, allowed = (
        np.pad(mask, [(0, 0)] * 2 + [(margin, margin)] * 2) for mask in (maps.feasible, maps.allowed)
    )
    best = maps.best and (maps.best[0], maps.best[1], maps.best[2] + margin, maps.best[3] + margin)
    extended = replace(maps, values=values, feasible=feasible, allowed=allowed, best=best)
    return replace(step, decision=replace(decision, maps=extended))
