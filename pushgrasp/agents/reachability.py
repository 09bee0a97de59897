"""The filter for candidates that the arm cannot execute."""

import numpy as np

from pushgrasp.agents.candidates import ScoredCandidates
from pushgrasp.control.reachability import compute_radial_range, compute_reachable_mask
from pushgrasp.core.action import TRAVEL_HEIGHT
from pushgrasp.core.arms import SerialArm
from pushgrasp.core.cell import Cell
from pushgrasp.core.kinematics import Kinematics

_BATCH_SIZE = 256


def filter_unreachable_actions(candidates: ScoredCandidates, cell: Cell | None) -> ScoredCandidates:
    """Drop the actions that leave the range of heights or the arm's reach, or at which a link hits a fixture.

    Every tilted candidate is checked. The vertical ones are too many, and can collide only with a fixture
    above the flange, so for each primitive the best are checked until one is reachable.
    """
    if cell and isinstance(cell.arm, SerialArm):
        candidates = _filter_by_radius(candidates, cell)
    has_high_fixture = cell and any(fixture.max[2] > cell.gripper.length for fixture in cell.fixtures)
    if len(candidates.grids) == 1 and not has_high_fixture:
        return candidates
    actions, is_tilted = candidates.actions, candidates.grid_indices > 0
    is_valid = ~is_tilted | ((actions.position[:, 2] > 0) & (actions.position[:, 2] < TRAVEL_HEIGHT))
    if cell is None:
        return candidates.filter(is_valid)
    if len(rows := np.flatnonzero(is_tilted & is_valid)):
        is_valid[rows] = compute_reachable_mask(actions.take(rows), cell)
    if has_high_fixture:
        for primitive in np.unique(actions.primitive):
            rows = np.flatnonzero(~is_tilted & (actions.primitive == primitive))
            rows = rows[np.argsort(-candidates.logits[rows])]
            for start in range(0, len(rows), _BATCH_SIZE):
                batch = rows[start : start + _BATCH_SIZE]
                is_valid[batch] = compute_reachable_mask(actions.take(batch), cell)
                if is_valid[batch].any():
                    break
    return candidates.filter(is_valid)


def _filter_by_radius(candidates: ScoredCandidates, cell: Cell) -> ScoredCandidates:
    """Drop the vertical actions that start or end out of reach, as one at the workspace's edge may."""
    min_radius, max_radius = compute_radial_range(Kinematics.from_cell(cell)) or (np.inf, 0.0)
    actions, is_valid = candidates.actions, np.ones(len(candidates), bool)
    for xy in (actions.position[:, :2], actions.end[:, :2]):
        radii = np.hypot(*xy.T)
        is_valid &= (radii >= min_radius) & (radii <= max_radius)
    return candidates.filter(is_valid | (candidates.grid_indices > 0))
