"""Foresight: the best pushes are rescored in a planar model of what the heightmap shows."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.special import expit, logit

from pushgrasp.agents.candidates import ScoredCandidates
from pushgrasp.agents.sampling.local_heightmap import LocalHeightmap
from pushgrasp.agents.sampling.obstacles import LOCAL_RESOLUTION
from pushgrasp.core.action import GRASP, PUSH
from pushgrasp.perception.heightmap_segmentation import segment_heightmap
from pushgrasp.sim.planar.footprints import Footprints
from pushgrasp.sim.planar.push_values import evaluate_pushes
from pushgrasp.sim.planar.segment_footprints import compute_segment_footprints

LANE_ROW_COUNT = 4
"""A lane is this many rows of a crop. One simulated push represents all that start in its lane."""


@dataclass(frozen=True)
class LookaheadConfig:
    """When the planar model applies, and how many pushes it simulates."""

    success_threshold: float = 0.85
    """The value of a grasp that makes pushing unnecessary, and of a push that ends the lookahead."""
    max_height: float = 0.065
    """The model is skipped if anything near the target exceeds this height in meters: it may be a stack."""
    height_check_radius: float = 0.036
    """The distance from the target's center, in meters, to which `max_height` applies."""
    min_level_fraction: float = 0.3
    """The fraction of the surrounding objects that must have a level top, as the model's prisms do."""
    batch_size: int = 5
    """The number of lanes that are simulated at a time, after the best one."""
    max_candidates: int = 31
    """The maximum number of lanes that are simulated."""
    model_weight: float = 0.7
    """The weight of the model's value in a simulated lane. The map's value has the rest."""


def compute_lookahead_offsets(
    candidates: ScoredCandidates, logits: np.ndarray, config: LookaheadConfig
) -> np.ndarray:
    """Return the (N,) offsets that rescore the vertical pushes.

    `logits` orders the candidates. It includes every penalty, and is -inf for a forbidden candidate.
    """
    grid, offsets = candidates.grids[0], np.zeros(len(candidates), np.float32)
    best_grasp = candidates.find_best(GRASP, logits)
    if grid.is_target_occluded or (
        best_grasp is not None and expit(candidates.value_logits[best_grasp]) >= config.success_threshold
    ):
        return offsets
    is_push = (candidates.actions.primitive == PUSH) & (candidates.grid_indices == 0)
    pushes = np.flatnonzero(is_push & (candidates.pixel_indices >= 0))
    if (
        not np.isfinite(logits[pushes]).any()
        or (footprints := extract_footprints(grid.local, config)) is None
    ):
        return offsets
    pixels, push_map = candidates.pixel_indices[pushes], np.full(grid.shape[1:], -np.inf, np.float32)
    push_map.flat[pixels] = logits[pushes]
    best_pixels = find_best_in_lanes(push_map)
    lane_logits, lane_offsets = push_map.take(best_pixels), np.zeros(len(best_pixels), np.float32)
    order = np.argsort(-lane_logits)[: min(config.max_candidates, np.isfinite(lane_logits).sum())]
    for lanes in np.split(order, range(1, len(order), config.batch_size)):
        rows = pushes[np.searchsorted(pixels, best_pixels[lanes])]
        simulated, _ = evaluate_pushes(
            footprints, 0, candidates.actions.take(rows), grid.gripper, grid.workspace
        )
        predicted = candidates.value_logits[rows]
        blended = config.model_weight * simulated + (1 - config.model_weight) * expit(predicted)
        lane_offsets[lanes] = logit(blended.clip(1e-6)) - predicted
        if simulated.max() > config.success_threshold:
            break
    offsets[pushes] = lane_offsets[pixels // (LANE_ROW_COUNT * grid.config.size)]
    return offsets


def find_best_in_lanes(push_map: np.ndarray) -> np.ndarray:
    """Return the flat index of the maximum of the (16, S, S) `push_map` in each lane."""
    lanes = push_map.reshape(-1, LANE_ROW_COUNT * push_map.shape[2])
    return np.arange(len(lanes)) * lanes.shape[1] + lanes.argmax(axis=1)


def extract_footprints(local: LocalHeightmap, config: LookaheadConfig) -> Footprints | None:
    """Return the outlines, with the target as object 0; or None if the planar model does not apply."""
    height, center = local.observed_height_mm / np.float32(1000), len(local.observed_height_mm) // 2
    radius = round(config.height_check_radius / LOCAL_RESOLUTION)
    inner, outer = (slice(center - size, center + size) for size in (radius, 2 * radius))
    if height[inner, inner].max() > config.max_height:
        return None
    surroundings = local.estimated_height_mm[outer, outer]
    is_level = cv2.morphologyEx(surroundings, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)) <= 2
    is_object = surroundings > 10
    if np.count_nonzero(is_level & is_object) < config.min_level_fraction * np.count_nonzero(is_object):
        return None
    height *= local.workspace_mask * (1 - local.walls)
    labels = segment_heightmap(height * (1 - local.target), local.color, LOCAL_RESOLUTION)
    labels += labels > 0
    labels[local.target.view(bool)] = 1
    return compute_segment_footprints(
        labels,
        local.estimated_height_mm / np.float32(1000),
        local.center - LOCAL_RESOLUTION * (center - 0.5),
        LOCAL_RESOLUTION,
    )
