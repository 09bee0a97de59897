"""Tracks a selected object's mask across actions, without another click.

A pixel whose depth and color are unchanged has not moved, so SAM runs only on changed regions. If the target
has moved, the similar objects in the new frame are assigned to those that left their previous positions.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from pushgrasp.core.camera import Frame
from pushgrasp.core.errors import InputError
from pushgrasp.perception.change_detection import ChangeMasks, detect_changes
from pushgrasp.perception.frame_features import (
    MIN_PIXEL_COUNT,
    Detection,
    FrameFeatures,
    complete_masks,
    dilate_mask,
)

MAX_VACATED_RATIO = 0.04
"""The ratio of vacated to unchanged target pixels below which the target is stationary."""
DISPLACEMENT_SCALE = 0.12
"""The displacement in meters that costs 1. The cost is quadratic, so that a pushed row keeps its order."""
COLOR_SCALE = 0.2
"""The decrease of the Bhattacharyya coefficient between color histograms that costs 1."""
UNMATCHED_COST = 3.0
"""The cost of leaving an object unmatched, and therefore the maximum cost of a match."""
MIN_COST_MARGIN = 0.1
"""The target is lost if the second-best assignment is within this cost of the best."""
MAX_CANDIDATES = 5
"""The maximum number of objects that are segmented in each frame."""


class Follower:
    """Tracks one object through the frames of one or more fixed cameras.

    Args:
        frames: One frame per camera, with the arm out of view, in a world that has the table at z = 0.
        masks: The object's (H, W) bool mask in each frame, as `select` returns it. A mask that is None is
            derived from the others; `self.masks` holds all of them.
    """

    masks: list[np.ndarray]
    _last_masks: list[np.ndarray]

    def __init__(self, frames: Sequence[Frame], masks: Sequence[np.ndarray | None]) -> None:
        if len(frames) != len(masks):
            raise InputError(
                f"masks must have one mask or None for each of {len(frames)} frames, got {len(masks)}"
            )
        features = [FrameFeatures(frame) for frame in frames]
        known_masks = {index: np.array(mask, bool) for index, mask in enumerate(masks) if mask is not None}
        for index, mask in known_masks.items():
            if mask.shape != (shape := frames[index].depth.shape):
                raise InputError(f"masks[{index}] has shape {mask.shape}, but its frame has shape {shape}")
        if not any((mask & features[index].foreground).any() for index, mask in known_masks.items()):
            raise InputError(
                "the target's mask contains nothing above the table: check the mask and the camera's pose"
            )
        self._histogram_sum = np.zeros(1, np.float32)
        self._store_reference(features, known_masks)

    def update(self, frames: Sequence[Frame]) -> list[np.ndarray]:
        """Return the object's (H, W) bool mask in each new frame; all false while it is occluded or lost."""
        if [frame.depth.shape for frame in frames] != [mask.shape for mask in self.masks]:
            raise InputError("frames must have one frame from each of the same cameras, in the same order")
        features = [FrameFeatures(frame) for frame in frames]
        changes = [
            detect_changes(last.frame, frame) for last, frame in zip(self._last_features, frames, strict=True)
        ]
        unchanged = [mask & ~change.union for mask, change in zip(self._last_masks, changes, strict=True)]
        vacated = [mask & change.vacated for mask, change in zip(self._last_masks, changes, strict=True)]
        unchanged_count, vacated_count = (sum(map(np.count_nonzero, masks)) for masks in (unchanged, vacated))
        if unchanged_count >= MIN_PIXEL_COUNT and vacated_count < MAX_VACATED_RATIO * unchanged_count:
            masks = map(self._extend_stationary_mask, features, unchanged, changes, strict=True)
            self._store_reference(features, {index: mask for index, mask in enumerate(masks) if mask.any()})
        elif matched_masks := self._match_moved_target(features, changes):
            self._store_reference(features, matched_masks)
        else:
            # The last reference is kept for comparison with later frames.
            self.masks = [np.zeros_like(mask) for mask in unchanged]
        return self.masks

    def _store_reference(self, features: list[FrameFeatures], known_masks: dict[int, np.ndarray]) -> None:
        """Complete `known_masks` for all cameras, and keep them and the frames for the next update."""
        self.masks = complete_masks(features, known_masks)
        # A camera driver may reuse its buffers for the next frame.
        frames = [
            Frame(item.frame.camera, item.frame.color.copy(), item.frame.depth.copy()) for item in features
        ]
        self._last_features = [FrameFeatures(frame) for frame in frames]
        self._last_masks = [mask.copy() for mask in self.masks]
        self._last_detections = [
            item.describe_mask(mask) if (mask & item.foreground).any() else None
            for item, mask in zip(features, self.masks, strict=True)
        ]
        self._histogram_sum = self._histogram_sum + sum(
            detection.area * detection.histogram for detection in self._last_detections if detection
        )

    def _extend_stationary_mask(
        self, features: FrameFeatures, unchanged: np.ndarray, changes: ChangeMasks
    ) -> np.ndarray:
        """Return the `unchanged` mask of a stationary target, with the parts that are no longer occluded."""
        revealed = changes.vacated & features.foreground & (self._compute_color_score(features) > 0.5)
        seed = unchanged & features.foreground
        if np.count_nonzero(revealed & dilate_mask(unchanged, 4)) < MIN_PIXEL_COUNT or not seed.any():
            return unchanged
        mask = features.segment_object(seed)
        is_consistent = np.count_nonzero(mask & ~unchanged & ~changes.vacated) < 0.5 * np.count_nonzero(mask)
        return unchanged | mask & changes.vacated if is_consistent else unchanged

    def _compute_color_score(self, features: FrameFeatures) -> np.ndarray:
        """Return (H, W) scores in 0..1, above 0.5 for a color at least half as frequent on the target."""
        target = self._histogram_sum / self._histogram_sum.sum()
        foreground = features.compute_histogram(features.foreground)
        return (target / (target + 0.5 * foreground + 1e-5))[features.bin_indices]

    def _match_moved_target(
        self, features: list[FrameFeatures], changes: list[ChangeMasks]
    ) -> dict[int, np.ndarray]:
        """Return the target's mask by the index of the best-matching camera; empty if it is ambiguous."""
        histogram, options = self._histogram_sum / self._histogram_sum.sum(), []
        for index, change in enumerate(changes):
            last = self._last_detections[index] or max(
                filter(None, self._last_detections), key=lambda detection: detection.area
            )
            region = change.union | self._last_masks[index]
            candidates = self._detect_similar_objects(features[index], region, last.centroid)
            # The target may show the same side as in the last frame, or any side that it has shown before.
            references = (last, last._replace(histogram=histogram))
            costs = [min(_compute_match_cost(old, new) for old in references) for new in candidates]
            if min(costs, default=UNMATCHED_COST) < UNMATCHED_COST:
                options.append((index, last, candidates, costs))
        for index, last, candidates, costs in sorted(options, key=lambda option: min(option[-1])):
            distractors = self._detect_moved_distractors(index, changes[index], last)
            distractor_costs = np.reshape(
                [[_compute_match_cost(old, new) for new in candidates] for old in distractors],
                (-1, len(candidates)),
            )
            totals = [
                cost + _solve_assignment(np.delete(distractor_costs, column, 1))
                for column, cost in enumerate(costs)
            ]
            totals.append(UNMATCHED_COST + _solve_assignment(distractor_costs))
            best, second_best = np.argsort(totals)[:2]
            if best < len(candidates) and totals[second_best] - totals[best] > MIN_COST_MARGIN:
                return {index: candidates[best].mask}
        return {}

    def _detect_moved_distractors(
        self, index: int, changes: ChangeMasks, target: Detection
    ) -> list[Detection]:
        """Return the objects similar to `target` in the last frame of camera `index` that have moved."""
        off_target = ~dilate_mask(self._last_masks[index], 2)
        min_area = 0.15 * np.count_nonzero(self._last_masks[index])
        detections = self._detect_similar_objects(
            self._last_features[index], changes.union & off_target, target.centroid, min_area
        )
        return [
            detection
            for detection in detections
            if np.count_nonzero(detection.mask & off_target) > 0.7 * np.count_nonzero(detection.mask)
        ]

    def _detect_similar_objects(
        self, features: FrameFeatures, region: np.ndarray, position: np.ndarray, min_area: float = 0
    ) -> list[Detection]:
        """Return the objects near `position` with `min_area` pixels of the target's colors in `region`."""
        distance = np.linalg.norm(features.points - position.astype(np.float32), axis=-1)
        region = region & features.foreground & (distance < 2.5 * DISPLACEMENT_SCALE)
        remaining = (cv2.blur(self._compute_color_score(features) * region, (5, 5)) > 0.5) & region
        detections: list[Detection] = []
        min_area = max(min_area, MIN_PIXEL_COUNT, 0.04 * np.count_nonzero(remaining))
        for _ in range(MAX_CANDIDATES):
            _, labels, stats, _ = cv2.connectedComponentsWithStats(remaining.view(np.uint8))
            if (areas := stats[1:, cv2.CC_STAT_AREA]).max(initial=0) < min_area:
                break
            features.encode_window(np.append(False, areas >= min_area)[labels])
            seed = labels == areas.argmax() + 1
            mask = features.segment_object(seed)
            area = np.count_nonzero(mask)
            is_duplicate = any(np.count_nonzero(mask & other.mask) > 0.5 * area for other in detections)
            if not is_duplicate and np.count_nonzero(mask & region) > 0.2 * area:
                detections.append(features.describe_mask(mask))
            remaining &= ~dilate_mask(mask, 2)
            if np.count_nonzero(seed & remaining) > 0.9 * np.count_nonzero(seed):
                remaining &= ~seed
        return detections


def _compute_match_cost(old: Detection, new: Detection) -> float:
    """Return the cost of identifying `new` with `old`. Area has a low weight, because of occlusion."""
    displacement = np.linalg.norm(new.centroid - old.centroid) / DISPLACEMENT_SCALE
    similarity = float(np.sqrt(old.histogram * new.histogram).sum())
    return float(displacement**2 + (1 - similarity) / COLOR_SCALE + abs(np.log(new.area / old.area)) / 3)


def _solve_assignment(costs: np.ndarray) -> float:
    """Return the minimum total cost of assigning each row to a distinct column or leaving it unmatched."""
    padded = np.hstack([costs, np.full((len(costs), len(costs)), UNMATCHED_COST)])
    return float(padded[linear_sum_assignment(padded)].sum())
