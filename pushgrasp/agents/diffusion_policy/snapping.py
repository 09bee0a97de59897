"""The distance between actions, and the replacement of samples by nearby candidates of the grids."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import log_expit

from pushgrasp.agents.candidates import ScoredCandidates
from pushgrasp.agents.diffusion_policy.model import DiffusionPolicyConfig
from pushgrasp.agents.sampling.grid import ActionGrid
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.core.action import PUSH, ActionBatch
from pushgrasp.core.pose import compute_approach

_MAX_POSE_DISTANCE = 2.0
"""The largest `compute_pose_distances` from a sample to its candidate: two bandwidths."""
_OPENING_BANDWIDTH = 0.03
"""Meters."""
_GRASP_QUALITY_WEIGHT = 0.5
"""The weight of a grasp's heuristic log-probability, as the nearest feasible grasp is often marginal."""


def compute_pose_distances(
    actions: ActionBatch, samples: ActionBatch, config: DiffusionPolicyConfig
) -> np.ndarray:
    """Return (N, M) half the squared distance between the poses, in units of the kernel's bandwidths."""
    distance = np.abs((actions.position[:, :2] @ [1, 1j])[:, None] - samples.position[:, :2] @ [1, 1j])
    cosine = (np.exp(1j * actions.yaw)[:, None] * np.exp(-1j * samples.yaw)).real
    cosine = np.where(samples.primitive == PUSH, cosine, np.abs(cosine))
    misalignment = (1 - cosine) + (1 - actions.approach @ samples.approach.T)
    return (distance / config.position_bandwidth) ** 2 / 2 + misalignment / config.yaw_bandwidth**2


def convert_to_approach(lean: np.ndarray, space: ActionSpace) -> np.ndarray:
    """Return the (N, 3) approaches for (N,) complex `lean`, limited to the tilts that `space` samples.

    A tilt below half of the smallest sampled angle becomes vertical.
    """
    angles = np.minimum(space.geometry.tilt.angles or (0.0,), space.max_tilt)
    tilt = np.degrees(np.arcsin(np.abs(lean).clip(max=1))).clip(max=angles.max())
    return compute_approach(tilt * (tilt >= angles.min() / 2), np.angle(-lean)) + 0.0


def concatenate_grids(grids: Sequence[ActionGrid]) -> ScoredCandidates:
    """Return all candidates of `grids`, with their geometric quality as the logits."""
    return ScoredCandidates.concatenate(
        [
            ScoredCandidates.create(grid, grid.actions, grid.candidate_logits, grid.pixel_indices)
            for grid in grids
        ]
    )


def snap_samples(
    samples: ActionBatch,
    openings: np.ndarray,
    needs_snapping: np.ndarray,
    targets: ScoredCandidates,
    config: DiffusionPolicyConfig,
) -> tuple[ScoredCandidates, np.ndarray]:
    """Replace each sample in the (N,) mask `needs_snapping` by a similar one of `targets`, if there is one.

    `openings` are the (N,) requested openings in meters. Returns the N unscored actions in the order of
    `samples`, and the mask of those that were replaced or did not need it.
    """
    indices = np.full(len(samples), -1)
    indices[needs_snapping] = _find_nearest_candidates(
        samples.take(needs_snapping), openings[needs_snapping], targets, config
    )
    is_snapped = indices >= 0
    rows = indices[is_snapped]
    order = np.where(is_snapped, len(samples) + is_snapped.cumsum() - 1, np.arange(len(samples)))
    actions = ActionBatch.concatenate([samples, targets.actions.take(rows)]).take(order)
    grid_indices, pixel_indices = np.zeros(len(samples), int), np.full(len(samples), -1)
    grid_indices[is_snapped], pixel_indices[is_snapped] = (
        targets.grid_indices[rows],
        targets.pixel_indices[rows],
    )
    snapped = ScoredCandidates.create(targets.grids[0], actions, np.zeros(len(samples)), pixel_indices)
    return replace(snapped, grids=targets.grids, grid_indices=grid_indices), is_snapped | ~needs_snapping


def _find_nearest_candidates(
    samples: ActionBatch, openings: np.ndarray, candidates: ScoredCandidates, config: DiffusionPolicyConfig
) -> np.ndarray:
    """Return (N,) indices into `candidates`: a similar action of each sample's primitive, or -1 for none."""
    actions, indices = candidates.actions, np.full(len(samples), -1)
    points, radius = actions.position[:, :2] @ [1, 1j], np.sqrt(2 * _MAX_POSE_DISTANCE)
    for primitive in np.unique(samples.primitive):
        primitive_rows = np.flatnonzero(actions.primitive == primitive)
        primitive_points = points[primitive_rows]
        for index in np.flatnonzero(samples.primitive == primitive):
            offsets = primitive_points - complex(*samples.position[index, :2])
            rows = primitive_rows[np.abs(offsets) <= radius * config.position_bandwidth]
            costs = compute_pose_distances(actions.take(rows), samples.take(np.array([index])), config)[:, 0]
            rows, costs = rows[costs <= _MAX_POSE_DISTANCE], costs[costs <= _MAX_POSE_DISTANCE]
            if primitive != PUSH:
                costs += ((actions.opening[rows] - openings[index]) / _OPENING_BANDWIDTH) ** 2 / 2
                costs -= _GRASP_QUALITY_WEIGHT * log_expit(candidates.logits[rows])
            if len(rows):
                indices[index] = rows[costs.argmin()]
    return indices
