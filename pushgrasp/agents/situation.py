"""The feature state from which a selector chooses the primitive."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import cv2
import numpy as np
from scipy.special import expit

from pushgrasp.agents.candidates import ScoredCandidates
from pushgrasp.agents.history import EpisodeHistory
from pushgrasp.agents.sampling.rotations import HALF_TURN
from pushgrasp.core.action import GRASP, REMOVE, ROTATIONS

FEATURES = (
    "best push",
    "best grasp",
    "best grasp's logit",
    "can push",
    "can grasp",
    "good grasps",
    "border occupancy",
    "failed grasps",
    "pushes",
)
REMOVAL_FEATURES = ("best removal", "can remove")
"""These follow `FEATURES` if there are three primitives. Both are 0 if no removal is feasible."""
CONTEXT_FEATURES = (
    "target is occluded",
    "visible target size",
    "target height",
    "excess height within 20 mm",
    "excess height within 50 mm",
    "higher fraction within 20 mm",
    "wall fraction within 20 mm",
    "wall fraction within 50 mm",
    "best grasp's geometric logit",
    "best removal's geometric logit",
    "has tilted candidates",
)
"""How deeply the target is buried and enclosed. They follow the others for critics that predict returns."""


@dataclass(frozen=True, eq=False)
class Situation:
    """The argument of `MappingPolicy.weigh`."""

    best: np.ndarray
    """(P,) the highest allowed value of each primitive, in [0, 1]; 0 if it is unavailable."""
    available: np.ndarray
    """(P,) bool: whether each primitive has an allowed candidate."""
    features: np.ndarray
    """(F,) float32: `FEATURES`, then `REMOVAL_FEATURES`."""
    compute_context: Callable[[], np.ndarray]
    """Returns the (C,) float32 `CONTEXT_FEATURES`, which only some selectors read."""

    @classmethod
    def from_candidates(
        cls, candidates: ScoredCandidates, is_allowed: np.ndarray, history: EpisodeHistory
    ) -> Situation:
        """Summarize the `candidates` for which the (N,) `is_allowed` is true."""
        grid, logits = candidates.grids[0], np.where(is_allowed, candidates.logits, np.float32(-np.inf))
        max_logits = np.array(
            [candidates.get_max_logit(index, logits) for index in range(grid.primitive_count)]
        )
        best, available = expit(max_logits), np.isfinite(max_logits)
        features = (
            *(4 * best[:REMOVE] - 2),
            np.clip(max_logits[GRASP], -6, 6) / 3,
            *available[:REMOVE],
            np.log1p(_count_grasp_pixels(candidates, logits > 0)) / 4,
            2 * grid.border_occupancy,
            min(history.failed_grasps, 3) / 2,
            min(history.pushes, 4) / 2,
            *(4 * best[REMOVE:]),
            *available[REMOVE:],
        )
        return cls(
            best,
            available,
            np.array(features, dtype=np.float32),
            cache(partial(_compute_context, candidates, logits)),
        )

    def encode(self, primitive_count: int, with_context: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the input vector and `available` for a selector among `primitive_count` primitives."""
        missing_count = primitive_count - len(self.available)
        features = np.pad(self.features, (0, missing_count * len(REMOVAL_FEATURES)))
        features = np.concatenate([features, self.compute_context()]) if with_context else features
        return features, np.pad(self.available, (0, missing_count))


def get_best_values(features: np.ndarray, primitive_count: int) -> np.ndarray:
    """Return the (..., P) `Situation.best` that (..., F) `features` encode."""
    removal = features[..., len(FEATURES) : len(FEATURES) + primitive_count - REMOVE]
    return np.concatenate([features[..., :REMOVE] + 2, removal], axis=-1) / 4


def _compute_context(candidates: ScoredCandidates, logits: np.ndarray) -> np.ndarray:
    """Return `CONTEXT_FEATURES`, at a resolution of 4 mm."""
    grid = candidates.grids[0]
    height, target, walls = (
        image[::2, ::2] for image in (grid.local.estimated_height_mm, grid.local.target, grid.local.walls)
    )
    top = float(np.median(height[target > 0])) if target.any() else 0.0
    distances = 4 * cv2.distanceTransform(1 - target, cv2.DIST_L2, 3)
    bands = [(distances > 0) & (distances < radius) for radius in (20, 50)]
    excess = (height - np.float32(top)).clip(0, 100) * (walls == 0)

    def compute_mean(image: np.ndarray, band: np.ndarray) -> float:
        return float(image[band].mean()) if band.any() else 0.0

    def get_geometric_logit(primitive: int) -> float:
        if (row := candidates.find_best(primitive, logits)) is None or candidates.feature_indices[row] < 0:
            return -2.0
        source = candidates.grids[candidates.grid_indices[row]]
        return float(
            np.clip(
                source.candidate_logits[candidates.feature_indices[row] - len(source.grasp_features)], -6, 6
            )
            / 3
        )

    features = (
        grid.is_target_occluded,
        np.sqrt(np.count_nonzero(target)) / 10,
        top / 100,
        *(compute_mean(excess, band) / 20 for band in bands),
        2 * compute_mean(excess > 5, bands[0]),
        *(3 * compute_mean(walls, band) for band in bands),
        *map(get_geometric_logit, (GRASP, REMOVE)),
        len(candidates.grids) > 1,
    )
    return np.array(features, np.float32)


def _count_grasp_pixels(candidates: ScoredCandidates, mask: np.ndarray) -> int:
    """Return the number of pixels, in all 16 rotations of every grid, with a grasp in the (N,) `mask`."""
    rows = np.flatnonzero(mask & (candidates.actions.primitive == GRASP))
    shape, pixels = candidates.grids[0].shape, candidates.pixel_indices[rows]
    is_first_half = pixels // (shape[2] * shape[3]) % ROTATIONS < HALF_TURN
    return 2 * len(np.unique((candidates.grid_indices[rows] * np.prod(shape) + pixels)[is_first_half]))
