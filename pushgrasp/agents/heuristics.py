"""The hand-set penalties and filters around an agent's learned scores."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit

from pushgrasp.agents.candidates import ScoredCandidates
from pushgrasp.agents.lookahead import LookaheadConfig
from pushgrasp.agents.sampling.grid import ActionGrid
from pushgrasp.core.action import GRASP, PUSH, ActionBatch
from pushgrasp.core.workspace import Workspace

LEVER_ARM_PENALTY = 40.0
"""Logits per meter. An object that is grasped at one end pivots in the fingers, and topples when released."""
EDGE_PENALTY = 2.0
"""The logits subtracted from a push that could move an object out of the workspace."""
ORDER_EDGE_WEIGHT = 2.0
"""The factor on `EDGE_PENALTY` in an order, which fails if any item leaves the workspace."""
EDGE_CLEARANCE = 0.03
"""The distance, in meters, that the object should keep from the workspace's edge."""
MAX_DISPLACEMENT = 0.08
"""The distance, in meters, that one push may move an object."""


@dataclass(frozen=True)
class Heuristics:
    """The parameters of the hand-set rules."""

    foresight: LookaheadConfig = field(default_factory=LookaheadConfig)
    min_grasp_probability: float = 0.3
    """The probability required to grasp a target that appears too wide, or that is enclosed."""
    min_push_value: float = 0.6
    """The value required of a push that might topple a tall object."""


def compute_order_penalty(
    grid: ActionGrid, actions: ActionBatch, item_centers: Iterable[np.ndarray]
) -> np.ndarray:
    """Return the (N,) logits to subtract in an order, whose visible items are at `item_centers`.

    The maps were trained on one target that is only lifted. They know neither the carry nor the other items.
    """
    edge_penalty = sum(compute_edge_penalty(grid.workspace, center, actions) for center in item_centers)
    return LEVER_ARM_PENALTY * _compute_lever_arms(grid, actions) + ORDER_EDGE_WEIGHT * edge_penalty


def _compute_lever_arms(grid: ActionGrid, actions: ActionBatch) -> np.ndarray:
    """Return each grasp's (N,) distance in meters from the center of `grid`, across the closing axis.

    The target's weight has that lever arm about the pads. It is 0 for the other primitives.
    """
    x, y = (actions.position[:, :2] - grid.local.center).T
    return np.abs(y * np.cos(actions.yaw) - x * np.sin(actions.yaw)) * (actions.primitive == GRASP)


def compute_edge_penalty(workspace: Workspace, center: np.ndarray, actions: ActionBatch) -> np.ndarray:
    """Return the (N,) logits to subtract from the pushes that move the object at `center` toward an edge."""

    def measure_edge_distance(xy: np.ndarray) -> np.ndarray:
        distances = np.minimum(xy - workspace.low, workspace.high - xy)
        return np.minimum(distances[..., 0], distances[..., 1])

    current = measure_edge_distance(center)
    if current > EDGE_CLEARANCE + MAX_DISPLACEMENT:
        return np.zeros(len(actions), np.float32)
    cos, sin = np.cos(actions.yaw), np.sin(actions.yaw)
    predicted = measure_edge_distance(center + MAX_DISPLACEMENT * np.column_stack([cos, sin]))
    risk = ((min(current, EDGE_CLEARANCE) - predicted) / EDGE_CLEARANCE).clip(0, 1)
    lateral_offset = (actions.position[:, 1] - center[1]) * cos - (actions.position[:, 0] - center[0]) * sin
    return EDGE_PENALTY * risk * (np.abs(lateral_offset) < 2 * EDGE_CLEARANCE) * (actions.primitive == PUSH)


def filter_risky_actions(
    candidates: ScoredCandidates, config: Heuristics, has_grasp_probabilities: bool
) -> ScoredCandidates:
    """Drop the low-value actions that might cause damage in a scene for which there is no cell."""
    grid, primitive = candidates.grids[0], candidates.actions.primitive
    is_enclosed = grid.local.walls.any() and not grid.has_candidates(PUSH)
    if not (grid.has_topple_risk or is_enclosed):
        return candidates
    values = expit(candidates.value_logits)
    is_risky = (primitive == PUSH) & (values < config.min_push_value) & grid.has_topple_risk
    is_risky |= (primitive == GRASP) & (values < config.min_grasp_probability) & has_grasp_probabilities
    return candidates.filter(~is_risky)
