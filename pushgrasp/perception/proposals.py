"""Proposes a mask for each object in a frame, by prompting SAM at seeds that no mask covers yet."""

import cv2
import numpy as np

from pushgrasp.core.camera import Frame
from pushgrasp.perception.change_detection import compute_color_features
from pushgrasp.perception.frame_features import dilate_mask, find_innermost_pixel
from pushgrasp.perception.object_selector import (
    MAX_REGION_EXTENT,
    ObjectSelector,
    compute_overlap,
    create_selector,
    find_window,
)
from pushgrasp.perception.seeds import MIN_COLOR_CONTRAST, find_seeds

MAX_PROMPT_COUNT = 60
"""The maximum number of prompts for one frame. Large seeds near the image's center have priority."""
MIN_SEED_AREA, MIN_SEED_PIXEL_COUNT = 1e-4, 30
"""The minimum size of a seed, in square meters and in pixels."""
MIN_SEED_FRACTION = 0.4
"""A mask with a smaller fraction of its pixels on seeds is background."""
MAX_COVERED_FRACTION = 0.85
"""A mask of which earlier masks cover more than this fraction is a duplicate or a part."""
WINDOW_MARGIN = 0.04
"""The margin in meters around the remaining seeds that SAM encodes with them."""
MIN_COMPONENT_RATIO = 0.05
"""A mask's components below this fraction of the largest one's area are noise."""


def propose_objects(frame: Frame, known: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Return an (H, W) bool mask for each object in `frame`, and the pixels of all rejected seeds.

    `known` is the (H, W) bool mask of the pixels that need no prompt. If it covers all seeds, SAM is not run.
    """
    if np.isnan(frame.depth).all():
        return [], np.zeros_like(known)
    pixel_size = float(np.nanmedian(frame.depth) / frame.camera.intrinsics[0, 0])
    min_area = max(MIN_SEED_AREA / pixel_size**2, MIN_SEED_PIXEL_COUNT)
    seeds = find_seeds(frame, pixel_size)
    rows, columns = np.ix_(*(np.linspace(-1, 1, length) for length in seeds.shape))
    centrality = np.exp(-3 * (rows**2 + columns**2))
    remaining = np.where(dilate_mask(known, 2), 0, seeds)
    covered, rejected = known.copy(), np.zeros_like(known)
    masks: list[np.ndarray] = []
    selector: ObjectSelector | None = None
    margin = round(WINDOW_MARGIN / pixel_size)
    for _ in range(MAX_PROMPT_COUNT):
        if (seed := _select_seed(remaining, centrality, min_area)) is None:
            break
        selector = selector or create_selector(frame, find_window(remaining > 0, margin))
        column, row = find_innermost_pixel(seed)
        mask = _remove_small_components(selector.segment_click((column, row)))
        is_background = _is_background(frame, selector, mask)
        if (
            not is_background
            and np.count_nonzero(mask) >= min_area
            and compute_overlap(seeds > 0, mask) > MIN_SEED_FRACTION
            and compute_overlap(covered, mask) < MAX_COVERED_FRACTION
        ):
            masks.append(mask)
            covered |= mask
            remaining[dilate_mask(mask, 2)] = 0
            if mask[row, column] and compute_overlap(mask, seed) > 0.1:
                continue
        rejected |= seed & (remaining > 0)
        if is_background:
            # The mask may include objects, so only the pixels of the seed's color are rejected.
            differences = compute_color_features(frame.color[mask]) - compute_color_features(
                np.median(frame.color[seed], axis=0)
            )
            rejected[mask] |= (np.abs(differences) < MIN_COLOR_CONTRAST).all(axis=1)
        remaining[rejected] = 0
    return masks, rejected


def _select_seed(labels: np.ndarray, centrality: np.ndarray, min_area: float) -> np.ndarray | None:
    """Return the connected seed of highest priority in the (H, W) `labels`, or None if all are too small."""
    kernel = np.ones((3, 3), np.uint8)
    # The pixels at which two labels meet are excluded, so that each component has one label.
    is_interior = (labels > 0) & (cv2.dilate(labels.astype(np.float32), kernel) == labels)
    opened = cv2.morphologyEx(is_interior.view(np.uint8), cv2.MORPH_OPEN, kernel)
    count, components = cv2.connectedComponents(opened, connectivity=4)
    indices = components[opened > 0].astype(int)
    areas = np.bincount(indices, minlength=count)
    priorities = (
        np.bincount(indices, centrality[opened > 0], count) / np.sqrt(areas + 1) * (areas >= min_area)
    )
    return components == priorities.argmax() if priorities.any() else None


def _is_background(frame: Frame, selector: ObjectSelector, mask: np.ndarray) -> bool:
    """Return whether `mask` is too large for an object, or reaches the image's border and lacks depth."""
    touches_border = mask[[0, -1]].any() or mask[:, [0, -1]].any()
    lacks_depth = compute_overlap(np.isnan(frame.depth), mask) > 0.7
    return bool(touches_border and lacks_depth) or selector.measure_extent(mask) > MAX_REGION_EXTENT


def _remove_small_components(mask: np.ndarray) -> np.ndarray:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    areas = stats[:, cv2.CC_STAT_AREA]
    return mask & (areas >= MIN_COMPONENT_RATIO * areas[1:].max(initial=0)).take(np.asarray(labels, np.int32))
